// This file has the RowWindow, which checks the ids of a request and turns them into the addresses
// of rows.
#pragma once

#include <cstdint>

#include "cpu/lookup.h"
#include "tbe/internal/lookup/summation.h"

namespace tbe::cpu {

// A RowWindow holds the addresses of the rows for hundreds of consecutive ids, and slides along the
// request as the kernels use them up. It runs ahead of the kernels, past the ends of bags and of
// features, so that they can prefetch across those ends. That is worth the extra pass over the ids,
// which takes about 0.2 ns for each on Zen 4.
//
// An id without a row gets ZeroRow(), and a row at the end of a table gets its padded copy. So the
// kernels can read every address in whole vectors.
class RowWindow {
 public:
  // The window will slide over the positions from `begin` up to `end`. The first of them belongs to
  // `feature` or to a later one. Bad ids are added to `bad_ids`.
  RowWindow(const Lookup& lookup, int32_t feature, int32_t begin, int32_t end, BadIdCount& bad_ids);

  // Returns the rows from position `begin` up to limit(), after sliding so that the limit is at
  // least `end`. `begin` must not fall from one call to the next, and `end` may be at most
  // kSegmentLength after it.
  RowList Rows(const BoundFeature& feature, int32_t begin, int32_t end) {
    if (end > limit()) Slide(begin);
    const float* weights = lookup_.HasWeights(feature) ? weights_ + (begin - base_) : nullptr;
    return {rows_ + (begin - base_), weights, feature.table.format, feature.table.dim,
            feature.prefetching};
  }

  int32_t limit() const { return base_ + size_; }

 private:
  // Each slide has a fixed cost, so a larger window is a few percent faster for tables in the
  // cache. It is slower for tables in memory, whose rows are not prefetched during a slide.
  static constexpr int kSizeInCache = 4 * kSegmentLength;
  static constexpr int kSizeFromMemory = kSegmentLength;
  static constexpr int kMaxPositions = kSizeInCache + kMaxAhead;

  void Slide(int32_t base);
  void Fill();
  void PrefetchRequest(int32_t given) const;
  bool FindRows(const BoundFeature& feature, const Stretch& stretch);
  const uint8_t* FindOne(const BoundFeature& feature, const Stretch& stretch, int32_t i);
  void FindWeights(const BoundFeature& feature, const Stretch& stretch, bool may_lack_rows);

  const Lookup& lookup_;
  BadIdCount& bad_ids_;
  const uint8_t* const zero_row_ = ZeroRow();
  const int32_t size_;
  int32_t feature_;  // that of position `found_`, or an earlier one
  int32_t base_;     // the position of rows_[0]
  int32_t found_;    // the first position whose row is not known yet
  int32_t end_;
  int32_t missing_keys_ = 0;  // These have not been added to their feature's count yet.
  bool has_weights_ = false;  // Some of the positions so far have had weights.
  alignas(kCacheLine) const uint8_t* rows_[kMaxPositions];
  alignas(kCacheLine) float weights_[kMaxPositions];
};

}  // namespace tbe::cpu
