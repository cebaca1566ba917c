#include "tbe/patch.h"

#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "tbe/quant/scalar.h"
#include "tbe/status_macros.h"
#include "tbe/validate.h"

namespace tbe {
namespace {

absl::Status CheckSizes(const TableLayout& table, const RowChange& change) {
  const IndexSpan& ids = change.ids;
  if (ids.size < 0 || ids.size > kMaxIds) {
    return InvalidArgument("a count of ", ids.size, " ids is outside 0 to ", kMaxIds);
  }
  if (ids.size != 0 &&
      (ids.data == nullptr || reinterpret_cast<uintptr_t>(ids.data) % ids.element_bytes() != 0)) {
    return InvalidArgument("the ids are null, or not aligned to their elements");
  }
  if (change.kind == RowChange::Kind::kErase) {
    if (table.remap.kind == Remap::Kind::kHash) return absl::OkStatus();
    return InvalidArgument("ids can be erased only from a keyed table");
  }
  const bool packed = change.kind == RowChange::Kind::kPacked;
  if (!packed && change.kind != RowChange::Kind::kFloats) {
    return InvalidArgument("unknown kind of change ", static_cast<int>(change.kind));
  }
  const int64_t rows = packed ? change.packed.rows : change.floats.rows;
  const int dim = packed ? change.packed.dim : change.floats.dim;
  if (rows != ids.size) return InvalidArgument("there are ", ids.size, " ids, but ", rows, " rows");
  if (dim != table.dim) return InvalidArgument("its dim is ", table.dim, ", not ", dim);
  if (!packed) return CheckQuantizable(change.floats, {table.format, change.method});
  if (change.packed.format != table.format) {
    return InvalidArgument("its format is ", TraitsOf(table.format).name, ", not ",
                           TraitsOf(change.packed.format).name);
  }
  if (rows != 0 && change.packed.data == nullptr) return InvalidArgument("the rows are null");
  return absl::OkStatus();
}

absl::Status CheckIds(const TableLayout& table, const IndexSpan& ids) {
  for (int64_t i = 0; i < ids.size; ++i) {
    const int64_t id = ids[i];
    if (static_cast<uint64_t>(id) >= table.id_limit()) {
      return absl::OutOfRangeError(absl::StrCat("id ", id, " at position ", i, " ",
                                                ExplainId(table.remap.kind, table.id_limit())));
    }
    if (table.remap.kind == Remap::Kind::kArray && FindRow(table, id) == kNoRow) {
      return InvalidArgument("id ", id, " at position ", i, " is pruned, and has no row");
    }
  }
  return absl::OkStatus();
}

bool IsFinite(const TableLayout& table, const uint8_t* row) {
  if (IsInteger(table.format)) {
    const RowHeader header = LoadHeader(table.format, row);
    return std::isfinite(header.scale) && std::isfinite(header.bias);
  }
  for (int column = 0; column < table.dim; ++column) {
    if (!std::isfinite(LoadStored(table.format, row, column))) return false;
  }
  return true;
}

absl::Status Pack(const TableLayout& table, const RowChange& change, uint8_t* out) {
  if (change.kind == RowChange::Kind::kFloats) {
    return QuantizeRows(change.floats, {table.format, change.method}, out);
  }
  std::memcpy(out, change.packed.data, change.ids.size * table.row_bytes());
  for (int64_t i = 0; i < change.ids.size; ++i) {
    if (!IsFinite(table, out + i * table.row_bytes())) {
      return InvalidArgument("row ", i, " has a NaN or an infinity");
    }
  }
  return absl::OkStatus();
}

using NewRows = std::unordered_map<uint32_t, const uint8_t*>;

// `rows[i]` is for `ids[i]`, and null erases. A freed row is cleared, so that it reaches no file.
absl::StatusOr<NewRows> PlaceKeys(KeyIndex::Draft& keys, const KeyIndex& before,
                                  const std::vector<int64_t>& ids,
                                  const std::vector<const uint8_t*>& rows, const uint8_t* zeros) {
  std::vector<size_t> last;  // of each id
  std::unordered_set<int64_t> seen(ids.size());
  for (size_t i = ids.size(); i-- > 0;) {
    if (seen.insert(ids[i]).second) last.push_back(i);
  }
  NewRows placed(last.size());
  for (const size_t i : last) {
    const uint32_t freed = rows[i] == nullptr ? keys.Erase(ids[i]) : kNoRow;
    if (freed != kNoRow) placed[freed] = zeros;
  }
  for (auto i = last.rbegin(); i != last.rend(); ++i) {
    if (rows[*i] == nullptr) continue;
    const uint32_t row = keys.Claim(ids[*i]);
    if (row == kNoRow) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the batch would overfill it: it has ", before.keys(), " keys and a capacity of ",
          before.capacity(), ", and no room for id ", ids[*i]));
    }
    placed[row] = rows[*i];
  }
  return placed;
}

}  // namespace

absl::StatusOr<Patch> Patch::Create(const TableLayout& table, const Remap& host_remap,
                                    KeyIndex* keys, absl::Span<const NumberedChange> changes) {
  TableLayout on_host = table;
  on_host.remap = host_remap;
  const int row_bytes = table.row_bytes();
  int64_t row_count = 1;  // the first is all zeros
  for (const auto& [change, number] : changes) {
    TBE_RETURN_IF_ERROR(Within(CheckSizes(table, *change), "change ", number));
    TBE_RETURN_IF_ERROR(Within(CheckIds(on_host, change->ids), "change ", number));
    if (change->kind != RowChange::Kind::kErase) row_count += change->ids.size;
  }

  Patch patch;
  patch.rows.resize(row_count * row_bytes);
  uint8_t* next = patch.rows.data() + row_bytes;
  std::vector<const uint8_t*> rows;
  for (const auto& [change, number] : changes) {
    const bool erases = change->kind == RowChange::Kind::kErase;
    if (!erases && change->ids.size != 0) {
      TBE_RETURN_IF_ERROR(Within(Pack(table, *change, next), "change ", number));
    }
    for (int64_t i = 0; i < change->ids.size; ++i) {
      patch.ids.push_back(change->ids[i]);
      rows.push_back(erases ? nullptr : std::exchange(next, next + row_bytes));
    }
  }

  NewRows placed;
  if (keys != nullptr) {
    TBE_ASSIGN_OR_RETURN(
        placed, PlaceKeys(patch.keys.emplace(*keys), *keys, patch.ids, rows, patch.rows.data()));
  } else {
    placed.reserve(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) placed[FindRow(on_host, patch.ids[i])] = rows[i];
  }
  for (const auto& [number, row] : placed) {
    patch.writes.push_back({const_cast<uint8_t*>(table.row(number)), row, row_bytes});
  }
  if (keys != nullptr && host_remap.data != table.remap.data) {
    auto* slots = static_cast<RemapSlot*>(const_cast<void*>(table.remap.data));
    patch.slots.reserve(patch.keys->changed_slots().size());
    for (const auto& [number, slot] : patch.keys->changed_slots()) {
      patch.writes.push_back({reinterpret_cast<uint8_t*>(slots + number),
                              reinterpret_cast<const uint8_t*>(&patch.slots.emplace_back(slot)),
                              sizeof(RemapSlot)});
    }
  }
  return patch;
}

}  // namespace tbe
