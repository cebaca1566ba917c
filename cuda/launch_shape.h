// How much work a block gets. It depends on the sizes of a request and on dims alone: never on an
// address or a row count, so that other tables can take their place under a captured graph.
#pragma once

#include "cuda/kernels.h"
#include "tbe/plan.h"

namespace tbe::cuda {

class LaunchShapes {
 public:
  LaunchShapes(const Plan& plan, int multiprocessors);

  static int CheckBlocks(const RequestShape& request);

  PooledShape Pooled(const RequestShape& request, bool weighted) const;

  // For `rows` rows of `dim` elements.
  int RowsPerBlock(int64_t rows, int dim) const;

  int mean_dim() const { return mean_dim_; }

 private:
  int multiprocessors_;
  int features_;
  int mean_dim_;
  int slice_blocks_;
  int mean_lanes_;  // that one row takes in one block
};

}  // namespace tbe::cuda
