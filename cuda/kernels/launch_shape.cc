#include "cuda/kernels/launch_shape.h"

#include <algorithm>

#include "cuda/kernels/tuning.h"

namespace tbe::cuda {

GroupShape GroupShapeOf(RowFormat format, int dim, bool whole_octets, bool small_request) {
  const int octets = OctetCount(dim);
  const int per_lane = !small_request && tuning::MayTakeTwoOctets(format, whole_octets) ? 2 : 1;
  int lanes_log2 = per_lane - 1;  // Lanes with two octets come in pairs.
  while (lanes_log2 < 5 && per_lane << lanes_log2 < octets) ++lanes_log2;
  return {octets, static_cast<int16_t>(DivideUp(octets, per_lane << lanes_log2)),
          static_cast<int8_t>(lanes_log2), static_cast<int8_t>(per_lane)};
}

LaunchShapes::MeanGroup LaunchShapes::MeanGroup::Of(const Plan& plan, bool small_request) {
  int64_t slices = 0;
  int64_t lanes = 0;
  for (const PlannedFeature& feature : plan.features()) {
    const GroupShape group =
        GroupShapeOf(feature.layout.format, feature.layout.dim, true, small_request);
    slices += group.slices;
    lanes += group.slices << group.lanes_log2;
  }
  const int64_t slice_blocks = slices / plan.feature_count();
  return {static_cast<int>(slice_blocks),
          static_cast<int>(DivideUp(lanes, plan.feature_count() * slice_blocks))};
}

LaunchShapes::LaunchShapes(const Plan& plan, const Occupancy& occupancy)
    : occupancy_(occupancy),
      features_(plan.feature_count()),
      mean_dim_(static_cast<int>(plan.width() / features_)),
      dims_are_octets_(std::all_of(
          plan.features().begin(), plan.features().end(),
          [](const PlannedFeature& feature) { return feature.layout.dim % kOctet == 0; })),
      rows_differ_(plan.min_row_bytes() != plan.max_row_bytes()),
      usual_group_(MeanGroup::Of(plan, false)),
      small_request_group_(MeanGroup::Of(plan, true)) {}

int LaunchShapes::CheckBlocks(const RequestShape& request) {
  return request.bags / (tuning::kThreads * tuning::kOffsetsPerThread) + 1;
}

PooledShape LaunchShapes::Pooled(const RequestShape& request, bool weighted) const {
  const int wave = occupancy_.multiprocessors *
                   (weighted ? occupancy_.weighted_blocks : occupancy_.pooled_blocks);
  const int64_t lane_rows =
      int64_t{std::max(request.ids, request.bags)} * usual_group_.lanes * usual_group_.slice_blocks;
  const bool small = lane_rows <= int64_t{wave} * tuning::kLaneRowsOfSmallRequest;
  const MeanGroup group = small ? small_request_group_ : usual_group_;
  const Windowing windowing = ChooseWindowing(request, group, wave);
  const int64_t half = windowing.window / 2;
  const int64_t halves =
      (request.ids + windowing.bag_cost * request.bags) / half + 2 * int64_t{features_} - 1;

  // Blocks that start together finish together, and their successors then all search for their
  // tiles while the memory is idle. Half windows at the start put the blocks out of step. Half
  // windows at the end shorten the time in which the GPU is only partly busy.
  const bool staggered = halves * group.slice_blocks > 3 * int64_t{wave};
  const double tiles_of_wave = staggered ? 1.0 * wave / group.slice_blocks : 0;
  const auto first = static_cast<int>(tiles_of_wave * tuning::kHalfWindowsFirst);
  const auto last = static_cast<int>(tiles_of_wave * tuning::HalfWindowsLast(rows_differ_));
  const int64_t wholes = DivideUp(halves - first - last, 2);
  const int64_t tiles = std::max(halves - wholes, wholes);
  return {static_cast<int32_t>(half),
          first,
          static_cast<int32_t>(wholes),
          static_cast<int32_t>(tiles),
          static_cast<int32_t>(windowing.bag_cost),
          static_cast<int32_t>(std::min<int64_t>(tiles, wave)),
          group.slice_blocks,
          small};
}

LaunchShapes::Windowing LaunchShapes::ChooseWindowing(const RequestShape& request, MeanGroup group,
                                                      int wave) const {
  constexpr int kMaxBags = tuning::kThreads - 1;  // One thread takes the bag begun earlier.
  const int64_t work = request.ids + int64_t{request.bags} * tuning::kMinBagCost;
  // This spreads a small request over `blocks` blocks, and gives each block of a large request as
  // much work as suits it.
  const auto window_for = [&](int64_t blocks) {
    const int64_t window = std::min<int64_t>(DivideUp(work * group.slice_blocks, blocks),
                                             tuning::kLaneRowsPerBlock / group.lanes);
    return std::clamp<int64_t>(window, tuning::kMinWindow, tuning::kMaxWindow);
  };

  // The bags may all have one length. A window then gives each group of lanes the same number of
  // bags, so that no group is idle.
  if (request.bags != 0 && request.ids % request.bags == 0 &&
      request.ids / request.bags <= kRunLength) {
    const int64_t length = request.ids / request.bags;
    const int64_t groups = std::max(tuning::kThreads / group.lanes, 1);
    int64_t bags = DivideUp(window_for(wave), length + tuning::kMinBagCost);
    if (bags > groups / 2) bags = DivideUp(bags, groups) * groups;
    if (bags < kMaxBags) {
      const int64_t cost =
          std::max<int64_t>(tuning::kMinBagCost, DivideUp(bags * length, kMaxBags - bags));
      if (bags * (length + cost) <= tuning::kMaxWindow) return {bags * (length + cost), cost};
    }
  }
  // The gaps between features and the checks take blocks too. They are counted here, because one
  // block more than a wave would double the time.
  const int64_t others = int64_t{features_ + CheckBlocks(request)} * group.slice_blocks;
  const int64_t window = window_for(std::max<int64_t>(wave - others, DivideUp(wave, 2))) + 1;
  return {std::min<int64_t>(window, tuning::kMaxWindow),
          std::max<int64_t>(tuning::kMinBagCost, DivideUp(window, kMaxBags))};
}

int LaunchShapes::RowsPerBlock(int64_t rows, int dim) const {
  const int64_t spread =
      DivideUp(rows, int64_t{occupancy_.multiprocessors} * tuning::kSmallSequenceBlocksPerSm);
  const int64_t fill = tuning::kOctetsPerSequenceBlock / OctetCount(dim);
  const int64_t one_each = DivideUp(tuning::kThreads, OctetCount(dim));
  return static_cast<int>(std::clamp<int64_t>(std::min(DivideUp(spread, one_each) * one_each, fill),
                                              1, tuning::kThreads));
}

}  // namespace tbe::cuda
