#include "cpu/row_window.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/kernels/prefetch.h"
#include "quant/scalar.h"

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
      size_(lookup.features[feature].prefetching.from_memory ? kSizeFromMemory : kSizeInCache),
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
  if (has_weights_) {
    std::memmove(weights_, weights_ + (base - base_), (found_ - base) * sizeof(float));
  }
  base_ = base;
  Fill();
}

void RowWindow::Fill() {
  const int32_t goal = std::min(base_ + size_ + kMaxAhead, end_);
  int32_t given_end = 0;
  while (found_ < goal) {
    feature_ = lookup_.FeatureAt(found_, feature_);
    const BoundFeature& feature = lookup_.features[feature_];
    const int32_t stop = std::min(goal, lookup_.Start(feature_ + 1));
    const int64_t bad_ids_before = bad_ids_.count;
    lookup_.ForEachStretch(feature_, found_, stop, [&](const Stretch& stretch) {
      const bool may_lack_rows = FindRows(feature, stretch);
      if (lookup_.HasWeights(feature)) FindWeights(feature, stretch, may_lack_rows);
      given_end = stretch.given + stretch.count;
    });
    if (bad_ids_.count != bad_ids_before) *feature.bad_ids += bad_ids_.count - bad_ids_before;
    if (missing_keys_ != 0) *feature.missing_keys += std::exchange(missing_keys_, 0);
    found_ = stop;
  }
  PrefetchRequest(given_end);
  const int filled = found_ - base_;
  std::fill(rows_ + filled, rows_ + std::min(filled, size_) + kMaxAhead, zero_row_);
}

// Prefetches the ids and the weights that the next Fill will read, which begin at `given` in the
// request.
void RowWindow::PrefetchRequest(int32_t given) const {
  const int64_t count = std::min(end_ - found_, size_);
  if (count == 0) return;
  const int64_t id_bytes = lookup_.indices.element_bytes();
  PrefetchBytes(static_cast<const uint8_t*>(lookup_.indices.data) + given * id_bytes,
                count * id_bytes);
  if (lookup_.weights == nullptr) return;
  PrefetchBytes(reinterpret_cast<const uint8_t*>(lookup_.weights + given),
                count * SizeOf(FloatType::kF32));
}

// Finds the rows of a stretch, and returns false only if every id has one.
bool RowWindow::FindRows(const BoundFeature& feature, const Stretch& stretch) {
  const uint8_t** rows = rows_ + (stretch.position - base_);
  const Remap& remap = feature.table.remap;
  const TableLayout* by_place = lookup_.PositionWeightsOf(feature);
  const bool ids_are_rows =
      !feature.is_remote && remap.kind == Remap::Kind::kNone && !feature.rule.changes_ids() &&
      stretch.place >= 0 &&
      (by_place == nullptr || !IsBadId(*by_place, stretch.place + stretch.count));
  IndexSpan ids = lookup_.indices;
  ids.data = static_cast<const char*>(ids.data) + int64_t{stretch.given} * ids.element_bytes();
  ids.size = stretch.count;
  if (ids_are_rows) {
    TableLayout safe_part = feature.table;
    safe_part.rows = feature.tail.first_row;
    const Misses misses = lookup_.kernels->find_rows(safe_part, ids, rows);
    for (int32_t i = 0; misses.not_pruned && i < stretch.count; ++i) {
      if (rows[i] == zero_row_) rows[i] = FindOne(feature, stretch, i);
    }
    return misses.any;
  }
  for (int32_t i = 0; remap.kind != Remap::Kind::kNone && i < stretch.count; ++i) {
    PrefetchLine(remap.EntryOf(feature.rule.Apply(ids[i])));
  }
  for (int32_t i = 0; i < stretch.count; ++i) rows[i] = FindOne(feature, stretch, i);
  return true;
}

HWY_INLINE const uint8_t* RowWindow::FindOne(const BoundFeature& feature, const Stretch& stretch,
                                             int32_t i) {
  const FoundRow found = lookup_.Find(feature, stretch, i);
  missing_keys_ += found.is_missing_key ? 1 : 0;
  if (found.row == kNoRow) {
    if (found.is_bad) bad_ids_.Add({1, stretch.position + i});
    const bool is_skipped = feature.pooling == Pooling::kMax &&
                            feature.rule.IsPadding(lookup_.indices[stretch.given + i]);
    return is_skipped ? SkippedRow() : zero_row_;
  }
  if (feature.is_remote) return lookup_.remote_rows[stretch.position + i];
  if (found.row < feature.tail.first_row) return feature.table.row(found.row);
  return feature.tail.copy + (found.row - feature.tail.first_row) * feature.table.stride;
}

void RowWindow::FindWeights(const BoundFeature& feature, const Stretch& stretch,
                            bool may_lack_rows) {
  has_weights_ = true;
  float* weights = weights_ + (stretch.position - base_);
  if (lookup_.weights != nullptr) {
    std::copy_n(lookup_.weights + stretch.given, stretch.count, weights);
  } else {
    std::fill_n(weights, stretch.count, 1.0F);
  }
  if (const TableLayout* by_place = lookup_.PositionWeightsOf(feature)) {
    for (int32_t i = 0; i < stretch.count; ++i) {
      const uint32_t row = FindRow(*by_place, stretch.place + i);
      weights[i] *= row == kNoRow ? 0.0F : DecodeElement(by_place->format, by_place->row(row), 0);
    }
  }
  const uint8_t* const* rows = rows_ + (stretch.position - base_);
  for (int32_t i = 0; may_lack_rows && i < stretch.count; ++i) {
    if (rows[i] == zero_row_) weights[i] = kWeightOfMiss;
  }
}

}  // namespace tbe::cpu
