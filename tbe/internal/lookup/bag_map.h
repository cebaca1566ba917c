// A BagMap says which bags of a request belong to which feature. The checks, the reference and both
// engines ask it, so no other code knows how bags are numbered.
#pragma once

#include <cstdint>

#include "tbe/request.h"

namespace tbe {

// The bags are numbered feature by feature. A map is plain data that a kernel can hold.
class BagMap {
 public:
  BagMap() = default;

  // This makes a map in which each of the features has the same count of bags.
  BagMap(int32_t features, int32_t bags_each)
      : first_bags_(nullptr), features_(features), bags_each_(bags_each) {}

  // Gives each feature its own count of bags, if the request has checked `batch_sizes`. The map
  // then points to `first_bags`, which has room for one value more than there are features.
  void Number(const IndexSpan& batch_sizes, int32_t* first_bags) {
    if (batch_sizes.size == 0) return;
    first_bags[0] = 0;
    for (int f = 0; f < features_; ++f) {
      first_bags[f + 1] = first_bags[f] + static_cast<int32_t>(batch_sizes[f]);
    }
    first_bags_ = first_bags;
  }

  // This is the array that Number has filled, or null. A map that goes to a GPU is moved to a copy
  // of that array.
  TBE_HOST_DEVICE const int32_t* first_bags() const { return first_bags_; }
  TBE_HOST_DEVICE void MoveTo(const int32_t* copy) { first_bags_ = copy; }

  // A feature's bags are consecutive. Given the count of features, this returns the count of bags.
  TBE_HOST_DEVICE int32_t FirstBag(int32_t feature) const {
    return first_bags_ != nullptr ? first_bags_[feature] : feature * bags_each_;
  }

  TBE_HOST_DEVICE int32_t BagsOf(int32_t feature) const {
    return FirstBag(feature + 1) - FirstBag(feature);
  }

  // Returns the feature of a bag. Past the last bag, it returns the last feature.
  TBE_HOST_DEVICE int32_t FeatureOf(int32_t bag) const {
    int32_t first = 0;
    for (int32_t end = features_; end - first > 1;) {
      const int32_t middle = (first + end) / 2;
      (FirstBag(middle) <= bag ? first : end) = middle;
    }
    return first;
  }

 private:
  // These have no initializers, because a variable in a GPU's shared memory cannot have any.
  const int32_t* first_bags_;
  int32_t features_;
  int32_t bags_each_;
};

}  // namespace tbe
