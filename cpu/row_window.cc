#include "cpu/row_window.h"

#include <algorithm>

#include "cpu/kernels/prefetch.h"

namespace tbe::cpu {
namespace {

// An id without a row gets this weight. Times a row of zeros it gives -0, which is the only value
// whose addition changes no sum. A sum without weights is never -0, so there the +0 of the zero row
// does no harm.
constexpr float kWeightOfMiss = -0.0F;

}  // namespace

RowWindow::RowWindow(const Lookup& lookup, int32_t feature, int32_t begin, int32_t end,
                     BadIdCount& bad_ids)
    : lookup_(lookup),
      bad_ids_(bad_ids),
      feature_(feature),
      base_(begin),
      found_(begin),
      end_(end) {
  Fill();
  // A kernel prefetches only the rows ahead of it, so the first rows are prefetched here.
  const BoundFeature& first = lookup.features[feature];
  const int first_rows = std::min(end - begin, first.prefetching.ahead);
  for (int i = 0; i < first_rows; ++i) PrefetchBytes(rows_[i], first.table.row_bytes());
}

void RowWindow::Slide(int32_t base) {
  std::copy(rows_ + (base - base_), rows_ + (found_ - base_), rows_);
  if (lookup_.weights != nullptr) {
    std::copy(weights_ + (base - base_), weights_ + (found_ - base_), weights_);
  }
  base_ = base;
  Fill();
}

void RowWindow::Fill() {
  const int32_t goal = std::min(base_ + kMaxPositions, end_);
  while (found_ < goal) {
    feature_ = lookup_.FeatureAt(found_, feature_);
    const int32_t stop = std::min(goal, lookup_.Start(feature_ + 1));
    Find(lookup_.features[feature_], found_, stop);
    found_ = stop;
  }
  PrefetchRequest();
  const int filled = found_ - base_;
  std::fill(rows_ + filled, rows_ + std::min(filled + kMaxAhead, kMaxPositions), zero_row_);
}

// Prefetches the ids and the weights that the next Fill will read.
void RowWindow::PrefetchRequest() const {
  const int64_t count = std::min(end_ - found_, kSegmentLength);
  if (count == 0) return;
  const int64_t id_bytes = lookup_.indices.element_bytes();
  PrefetchBytes(static_cast<const uint8_t*>(lookup_.indices.data) + found_ * id_bytes,
                count * id_bytes);
  if (lookup_.weights == nullptr) return;
  PrefetchBytes(reinterpret_cast<const uint8_t*>(lookup_.weights + found_),
                count * SizeOf(FloatType::kF32));
}

// Finds the rows and the weights for the positions from `begin` up to `end`, which all belong to
// `feature`.
void RowWindow::Find(const BoundFeature& feature, int32_t begin, int32_t end) {
  const int32_t count = end - begin;
  const uint8_t** rows = rows_ + (begin - base_);
  Misses misses = {true, false};
  const int64_t bad_ids_before = bad_ids_.count;
  if (feature.is_remote) {
    for (int32_t i = 0; i < count; ++i) {
      const uint8_t* row = lookup_.remote_rows[begin + i];
      rows[i] = row != nullptr ? row : Miss(feature, begin + i);
    }
  } else if (feature.table.remap.kind == Remap::Kind::kNone) {
    TableLayout safe_part = feature.table;
    safe_part.rows = feature.tail.first_row;
    IndexSpan ids = lookup_.indices;
    ids.data = static_cast<const char*>(ids.data) + int64_t{begin} * ids.element_bytes();
    ids.size = count;
    misses = lookup_.kernels->find_rows(safe_part, ids, rows);
    for (int32_t i = 0; misses.not_pruned && i < count; ++i) {
      if (rows[i] == zero_row_) rows[i] = FindOne(feature, begin + i);
    }
  } else {
    for (int32_t i = begin; i < end; ++i)
      PrefetchLine(feature.table.remap.EntryOf(lookup_.indices[i]));
    for (int32_t i = 0; i < count; ++i) rows[i] = FindOne(feature, begin + i);
  }
  if (bad_ids_.count != bad_ids_before) *feature.bad_ids += bad_ids_.count - bad_ids_before;
  if (lookup_.weights == nullptr) return;
  float* weights = weights_ + (begin - base_);
  std::copy_n(lookup_.weights + begin, count, weights);
  if (!misses.any) return;
  for (int32_t i = 0; i < count; ++i) {
    if (rows[i] == zero_row_) weights[i] = kWeightOfMiss;
  }
}

const uint8_t* RowWindow::FindOne(const BoundFeature& feature, int32_t position) {
  const uint32_t row = FindRow(feature.table, lookup_.indices[position]);
  if (row < feature.tail.first_row) return feature.table.row(row);
  if (row != kNoRow) {
    return feature.tail.copy + (row - feature.tail.first_row) * feature.table.stride;
  }
  return Miss(feature, position);
}

const uint8_t* RowWindow::Miss(const BoundFeature& feature, int32_t position) {
  if (IsBadId(feature.table, lookup_.indices[position])) bad_ids_.Add({1, position});
  return zero_row_;
}

}  // namespace tbe::cpu
