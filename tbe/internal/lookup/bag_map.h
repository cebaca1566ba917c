// A BagMap says which feature each bag of a request belongs to, and where its pooled result goes.
// The checks, the reference and both engines ask it, so no other code knows how bags are numbered.
#pragma once

#include <cstdint>

#include "tbe/internal/lookup/divisor.h"

namespace tbe {

// The bags are numbered feature by feature, and each feature has one bag for each sample.
class BagMap {
 public:
  BagMap() = default;
  explicit BagMap(int32_t samples) : samples_(samples), by_samples_(samples) {}

  // This is the batch size, and so the count of rows in a pooled output.
  TBE_HOST_DEVICE int32_t samples() const { return samples_; }

  // A feature's bags are consecutive. Given the count of features, this returns the count of bags.
  TBE_HOST_DEVICE int32_t FirstBag(int32_t feature) const { return feature * samples_; }

  TBE_HOST_DEVICE int32_t FeatureOf(int32_t bag) const { return by_samples_.Divide(bag); }

  // Returns the row of a pooled output that `bag` is written to. `feature` is FeatureOf(bag).
  TBE_HOST_DEVICE int32_t OutputRow(int32_t bag, int32_t feature) const {
    return bag - FirstBag(feature);
  }

 private:
  int32_t samples_;
  Divisor by_samples_;
};

}  // namespace tbe
