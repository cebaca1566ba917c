#include "cuda/scratch.h"

#include <new>

#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::StatusOr<Scratch> Scratch::Create(const Gpu& gpu, const Plan& plan,
                                        const ContextOptions& options) {
  const ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  Scratch scratch;
  const int64_t slots = LongBagScratch::FirstSlot(options.max_ids);
  const int sums_per_slot = OctetCount(plan.max_dim()) * kOctet;
  const int slices = (OctetCount(plan.max_dim()) + 31) / 32;

  Parts parts;
  const int64_t control = parts.Add<ControlBlock>(1);
  const int64_t features = parts.Add<DeviceFeature>(int64_t{3} * plan.feature_count());
  const int64_t zero_row =
      parts.Add<float>(sums_per_slot + kOctet);  // This is room for any format.
  const int64_t counters = parts.Add<FeatureCounters>(plan.feature_count() + 1);
  const int64_t arrivals = parts.Add<uint32_t>(slots * slices);
  const int64_t sums = parts.Add<float>(slots * sums_per_slot);
  const int64_t offsets = parts.Add<uint32_t>(options.max_bags + 1);
  const int64_t chunk_sums = parts.Add<uint32_t>(kMaxScanChunks);
  TBE_ASSIGN_OR_RETURN(scratch.on_gpu, gpu.Allocate(parts.bytes()));
  uint8_t* base = scratch.on_gpu.data();
  scratch.control = reinterpret_cast<ControlBlock*>(base + control);
  scratch.features = reinterpret_cast<DeviceFeature*>(base + features);
  scratch.graph_features = scratch.features + plan.feature_count();
  scratch.next_graph_features = scratch.graph_features + plan.feature_count();
  scratch.zero_row = base + zero_row;
  scratch.counters = reinterpret_cast<FeatureCounters*>(base + counters);
  scratch.long_bags = {reinterpret_cast<float*>(base + sums),
                       reinterpret_cast<uint32_t*>(base + arrivals), sums_per_slot, slices};
  scratch.offsets = reinterpret_cast<uint32_t*>(base + offsets);
  scratch.chunk_sums = reinterpret_cast<uint32_t*>(base + chunk_sums);

  TBE_ASSIGN_OR_RETURN(scratch.on_host,
                       Buffer::Allocate(sizeof(FaultReport), PinnedAllocator(gpu.device)));
  scratch.report = new (scratch.on_host.data()) FaultReport{};

  const ControlBlock empty;
  TBE_RETURN_IF_ERROR(gpu.Copy(scratch.control, &empty, sizeof(empty)));
  TBE_RETURN_IF_ERROR(gpu.Zero(base + zero_row, sums - zero_row));
  return scratch;
}

}  // namespace tbe::cuda
