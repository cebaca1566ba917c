// This file decides how many blocks a lookup has on the GPU, and how much work each of them gets.
#pragma once

#include "cuda/kernels/kernels.h"
#include "tbe/plan.h"

namespace tbe::cuda {

// Returns how the lanes of the pooled kernel share a row of this format and dim.
GroupShape GroupShapeOf(RowFormat format, int dim, bool whole_octets, bool small_request);

// LaunchShapes chooses the shape of each launch for one plan. A shape depends only on the sizes of
// the request and on the dims and formats of the tables. It never depends on an address or on a
// count of rows, so a captured graph stays valid when other tables are swapped in.
class LaunchShapes {
 public:
  LaunchShapes(const Plan& plan, const Occupancy& occupancy);

  // Returns how many blocks check the offsets of a request.
  static int CheckBlocks(const RequestShape& request);

  PooledShape Pooled(const RequestShape& request, bool weighted) const;

  // Returns how many rows a block of a sequence kernel takes, if there are `rows` rows of `dim`
  // elements.
  int RowsPerBlock(int64_t rows, int dim) const;

  int mean_dim() const { return mean_dim_; }
  bool dims_are_octets() const { return dims_are_octets_; }

 private:
  // A MeanGroup is the average of the features' GroupShapes.
  struct MeanGroup {
    static MeanGroup Of(const Plan& plan, bool small_request);

    int slice_blocks;
    int lanes;  // One row takes this many lanes in one block.
  };

  // Windowing holds the two sizes that cut a request into tiles. See pooled_tile.cuh.
  struct Windowing {
    int64_t window;
    int64_t bag_cost;
  };

  // A wave is as many blocks as the GPU runs at once.
  Windowing ChooseWindowing(const RequestShape& request, MeanGroup group, int wave) const;

  Occupancy occupancy_;
  int features_;
  int mean_dim_;
  bool dims_are_octets_;
  bool rows_differ_;
  MeanGroup usual_group_;
  MeanGroup small_request_group_;
};

}  // namespace tbe::cuda
