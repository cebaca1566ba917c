#include "cuda/kernels/launch_shape.h"

#include <algorithm>
#include <cmath>

#include "cuda/kernels/tuning.h"

namespace tbe::cuda {
namespace {

constexpr double kMaxWorkers = 1 << 24;

// Returns how many words each block gets if so many are to fit on a multiprocessor. A block's share
// is limited even if there are few, because a Run can address only so many words.
int TileWords(int shared_bytes, int blocks) {
  // CUDA allocates shared memory in multiples of at most this many bytes.
  constexpr int kUnit = 256;
  const int share = std::min(shared_bytes, tuning::kSharedBytesPerSm) /
                    std::max(blocks, tuning::kGeneralBlocksPerSm);
  const int bytes = share / kUnit * kUnit;
  return std::max((bytes - tuning::kFixedSharedBytes - tuning::kReservedSharedBytes) / 4,
                  tuning::kLeastTileWords);
}

}  // namespace

FeatureShape FeatureShapeOf(const PlannedFeature& feature, RowFormat format) {
  const bool needs_count = feature.pooling == Pooling::kMean || feature.pooling == Pooling::kMax;
  return {
      feature.column,
      feature.max_length != 0 ? feature.max_length : INT32_MAX,
      feature.layout.dim,
      feature.pooling,
      AddsRows(feature.pooling) && tuning::MayTakeTwoOctets(format, true),
      feature.max_length != 0 || feature.padding_id || feature.modulo || feature.position_weights,
      feature.padding_id && needs_count};
}

LaunchShapes::LaunchShapes(const Plan& plan, const Occupancy& occupancy)
    : occupancy_(occupancy), features_(plan.feature_count()) {
  int64_t dims = 0;
  for (const PlannedFeature& feature : plan.features()) {
    const int dim = feature.layout.dim;
    dims += dim;
    dims_are_octets_ &= dim % kOctet == 0;
    is_always_general_ |= feature.pooling == Pooling::kMax || feature.position_weights;
    slices_ += DivideUp(OctetCount(dim), kLeastSliceOctets);
    // Wider rows count for more here, because their features tend to have more ids.
    octets_per_id_ += 1.0 * OctetCount(dim) * dim;
    octets_per_bag_ += (feature.pooling == Pooling::kPadded ? 2.0 * feature.max_length : 1) *
                       OctetCount(dim) / features_;
  }
  octets_per_id_ /= static_cast<double>(dims);
  mean_dim_ = static_cast<int>(dims / features_);
}

int LaunchShapes::CheckBlocks(const RequestShape& request, int64_t inverse_indices) {
  const int64_t values = std::max<int64_t>(request.bags, inverse_indices);
  return static_cast<int>(values / (tuning::kThreads * tuning::kOffsetsPerThread) + 1);
}

PooledShape LaunchShapes::Pooled(const RequestShape& request, bool has_weights) const {
  const bool is_general = has_weights || is_always_general_;
  const int resident = is_general ? occupancy_.general_blocks : occupancy_.pooled_blocks;
  const int wave = occupancy_.multiprocessors * resident;

  // Only the kernel learns how many tiles there are. Spare blocks cost little, so this errs on that
  // side.
  const double octets =
      (octets_per_id_ * request.ids + octets_per_bag_ * request.bags) / tuning::kThreads;
  const bool has_long_bags = request.ids > int64_t{request.bags} * kSegmentLength / 2;
  const double segments = has_long_bags ? request.bags * octets_per_id_ / kNarrowSliceOctets : 0;
  // Each feature ends with a tile that is only half full, on average.
  const double whole_tiles = std::max(tuning::kWaveFill * wave - features_ / 2.0, wave / 4.0);
  const double in_one_wave = std::min<double>(wave, 1.5 * octets / tuning::kMinOctetsPerLane);
  const double of_best_size =
      std::max(octets / tuning::kOctetsPerLaneOfWorker, request.bags / tuning::kBagsPerWorker) +
      segments;
  const auto workers = static_cast<int>(
      slices_ + std::llround(std::min(std::max(in_one_wave, of_best_size), kMaxWorkers)));
  // Requests whose sizes are within a factor of 1.4 share a plan.
  const auto size_class = static_cast<int>(2 * std::log2(1.0 + request.ids + request.bags));
  return {static_cast<uint32_t>(workers),
          TileWords(occupancy_.shared_bytes, resident),
          std::min(workers, wave),
          static_cast<float>(1 / (whole_tiles * tuning::kThreads)),
          (size_class + (is_general ? kTilePlans / 2 : 0)) % kTilePlans,
          is_general};
}

int LaunchShapes::RowsPerBlock(int64_t rows, int dim, int element_bytes) const {
  const int64_t spread =
      DivideUp(rows, int64_t{occupancy_.multiprocessors} * tuning::kSmallSequenceBlocksPerSm);
  const int64_t fill = tuning::OctetsPerSequenceBlock(element_bytes) / OctetCount(dim);
  const int64_t one_each = DivideUp(tuning::kThreads, OctetCount(dim));
  return static_cast<int>(std::clamp<int64_t>(std::min(DivideUp(spread, one_each) * one_each, fill),
                                              1, tuning::kThreads));
}

}  // namespace tbe::cuda
