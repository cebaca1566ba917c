// This file works out how the lanes read the rows of a task and where they write its results, which
// is its TileShape. The warp that chooses the task runs it.
#pragma once

#include "cuda/kernels/output.cuh"
#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

// Returns the element of the output at which the matrix of a feature with Pooling::kNone begins.
// Past the last feature, it returns the size of the output. A whole warp calls it.
__device__ __forceinline__ int64_t UnpooledOffset(const PooledParams& call, int feature) {
  int64_t sum = 0;
#pragma unroll 1
  for (int f = Lane(); f < call.feature_count; f += 32) {
    const FeatureShape& shape = call.shapes[f];
    if (shape.pooling != Pooling::kNone) {
      sum += int64_t{call.FirstBag(f + 1) - call.FirstBag(f)} * ColumnsOf(shape);
    } else if (f < feature) {
      sum += int64_t{max(FeatureStart(call, f + 1) - FeatureStart(call, f), 0)} * shape.dim;
    }
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  return sum;
}

// Fills in what `tile.shape` says of a task's slice, whichever bags the task has. Returns the
// slice's place in the feature's first row of the output. A whole warp calls it.
template <bool kGeneral>
__device__ __forceinline__ int64_t DescribeSlice(const PooledParams& call, const Task& task,
                                                 const FeatureShape& feature,
                                                 Tile<kGeneral>& tile) {
  TileShape& shape = tile.shape;
  static_assert(sizeof(DeviceFeature) <= 32 * sizeof(uint2));
  const int lane = Lane();
  const bool copies = lane < sizeof(DeviceFeature) / sizeof(uint2);
  uint2 words = {};
  LoadIf<8>(copies,
            reinterpret_cast<const uint8_t*>(call.features + task.feature) + lane * sizeof(uint2),
            &words.x);
  int64_t place = feature.column;
  uint32_t stride = call.out.row_stride;
  if (__builtin_expect(!call.shape.expands, 0)) {
    place = task.path == Path::kUnpooled ? UnpooledOffset(call, task.feature)
                                         : call.CompactOffset(task.feature);
    stride = ColumnsOf(feature);
  }
  place += task.first_octet * kOctet;
  const uint32_t size = call.region.element_bytes;
  const uint32_t bits = reinterpret_cast<uintptr_t>(call.out.data) + place * size | stride * size;
  const bool is_aligned = ((bits & (OctetAlignment(size) - 1)) | feature.dim & (kOctet - 1)) == 0;
  if (copies) shape.copy_of_feature[lane] = words;
  __syncwarp();
  if (lane != 0) return place;
  const bool has_two_octets = (task.flags & FeatureTiles::kTakesTwoOctets) &&
                              shape.rows().may_take_two_octets && task.octets >= kLeastOctetsForTwo;
  const int lanes = LanesOfGroup(task.octets, has_two_octets ? 2 : 1);
  const int lanes_inverse = DivideSmall(0xFFFF, lanes) + 1;
  shape.out_stride = stride;
  shape.columns = min(feature.dim - task.first_octet * kOctet, task.octets * kOctet);
  shape.dim = feature.dim;
  shape.pooling = feature.pooling;
  shape.counts_padding = feature.counts_padding;
  shape.is_aligned = is_aligned;
  shape.is_plain = is_aligned && !task.spreads && feature.pooling == Pooling::kSum;
  shape.has_two_octets = has_two_octets;
  shape.lanes = lanes;
  shape.lanes_inverse = lanes_inverse;
  shape.groups = kThreads * lanes_inverse >> 16;
  shape.base = shape.base_of_octets = RowBase::Of(call, shape.feature());
  return place;
}

// Fills in the rest of `tile.shape`, once the task has its bags. `place` is what DescribeSlice
// returned.
template <bool kGeneral>
__device__ __forceinline__ void DescribeBags(const PooledParams& call, const Task& task,
                                             int64_t place, Tile<kGeneral>& tile) {
  TileShape& shape = tile.shape;
  const bool is_even = task.path == Path::kEven;
  const bool shares_runs = is_even && task.length > kRunLength;
  shape.runs = shares_runs ? task.bags * task.runs_per_bag() : task.bags;
  shape.run_length = is_even && !shares_runs ? task.length : 0;
  shape.segments = shares_runs ? task.bags : 0;
  // The mean of one row is its sum.
  if (shape.pooling == Pooling::kMean && is_even && task.length == 1)
    shape.is_plain = shape.is_aligned && !task.spreads;
  if (!task.spreads) place += uint64_t{shape.out_stride} * static_cast<uint32_t>(task.first_bag);
  if (__builtin_expect(task.path >= Path::kPadded, 0)) {
    if (task.path == Path::kPadded)
      place += (task.ids.first - task.first_bag * task.spacing) * shape.dim;
    // Only the offsets say how long an unpooled output is. If it is too short, the checks report
    // that.
    const int64_t end = place - task.first_octet * kOctet + task.ids.count * shape.dim;
    if (task.path == Path::kUnpooled && end > call.out.size) shape.runs = 0;
  }
  shape.out = static_cast<uint8_t*>(call.out.data) + place * call.region.element_bytes;
}

}  // namespace tbe::cuda
