// This file has the functions of tbe/row_source.h, and the engines' own helpers for remote tables.
#include "tbe/row_source.h"

#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

thread_local std::optional<std::chrono::steady_clock::time_point> lookup_start;

}  // namespace

std::chrono::steady_clock::time_point LookupStart() {
  return lookup_start ? *lookup_start : std::chrono::steady_clock::now();
}

ScopedLookupStart::ScopedLookupStart() : outer_(lookup_start) { lookup_start = LookupStart(); }
ScopedLookupStart::~ScopedLookupStart() { lookup_start = outer_; }

// The signature says whether the table is keyed. Keys and row numbers are different kinds of id, so
// a swap from one kind to the other would make requests find wrong rows, or none.
bool CanReplace(const TableLayout& fresh, const TableLayout& old) {
  return fresh.dim == old.dim &&
         (fresh.remap.kind == Remap::Kind::kHash) == (old.remap.kind == Remap::Kind::kHash);
}

std::string SwapSignature(const TableLayout& layout) {
  return absl::StrCat(layout.remap.kind == Remap::Kind::kHash ? "keyed " : "",
                      TraitsOf(layout.format).name, " of dim ", layout.dim);
}

std::optional<std::string> LossOfDefaultRow(const TableLayout& served, const Table& replacement) {
  const Remap& remap = replacement.layout.remap;
  if (served.remap.default_row == kNoRow || remap.kind != Remap::Kind::kHash ||
      remap.default_row != kNoRow) {
    return std::nullopt;
  }
  return absl::StrCat(
      "table ", Quoted(replacement.name),
      " has a default row, but its new version has none, and gives zeros for missing keys");
}

std::set<std::shared_ptr<const RowSource>> SourcesOf(const Model& model) {
  std::set<std::shared_ptr<const RowSource>> sources;
  for (const Table& table : model.tables()) {
    if (table.source != nullptr) sources.insert(table.source);
  }
  return sources;
}

absl::Status FetchRows(absl::Span<const RowFetch> fetches) {
  std::map<const RowSource*, std::vector<RowFetch>> by_source;
  for (const RowFetch& fetch : fetches) {
    if (!fetch.rows.empty()) by_source[fetch.table->source.get()].push_back(fetch);
  }
  for (const auto& [source, of_source] : by_source) {
    const absl::Status status = source->Fetch(of_source);
    if (!status.ok())
      return absl::IsOutOfRange(status) ? absl::InternalError(status.message()) : status;
  }
  return absl::OkStatus();
}

absl::Status ReadRows(const Table& table, int64_t first, int64_t count, uint8_t* out) {
  const TableLayout& layout = table.layout;
  if (table.gpu) return InvalidArgument("its rows are in a GPU's memory");
  if (first < 0 || count < 0 || count > layout.rows - first) {
    return InvalidArgument(count, " rows from row ", first, " are not among its ", layout.rows);
  }
  if (count == 0) return absl::OkStatus();
  if (table.read != nullptr) return table.read(first, count, out);
  if (table.source != nullptr) {
    std::vector<uint32_t> rows(count);
    std::iota(rows.begin(), rows.end(), static_cast<uint32_t>(first));
    return table.source->Fetch({{&table, rows, out, layout.stride}});
  }
  std::memcpy(out, layout.row(static_cast<uint32_t>(first)), count * layout.stride);
  return absl::OkStatus();
}

}  // namespace tbe
