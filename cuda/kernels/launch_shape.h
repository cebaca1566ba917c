// This file decides how many blocks a lookup has on the GPU, and how much work each of them gets.
#pragma once

#include "cuda/kernels/kernels.h"
#include "tbe/plan.h"

namespace tbe::cuda {

// `format` is the one that the feature's table has now, and affects only the speed.
FeatureShape FeatureShapeOf(const PlannedFeature& feature, RowFormat format);

// LaunchShapes chooses the shape of each launch of one context. A shape depends only on the sizes
// of requests and on the dims of the tables. It never depends on an address, a format or a
// count of rows, so a captured graph stays valid when other tables are swapped in.
class LaunchShapes {
 public:
  LaunchShapes(const Plan& plan, const Occupancy& occupancy);

  // Returns how many blocks check a request's offsets and its `inverse_indices` inverse indices.
  static int CheckBlocks(const RequestShape& request, int64_t inverse_indices);

  PooledShape Pooled(const RequestShape& request, bool has_weights) const;

  // Returns how many rows a block of a sequence kernel takes, if there are `rows` rows of `dim`
  // elements, each of which takes `element_bytes` in the output.
  int RowsPerBlock(int64_t rows, int dim, int element_bytes) const;

  int mean_dim() const { return mean_dim_; }
  bool dims_are_octets() const { return dims_are_octets_; }

 private:
  Occupancy occupancy_;
  int features_;
  int mean_dim_ = 0;
  bool dims_are_octets_ = true;
  bool is_always_general_ = false;
  int64_t slices_ = 0;  // All the features together have at most this many.

  // These estimate how many octets the kernel decodes or writes for an id and for a bag.
  double octets_per_id_ = 0;
  double octets_per_bag_ = 0;
};

}  // namespace tbe::cuda
