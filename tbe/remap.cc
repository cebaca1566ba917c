#include "tbe/remap.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tbe/key_index.h"
#include "tbe/memory.h"
#include "tbe/status_macros.h"
#include "tbe/transfer.h"
#include "tbe/work.h"

namespace tbe {
namespace {

absl::Status CheckRow(const Table& table, int64_t id, int64_t row) {
  if (row >= kPrunedId && row < table.layout.rows) return absl::OkStatus();
  return InvalidArgument("the remap takes id ", id, " to row ", row, ", but there are ",
                         table.layout.rows, " rows");
}

absl::Status CheckInput(const Table& table, IndexSpan values) {
  if (table.gpu) return InvalidArgument("a remap can be added in host memory only");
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

absl::Status AddHash(Table& table, IndexSpan pairs) {
  TBE_RETURN_IF_ERROR(CheckInput(table, pairs));
  if (pairs.size % 2 != 0) return InvalidArgument("the remap's last id has no row");
  int64_t ids = 0;
  for (int64_t i = 0; i < pairs.size; i += 2) ids += pairs[i] != kPrunedId ? 1 : 0;
  const int64_t size = SlotsFor(ids);
  TBE_ASSIGN_OR_RETURN(void* data, Attach(table, Remap::Kind::kHash, size));
  auto* slots = static_cast<RemapSlot*>(data);
  std::fill_n(slots, size, RemapSlot{kPrunedId, kPrunedId});
  for (int64_t i = 0; i < pairs.size; i += 2) {
    const RemapSlot pair = {pairs[i], pairs[i + 1]};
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

}  // namespace

absl::StatusOr<Table> WithArrayRemap(Table table, IndexSpan rows) {
  TBE_RETURN_IF_ERROR(Within(AddArray(table, rows), "table ", Quoted(table.name)));
  return table;
}

absl::StatusOr<Table> WithHashRemap(Table table, IndexSpan pairs) {
  TBE_RETURN_IF_ERROR(Within(AddHash(table, pairs), "table ", Quoted(table.name)));
  return table;
}

absl::StatusOr<Table> WithKeys(Table table, IndexSpan keys) {
  if (keys.size != table.layout.rows || (keys.size != 0 && keys.data == nullptr)) {
    return InvalidArgument("table ", Quoted(table.name), " has ", table.layout.rows, " rows, but ",
                           keys.data == nullptr ? 0 : keys.size, " keys");
  }
  return CatchExceptions([&]() -> absl::StatusOr<Table> {
    std::vector<int64_t> pairs = {kPrunedId, kPrunedId};  // so that it is never empty
    pairs.reserve(2 * keys.size + 2);
    for (int64_t row = 0; row < keys.size; ++row) {
      if (keys[row] < 0) {
        return InvalidArgument("table ", Quoted(table.name), ": the key of row ", row, ", ",
                               keys[row], ", is negative");
      }
      pairs.insert(pairs.end(), {keys[row], row});
    }
    return WithHashRemap(std::move(table), pairs);
  });
}

}  // namespace tbe
