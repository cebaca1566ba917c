// The step from ids to the addresses of their rows. It runs ahead of the kernels, across the ends
// of bags and features, so that they can prefetch; and it is where ids are checked.
#pragma once

#include <cstdint>

#include "cpu/lookup.h"
#include "tbe/internal/lookup/summation.h"

namespace tbe::cpu {

// Slides over the positions from `begin` up to `end`, the first of which belongs to `feature` or
// to a later one.
class RowWindow {
 public:
  RowWindow(const Lookup& lookup, int32_t feature, int32_t begin, int32_t end, BadIdTally& bad_ids);

  // The rows from position `begin`, which never falls from one call to the next. They reach up to
  // limit(), and at least to `end`, which is at most kSegmentLength further.
  RowList Rows(const BoundFeature& feature, int32_t begin, int32_t end) {
    if (end > limit()) Slide(begin);
    const float* weights = lookup_.weights != nullptr ? weights_ + (begin - base_) : nullptr;
    return {rows_ + (begin - base_), weights, feature.table.format, feature.table.dim,
            feature.prefetching};
  }

  int32_t limit() const { return base_ + kSegmentLength; }

 private:
  static constexpr int kCapacity = kSegmentLength + kMaxAhead;

  void Slide(int32_t base);
  void Fill();
  void PrefetchRequest() const;
  void Find(const BoundFeature& feature, int32_t begin, int32_t end);
  const uint8_t* FindOne(const BoundFeature& feature, int32_t position);
  const uint8_t* Miss(const BoundFeature& feature, int32_t position);

  const Lookup& lookup_;
  BadIdTally& bad_ids_;
  const uint8_t* const zero_row_ = ZeroRow();
  int32_t feature_;  // no later than that of position `found_`
  int32_t base_;     // the position of rows_[0]
  int32_t found_;    // the first position whose row is not known yet
  int32_t end_;
  alignas(kCacheLine) const uint8_t* rows_[kCapacity];
  alignas(kCacheLine) float weights_[kCapacity];
};

}  // namespace tbe::cpu
