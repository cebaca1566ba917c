#include "cuda/scratch.h"

#include <new>
#include <vector>

#include "cuda/kernels/launch_shape.h"
#include "tbe/internal/versions/snapshot.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::StatusOr<Scratch> Scratch::Create(const Gpu& gpu, const Plan& plan, const Model& served,
                                        const ContextOptions& options) {
  const ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  Scratch scratch;
  const int64_t slots = LongBagScratch::FirstSlot(options.max_ids);
  LongBagScratch& long_bags = scratch.long_bags;
  long_bags.sums_per_slot = OctetCount(plan.max_dim()) * kOctet;
  long_bags.slices_per_slot =
      static_cast<int32_t>(DivideUp(OctetCount(plan.max_dim()), kSliceAlignment));
  std::vector<FeatureShape> shapes;
  for (const PlannedFeature& feature : plan.features()) {
    shapes.push_back(FeatureShapeOf(feature, TableIn(served, plan, feature.table).layout.format));
  }
  uint8_t* zeros = nullptr;  // The row of zeros has room for any format.
  const int features = plan.feature_count();
  TBE_RETURN_IF_ERROR(
      Within(Partition(scratch.on_gpu,
                       {{scratch.control, 1},
                        {scratch.features, int64_t{3} * features},
                        {scratch.shapes, features},
                        {scratch.compact_offsets, features},
                        {scratch.first_bags, features + 1},
                        {zeros, (long_bags.sums_per_slot + kOctet) * int64_t{sizeof(float)}},
                        {scratch.counters, features + 1},
                        {scratch.tile_plan.state, kTilePlans},
                        {scratch.tile_plan.bounds, int64_t{kTilePlans} * features},
                        {scratch.tile_plan.tiles, int64_t{kTilePlans} * features},
                        {long_bags.arrivals, slots * long_bags.slices_per_slot},
                        {long_bags.sums, slots * long_bags.sums_per_slot},
                        {scratch.offsets, options.max_bags + 1},
                        {scratch.chunk_sums, kMaxScanChunks}},
                       gpu.allocator),
             "GPU ", gpu.device));
  scratch.graph_features = scratch.features + features;
  scratch.next_graph_features = scratch.graph_features + features;
  scratch.zero_row = zeros;

  TBE_ASSIGN_OR_RETURN(scratch.on_host,
                       Buffer::Allocate(sizeof(FaultReport), PinnedAllocator(gpu.device)));
  scratch.report = new (scratch.on_host.data()) FaultReport{};

  // The pool makes a context during a capture, which may be on the thread's default stream.
  TBE_ASSIGN_OR_RETURN(const OwnedStream own, NewStream());
  const ControlBlock empty;
  TBE_RETURN_IF_ERROR(gpu.Copy(scratch.control, &empty, sizeof(empty), own.get()));
  TBE_RETURN_IF_ERROR(
      gpu.Copy(scratch.shapes, shapes.data(), features * int64_t{sizeof(FeatureShape)}, own.get()));
  TBE_RETURN_IF_ERROR(
      gpu.Zero(zeros, reinterpret_cast<uint8_t*>(long_bags.sums) - zeros, own.get()));
  return scratch;
}

}  // namespace tbe::cuda
