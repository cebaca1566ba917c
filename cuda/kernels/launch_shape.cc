#include "cuda/kernels/launch_shape.h"

#include <algorithm>

#include "cuda/kernels/tuning.h"

namespace tbe::cuda {
Tune g_tune = {4, 72, 16, 1, 0.85F, 0.85F, 104, 1.2F, 1.0F, 32, 0.2F, 0.3F, 1.3F, 40, 1};

FeatureShape FeatureShapeOf(const PlannedFeature& feature) {
  const bool needs_count = feature.pooling == Pooling::kMean || feature.pooling == Pooling::kMax;
  return {feature.column,
          feature.max_length != 0 ? feature.max_length : INT32_MAX,
          feature.layout.dim,
          feature.pooling,
          AddsRows(feature.pooling) && tuning::MayTakeTwoOctets(feature.layout.format, true),
          feature.max_length != 0 || feature.padding_id || feature.modulo || feature.position_weights,
          feature.padding_id && needs_count};
}

LaunchShapes::LaunchShapes(const Plan& plan, const Occupancy& occupancy, const ContextOptions& limits)
    : occupancy_(occupancy), features_(plan.feature_count()) {
  int64_t dims = 0;
  for (const PlannedFeature& feature : plan.features()) {
    const int dim = feature.layout.dim;
    dims += dim;
    dims_are_octets_ &= dim % kOctet == 0;
    is_always_general_ |= feature.pooling == Pooling::kMax || feature.position_weights;
    slices_ += DivideUp(OctetCount(dim), tuning::kThreads / kTreeFanOut);
    // Wider rows count for more here, because their features tend to have more ids.
    octets_per_id_ += 1.0 * OctetCount(dim) * dim;
    octets_per_bag_ += (feature.pooling == Pooling::kPadded ? 2.0 * feature.max_length : 1) * OctetCount(dim) / features_;
  }
  octets_per_id_ /= static_cast<double>(dims);
  mean_dim_ = static_cast<int>(dims / features_);
  const int64_t wave = int64_t{occupancy.multiprocessors} * occupancy.pooled_blocks;
  max_workers_ = static_cast<int>(slices_ + 2 * wave + (limits.max_ids + limits.max_bags) / 256);
}

int LaunchShapes::CheckBlocks(const RequestShape& request, int64_t inverse_indices) {
  const int64_t values = std::max<int64_t>(request.bags, inverse_indices);
  return static_cast<int>(values / (tuning::kThreads * tuning::kOffsetsPerThread) + 1);
}

PooledShape LaunchShapes::Pooled(const RequestShape& request, bool has_weights) {
  const bool is_general = has_weights || is_always_general_;
  const int wave = occupancy_.multiprocessors *
                   (is_general ? occupancy_.general_blocks : occupancy_.pooled_blocks);
  // Each feature ends with a tile that is only half full, on average.
  const double whole_tiles = std::max(g_tune.fill * wave - features_ / 2.0, wave / 4.0);

  // Only the kernel learns how many tiles there are. Spare blocks cost little, so this errs on that side.
  const double octets = (octets_per_id_ * request.ids + octets_per_bag_ * request.bags) / tuning::kThreads;
  const double segments = request.ids > int64_t{request.bags} * kSegmentLength / 2 ? request.bags * octets_per_id_ / kNarrowSliceOctets : 0;
  const double in_one_wave = std::min<double>(wave, 1.5 * octets / g_tune.min_depth);
  const double of_best_size = g_tune.spare * std::max(octets / 40, request.bags / 96.0) + segments;
  const double wanted = std::min<double>(static_cast<double>(slices_) + std::max(in_one_wave, of_best_size), max_workers_);
  // Another count of workers needs another plan, so the count follows only large changes.
  if (wanted > 1.2 * workers_ || wanted < 0.5 * workers_) workers_ = static_cast<int>(wanted);
  return {static_cast<uint32_t>(workers_), std::min(workers_, wave),
          static_cast<float>(1 / (whole_tiles * tuning::kThreads)), is_general, g_tune};
}

int LaunchShapes::RowsPerBlock(int64_t rows, int dim) const {
  const int64_t spread =
      DivideUp(rows, int64_t{occupancy_.multiprocessors} * tuning::kSmallSequenceBlocksPerSm);
  const int64_t fill = g_tune.seq * tuning::kOctetsPerSequenceBlock / OctetCount(dim);
  const int64_t one_each = DivideUp(tuning::kThreads, OctetCount(dim));
  return static_cast<int>(std::clamp<int64_t>(std::min(DivideUp(spread, one_each) * one_each, fill),
                                              1, tuning::kThreads));
}

}  // namespace tbe::cuda
