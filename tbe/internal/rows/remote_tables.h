// These functions are the engines' side of remote tables, whose rows a RowSource supplies.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "tbe/row_source.h"

namespace tbe {

// An engine holds one of these during a lookup in remote tables. It fixes LookupStart().
class ScopedLookupStart {
 public:
  ScopedLookupStart();
  ScopedLookupStart(const ScopedLookupStart&) = delete;
  ScopedLookupStart& operator=(const ScopedLookupStart&) = delete;
  ~ScopedLookupStart();

 private:
  std::optional<std::chrono::steady_clock::time_point> outer_;
};

// Tells whether an engine can serve `fresh` in place of `old`. It can if they have the same dim,
// and if both are keyed or neither is.
bool CanReplace(const TableLayout& fresh, const TableLayout& old);

// Describes a table for a message about a swap or a publish, such as "keyed int4 of dim 64".
std::string SwapSignature(const TableLayout& layout);

// If `served` has a default row, and the keyed table that is to replace it has none, this returns
// a message that says so.
std::optional<std::string> LossOfDefaultRow(const TableLayout& served, const Table& replacement);

std::set<std::shared_ptr<const RowSource>> SourcesOf(const Model& model);

// Fetches rows of remote tables, with one call of each source.
absl::Status FetchRows(absl::Span<const RowFetch> fetches);

}  // namespace tbe
