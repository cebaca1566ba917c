#include "tbe/internal/versions/updated_ids.h"

namespace tbe {
namespace {

bool HasARowForEachId(const RowChange& change) {
  const int64_t count = change.ids.size;
  if (change.kind == RowChange::Kind::kFloats) {
    return change.floats.data != nullptr && change.floats.rows == count;
  }
  const PackedRows& packed = change.packed;
  return change.kind == RowChange::Kind::kErase ||
         (packed.data != nullptr && packed.rows == count && packed.dim > 0 &&
          packed.dim <= kMaxDim);
}

RowChange Slice(RowChange change, int64_t first, int64_t count) {
  IndexSpan& ids = change.ids;
  ids.data = static_cast<const uint8_t*>(ids.data) + first * ids.element_bytes();
  ids.size = count;
  if (change.kind == RowChange::Kind::kFloats) change.floats = change.floats.Slice(first, count);
  if (change.kind == RowChange::Kind::kPacked) {
    PackedRows& rows = change.packed;
    rows.data = static_cast<const uint8_t*>(rows.data) + first * RowBytes(rows.format, rows.dim);
    rows.rows = count;
  }
  return change;
}

}  // namespace

void UpdatedIds::Add(const RowChange& change) {
  std::unordered_set<int64_t>& ids = by_table_[change.table];
  for (int64_t i = 0; i < change.ids.size; ++i) ids.insert(change.ids[i]);
}

std::vector<RowChange> UpdatedIds::Without(absl::Span<const RowChange> batch) const {
  std::vector<RowChange> parts;
  for (const RowChange& change : batch) {
    const auto updated = by_table_.find(change.table);
    const int64_t count = change.ids.size;
    if (updated == by_table_.end() || count <= 0 || change.ids.data == nullptr ||
        !HasARowForEachId(change)) {
      parts.push_back(change);
      continue;
    }
    for (int64_t first = 0, end = 0; first < count; first = ++end) {
      while (end < count && updated->second.count(change.ids[end]) == 0) ++end;
      if (end != first) parts.push_back(Slice(change, first, end - first));
    }
  }
  return parts;
}

}  // namespace tbe
