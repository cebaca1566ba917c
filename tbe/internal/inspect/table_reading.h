// This file has what an Inspector and Diff need to read a table: a walk over its ids, and a way to
// get any rows of it, wherever they are stored.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/cancel.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe {

// Calls `visit(id, row)` for each id that has a row of its own in the table, and stops at the first
// error that it returns. The ids of a keyed table come in no useful order, and all others in
// ascending order. The remap must be in host memory.
template <typename Visit>
absl::Status ForEachId(const TableLayout& table, const Visit& visit) {
  constexpr int64_t kEntriesBetweenChecks = 1 << 16;
  const Remap& remap = table.remap;
  const auto* slots = static_cast<const RemapSlot*>(remap.data);
  const int64_t entries = remap.kind == Remap::Kind::kNone ? table.rows : remap.size;
  for (int64_t entry = 0; entry < entries; ++entry) {
    if (entry % kEntriesBetweenChecks == 0) TBE_RETURN_IF_ERROR(CheckCancelled());
    const int64_t id = remap.kind == Remap::Kind::kHash ? slots[entry].id : entry;
    const uint32_t row = FindRow(table, id);
    if (row != kNoRow) TBE_RETURN_IF_ERROR(visit(id, row));
  }
  return absl::OkStatus();
}

// A RowReader holds at most this many bytes of a streamed table, unless it has to hold them all.
inline constexpr int64_t kMaxBatchBytes = 16 << 20;

// A RowReader gets batches of rows from a table that is in host memory, streamed or remote. Rows in
// host memory are used where they are.
//
// A streamed table is slow to read at scattered places. So as soon as the rows of one batch span
// more than kMaxBatchBytes, the reader reads the whole table into host memory, once.
class RowReader {
 public:
  explicit RowReader(Table table) : table_(std::move(table)) {}

  // Gets the rows of these numbers, in place of the earlier ones. The numbers may be in any order
  // and may repeat. For kNoRow it gets nothing.
  absl::Status Read(absl::Span<const uint32_t> numbers);

  // Returns the packed row of `numbers[i]`, or null for kNoRow.
  const uint8_t* row(size_t i) const { return rows_[i]; }

 private:
  absl::Status Fetch(absl::Span<const uint32_t> numbers);

  Table table_;
  std::vector<const uint8_t*> rows_;
  std::vector<uint8_t> copies_;
};

// Writes the `dim` values of a packed row, with the bits that a lookup gives.
void DecodeRow(const TableLayout& table, const uint8_t* row, float* values);

}  // namespace tbe
