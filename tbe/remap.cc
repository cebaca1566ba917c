#include "tbe/remap.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "tbe/memory.h"
#include "tbe/status_macros.h"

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
  table.layout.remap.data = buffer.data();
  table.owner =
      std::make_shared<std::pair<std::shared_ptr<const void>, Buffer>>(table.owner, buffer);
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
  int64_t size = 1;
  while (size < 2 * ids) size *= 2;  // at most half full, so that a miss ends soon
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

}  // namespace tbe
