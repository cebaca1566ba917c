#include "tbe/internal/versions/patch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "quant/census.h"
#include "quant/scalar.h"
#include "tbe/file/check_packed.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status CheckSizes(const TableLayout& table, const RowChange& change,
                        OtherFormats other_formats) {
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
  if (change.packed.format != table.format && other_formats == OtherFormats::kRefuse) {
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

// Converts a few rows at a time, because their floats take far more memory than they do.
absl::Status Convert(const PackedRows& rows, const TableLayout& table, uint8_t* out) {
  const int64_t step = std::max(1, (1 << 16) / rows.dim);
  const int row_bytes = RowBytes(rows.format, rows.dim);
  std::vector<float> floats(std::min(step, rows.rows) * rows.dim);
  for (int64_t first = 0; first < rows.rows; first += step) {
    const int64_t count = std::min(step, rows.rows - first);
    for (int64_t i = 0; i < count; ++i) {
      const uint8_t* row = static_cast<const uint8_t*>(rows.data) + (first + i) * row_bytes;
      for (int column = 0; column < rows.dim; ++column) {
        floats[i * rows.dim + column] = DecodeElement(rows.format, row, column);
      }
    }
    TBE_RETURN_IF_ERROR(Within(QuantizeUpdate({floats.data(), count, rows.dim}, {table.format},
                                              out + first * table.row_bytes()),
                               "converting the rows from number ", first, " on"));
  }
  return absl::OkStatus();
}

absl::Status Pack(const TableLayout& table, const RowChange& change, uint8_t* out) {
  if (change.kind == RowChange::Kind::kFloats) {
    return QuantizeUpdate(change.floats, {table.format, change.method}, out);
  }
  if (change.packed.format != table.format) return Convert(change.packed, table, out);
  std::memcpy(out, change.packed.data, change.ids.size * table.row_bytes());
  for (int64_t i = 0; i < change.ids.size; ++i) {
    if (!IsFinite(table, out + i * table.row_bytes())) {
      return InvalidArgument("row ", i, " has a NaN or an infinity");
    }
  }
  return CheckPackedRows({out, change.ids.size, table.dim, table.row_bytes(), table.format});
}

// Marks each id as overruled if a later id of the batch has the same entry in `targets`.
template <typename Target>
void MarkOverruled(const BatchVector<Target>& targets, BatchVector<IdAction>& actions) {
  constexpr uint32_t kFree = UINT32_MAX;
  const size_t count = targets.size();
  // This hash table holds the latest position at which each target occurs.
  BatchVector<uint32_t> latest(count + count / 2 + 1, kFree);
  for (size_t i = 0; i < count; ++i) {
    auto at = static_cast<size_t>(__uint128_t{HashOfId(targets[i])} * latest.size() >> 64);
    while (latest[at] != kFree && targets[latest[at]] != targets[i]) {
      if (++at == latest.size()) at = 0;
    }
    if (latest[at] != kFree) actions[latest[at]].is_overruled = true;
    latest[at] = static_cast<uint32_t>(i);
  }
}

}  // namespace

absl::StatusOr<Patch> Patch::Create(const TableLayout& table, const Remap& host_remap,
                                    KeyIndex* keys, absl::Span<const NumberedChange> changes,
                                    OtherFormats other_formats) {
  TableLayout on_host = table;
  on_host.remap = host_remap;
  const int row_bytes = table.row_bytes();
  int64_t id_count = 0;
  int64_t row_count = 0;
  for (const auto& [change, number] : changes) {
    TBE_RETURN_IF_ERROR(Within(CheckSizes(table, *change, other_formats), "change ", number));
    TBE_RETURN_IF_ERROR(Within(CheckIds(on_host, change->ids), "change ", number));
    id_count += change->ids.size;
    if (change->kind != RowChange::Kind::kErase) row_count += change->ids.size;
  }
  if (id_count > UINT32_MAX) {
    return InvalidArgument("the batch has ", id_count, " ids for it, and may have ", UINT32_MAX);
  }

  Patch patch;
  Writes& writes = patch.writes;
  writes.table_ = table;
  writes.row_bytes_ = row_bytes;
  writes.packed_.resize((1 + row_count) * row_bytes);
  writes.actions_.reserve(id_count);
  writes.rows_.assign(id_count, kNoRow);
  patch.ids.reserve(id_count);
  uint8_t* next = writes.packed_.data() + row_bytes;
  for (const auto& [change, number] : changes) {
    const bool erases = change->kind == RowChange::Kind::kErase;
    if (!erases && change->ids.size != 0) {
      TBE_RETURN_IF_ERROR(Within(Pack(table, *change, next), "change ", number));
      next += change->ids.size * row_bytes;
    }
    for (int64_t i = 0; i < change->ids.size; ++i) patch.ids.push_back(change->ids[i]);
    writes.actions_.resize(patch.ids.size(), {erases, false, false});
  }

  if (keys == nullptr) {
    for (int64_t i = 0; i < id_count; ++i) writes.rows_[i] = FindRow(on_host, patch.ids[i]);
    MarkOverruled(writes.rows_, writes.actions_);
    for (int64_t i = 0; i < id_count; ++i) {
      if (writes.actions_[i].is_overruled) writes.rows_[i] = kNoRow;
    }
    return patch;
  }

  MarkOverruled(patch.ids, writes.actions_);
  patch.keys = std::make_unique<KeyIndex::Draft>(*keys, patch.ids, absl::MakeSpan(writes.actions_),
                                                 absl::MakeSpan(writes.rows_));
  if (const std::optional<int64_t> id = patch.keys->AssignRows()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the batch would overfill it: it has ", keys->keys(),
                     " keys and a capacity of ", keys->capacity(), ", and no room for id ", *id));
  }
  if (host_remap.data != table.remap.data) {
    writes.slots_ = patch.keys->WriteSlotsEarly();
    writes.host_slots_ = static_cast<const uint8_t*>(host_remap.data);
  }
  return patch;
}

}  // namespace tbe
