// This file builds the array or the hash table of a remap from the caller's ids and rows.
#include "tbe/remap.h"

#include <algorithm>
#include <utility>

#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/versions/key_index.h"
#include "tbe/memory.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status CheckRow(const Table& table, int64_t id, int64_t row) {
  if (row >= kPrunedId && row < table.layout.rows) return absl::OkStatus();
  return InvalidArgument("the remap takes id ", id, " to row ", row, ", but there are ",
                         table.layout.rows, " rows");
}

// Gives `table` an uninitialized remap of `size` entries, and returns its memory.
absl::StatusOr<void*> Attach(Table& table, Remap::Kind kind, int64_t size) {
  table.layout.remap = {kind, size};
  TBE_RETURN_IF_ERROR(CheckShape(table.layout));
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(table.layout.remap.bytes()));
  table = WithRemapIn(table, buffer);
  return buffer.data();
}

absl::Status AddArray(Table& table, IndexSpan rows) {
  if (rows.size <= 0 || rows.data == nullptr) return InvalidArgument("the remap is empty");
  TBE_ASSIGN_OR_RETURN(void* array, Attach(table, Remap::Kind::kArray, rows.size));
  for (int64_t id = 0; id < rows.size; ++id) {
    TBE_RETURN_IF_ERROR(CheckRow(table, id, rows[id]));
    static_cast<uint32_t*>(array)[id] = static_cast<uint32_t>(rows[id]);  // -1 becomes kNoRow.
  }
  return absl::OkStatus();
}

// Gives `table` a hash remap of the pairs that `pair_at(i)` returns for each i below `count`.
template <typename PairAt>
absl::Status AddHash(Table& table, int64_t count, const PairAt& pair_at) {
  int64_t ids = 0;
  for (int64_t i = 0; i < count; ++i) ids += pair_at(i).id != kPrunedId ? 1 : 0;
  const int64_t size = SlotsFor(ids);
  TBE_ASSIGN_OR_RETURN(void* data, Attach(table, Remap::Kind::kHash, size));
  auto* slots = static_cast<RemapSlot*>(data);
  std::fill_n(slots, size, RemapSlot{kPrunedId, kPrunedId});
  for (int64_t i = 0; i < count; ++i) {
    const RemapSlot pair = pair_at(i);
    if (pair.id == kPrunedId) continue;
    TBE_RETURN_IF_ERROR(CheckRow(table, pair.id, pair.row));
    uint64_t at = HashOfId(pair.id) & (size - 1);
    while (slots[at].id != kPrunedId && slots[at].id != pair.id) at = (at + 1) & (size - 1);
    if (slots[at].id == pair.id && slots[at].row != pair.row) {
      return InvalidArgument("the remap takes id ", pair.id, " to both row ", slots[at].row,
                             " and row ", pair.row);
    }
    slots[at] = pair;
  }
  return absl::OkStatus();
}

absl::Status AddPairs(Table& table, IndexSpan pairs) {
  if (pairs.size <= 0 || pairs.data == nullptr) return InvalidArgument("the remap is empty");
  if (pairs.size % 2 != 0) return InvalidArgument("the remap's last id has no row");
  return AddHash(table, pairs.size / 2,
                 [&](int64_t i) { return RemapSlot{pairs[2 * i], pairs[2 * i + 1]}; });
}

absl::Status AddKeys(Table& table, IndexSpan keys) {
  for (int64_t row = 0; row < keys.size; ++row) {
    if (keys[row] == kPrunedId) {
      return InvalidArgument("the key of row ", row, " is -1, which stands for a pruned row");
    }
  }
  return AddHash(table, keys.size, [&](int64_t row) { return RemapSlot{keys[row], row}; });
}

// Has `add` give the table a remap made from `values`, and names the table in any error.
absl::StatusOr<Table> WithRemap(absl::Status (*add)(Table&, IndexSpan), Table table,
                                IndexSpan values) {
  const absl::Status status = table.gpu
                                  ? InvalidArgument("a remap can be added in host memory only")
                                  : CatchExceptions([&] { return add(table, values); });
  if (!status.ok()) return Within(status, "table ", Quoted(table.name));
  return table;
}

}  // namespace

absl::StatusOr<Table> WithArrayRemap(Table table, IndexSpan rows) {
  return WithRemap(AddArray, std::move(table), rows);
}

absl::StatusOr<Table> WithHashRemap(Table table, IndexSpan pairs) {
  return WithRemap(AddPairs, std::move(table), pairs);
}

absl::StatusOr<Table> WithKeys(Table table, IndexSpan keys) {
  if (keys.size != table.layout.rows || (keys.size != 0 && keys.data == nullptr)) {
    return InvalidArgument("table ", Quoted(table.name), " has ", table.layout.rows, " rows, but ",
                           keys.data == nullptr ? 0 : keys.size, " keys");
  }
  return WithRemap(AddKeys, std::move(table), keys);
}

absl::StatusOr<Table> WithDefaultRow(Table table, int64_t row) {
  TBE_RETURN_IF_ERROR(Within(CheckDefaultRow(table.layout, row), "table ", Quoted(table.name)));
  table.layout.remap.default_row = static_cast<uint32_t>(row);
  return table;
}

}  // namespace tbe
