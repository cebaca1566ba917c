// How much work a block gets. It depends on the sizes of a request and on dims and formats: never
// on an address or a row count, so that other tables can take their place under a captured graph.
#pragma once

#include "cuda/kernels/kernels.h"
#include "tbe/plan.h"

namespace tbe::cuda {

GroupShape GroupShapeOf(RowFormat format, int dim, bool whole_octets, bool small_request);

class LaunchShapes {
 public:
  LaunchShapes(const Plan& plan, const Occupancy& occupancy);

  static int CheckBlocks(const RequestShape& request);

  PooledShape Pooled(const RequestShape& request, bool weighted) const;

  // For `rows` rows of `dim` elements.
  int RowsPerBlock(int64_t rows, int dim) const;

  int mean_dim() const { return mean_dim_; }
  bool dims_are_octets() const { return dims_are_octets_; }

 private:
  // The features' groups, on average.
  struct MeanGroup {
    static MeanGroup Of(const Plan& plan, bool small_request);

    int slice_blocks;
    int lanes;  // that one row takes in one block
  };

  // See pooled_tile.cuh.
  struct Line {
    int64_t window;
    int64_t bag_cost;
  };

  Line ChooseLine(const RequestShape& request, MeanGroup group, int wave) const;

  Occupancy occupancy_;
  int features_;
  int mean_dim_;
  bool dims_are_octets_;
  bool rows_differ_;
  MeanGroup usual_group_;
  MeanGroup small_request_group_;
};

}  // namespace tbe::cuda
