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

absl::Status CheckOnHost(const Table& table) {
  if (table.gpu) return InvalidArgument("a remap can be added in host memory only");
  return absl::OkStatus();
}

absl::Status CheckInput(const Table& table, IndexSpan values) {
  TBE_RETURN_IF_ERROR(CheckOnHost(table));
  if (values.size <= 0 || values.data == nullptr) return InvalidArgument("the remap is empty");
  return absl::OkStatus();
}

// Gives `table` an uninitialized remap, and returns where it is.
absl::StatusOr<void*> Attach(Table& table, Remap::Kind kind, int64_t size) {
  table.layout.remap = {kind, size};
  TBE_RETURN_IF_ERROR(CheckShape(table.layout));
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(table.layout.remap.bytes()));
  table = WithRemapIn(std::move(table), buffer);
  return buffer.data();
}

absl::Status AddArray(Table& table, IndexSpan rows) {
  TBE_RETURN_IF_ERROR(CheckInput(table, rows));
  TBE_ASSIGN_OR_RETURN(void* array, Attach(table, Remap::Kind::kArray, rows.size));
  for (int64_t id = 0; id < rows.size; ++id) {
    TBE_RETURN_IF_ERROR(CheckRow(table, id, rows[id]));
    static_cast<uint32_t*>(array)[id] = static_cast<uint32_t>(rows[id]);  // -1 becomes kNoRow
  }
  return absl::OkStatus();
}

// `pair_at(i)` gives a RemapSlot for each i below `count`.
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
    if (pair.id < 0) return InvalidArgument("the remap has a negative id, ", pair.id);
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
  TBE_RETURN_IF_ERROR(CheckInput(table, pairs));
  if (pairs.size % 2 != 0) return InvalidArgument("the remap's last id has no row");
  return AddHash(table, pairs.size / 2,
                 [&](int64_t i) { return RemapSlot{pairs[2 * i], pairs[2 * i + 1]}; });
}

absl::Status AddKeys(Table& table, IndexSpan keys) {
  TBE_RETURN_IF_ERROR(CheckOnHost(table));
  for (int64_t row = 0; row < keys.size; ++row) {
    if (keys[row] < 0) {
      return InvalidArgument("the key of row ", row, ", ", keys[row], ", is negative");
    }
  }
  return AddHash(table, keys.size, [&](int64_t row) { return RemapSlot{keys[row], row}; });
}

}  // namespace

absl::StatusOr<Table> WithArrayRemap(Table table, IndexSpan rows) {
  TBE_RETURN_IF_ERROR(Within(AddArray(table, rows), "table ", Quoted(table.name)));
  return table;
}

absl::StatusOr<Table> WithHashRemap(Table table, IndexSpan pairs) {
  TBE_RETURN_IF_ERROR(Within(AddPairs(table, pairs), "table ", Quoted(table.name)));
  return table;
}

absl::StatusOr<Table> WithKeys(Table table, IndexSpan keys) {
  if (keys.size != table.layout.rows || (keys.size != 0 && keys.data == nullptr)) {
    return InvalidArgument("table ", Quoted(table.name), " has ", table.layout.rows, " rows, but ",
                           keys.data == nullptr ? 0 : keys.size, " keys");
  }
  return CatchExceptions([&]() -> absl::StatusOr<Table> {
    TBE_RETURN_IF_ERROR(Within(AddKeys(table, keys), "table ", Quoted(table.name)));
    return std::move(table);
  });
}

}  // namespace tbe
