// This file checks a request inside the lookup kernel, and reports what is wrong with it to the
// host.
//
// A thread that finds a fault records it in the context's ControlBlock. The block that records a
// lookup's first fault waits for all the other blocks to end (see graph_gate.cuh), and then writes
// the FaultReport that the host reads. With good input no block waits for the end of another, and
// nothing is written to host memory.
#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels/graph_gate.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/request.cuh"
#include "cuda/kernels/tuning.h"

namespace tbe::cuda {

// A fault's key is one number, whose high bits are its kind and whose other bits say where it is.
// The fault to report has the least key, so threads can agree on it with an atomic minimum.
struct FaultKey {
  static constexpr int kKindShift = 61;
  static constexpr int kFeatureBits = 16;

  __device__ static uint64_t Of(FaultKind kind, uint64_t detail) {
    return uint64_t{static_cast<uint8_t>(kind)} << kKindShift | detail;
  }
  __device__ static uint64_t At(FaultKind kind, int position, int feature) {
    return Of(kind, static_cast<uint64_t>(position) << kFeatureBits | feature);
  }

  // Turns a key back into a fault. It reads the offending value again, while the caller's buffers
  // still hold it.
  __device__ static Fault Decode(uint64_t key, const LookupParams& call) {
    const auto kind = static_cast<FaultKind>(key >> kKindShift);
    const auto detail = static_cast<int64_t>(key & ((uint64_t{1} << kKindShift) - 1));
    switch (kind) {
      case FaultKind::kOffset:
        return {kind, call.map().FeatureOf(detail), detail, call.offsets[detail]};
      case FaultKind::kLength:
        return {kind, call.map().FeatureOf(detail), detail, call.lengths[detail]};
      case FaultKind::kLengthSum:
        return {kind, 0, 0, static_cast<uint32_t>(call.offsets[call.shape.bags])};
      case FaultKind::kFormat:
        return {kind, static_cast<int32_t>(detail), 0, 0};
      case FaultKind::kShortOutput:
        return {kind, 0, 0, detail};
      default:
        break;
    }
    const auto f = static_cast<int32_t>(detail & ((1 << kFeatureBits) - 1));
    const auto position = static_cast<int32_t>(detail >> kFeatureBits);
    if (kind == FaultKind::kInverse) {
      return Fault::OfInverse(f, call.map().BagsOf(f), position, call.inverse_indices[position]);
    }
    const DeviceFeature& feature = call.features[f];
    const int64_t id = call.indices[position];
    if (!feature.has_position_weights || IsBadId(feature.table, feature.rule.Apply(id))) {
      return Fault::OfId(f, feature.table, position, id);
    }
    return Fault::OfPosition(f, feature.position_weights.id_limit(), position,
                             FindPlace(call, f, feature.rule, position));
  }
};

// Each block has a BlockFaults in shared memory. One thread clears it, and a barrier follows,
// before any thread records a fault.
struct BlockFaults {
  bool has_first;  // The block recorded the lookup's first fault, and so writes the report.
};

__device__ __noinline__ inline void RecordFault(ControlBlock* control, uint64_t key, int bad_ids,
                                                BlockFaults& block) {
  if (atomicMin(&control->first_fault, key) == ControlBlock::kNoFault) block.has_first = true;
  atomicAdd(&control->bad_ids, bad_ids);
  __threadfence();
}

// Records and counts a fault of the kind kId or kInverse. Decode tells kPosition from kId.
__device__ inline void RecordBadId(const LookupParams& call, FaultKind kind, int position,
                                   int feature, BlockFaults& block) {
  atomicAdd(&call.counters[feature].bad_ids, 1);
  RecordFault(call.control, FaultKey::At(kind, position, feature), 1, block);
}

// The pooled kernel's first block and the sequence kernel's checking blocks call this with every
// thread, and may then record faults. The grid's first block also counts the lookup and its blocks
// here, and adds `plan_bits` to the gate.
__device__ inline void BeginCheckBlock(const LookupParams& call, BlockFaults& block,
                                       gate::Word plan_bits = 0) {
  const bool is_last_thread = threadIdx.x == tuning::kThreads - 1;
  if (is_last_thread) {
    if (gate::IsFirstBlock()) gate::CountBlocks(call, plan_bits);
    block = {};
  }
  __syncthreads();
  if (!is_last_thread) return;
  gate::Pass(call, gate::Look(call));
  if (gate::IsFirstBlock()) {
    atomicAdd(&call.control->calls, 1);
    // The block that writes a report reads this count, as the number of the lookup.
    __threadfence();
  }
}

// A request is checked by as many warps as `call.check_blocks` blocks have, and `warp` is the
// number of one among them. This returns the place of value `j` of the kOffsetsPerThread that the
// thread takes.
__device__ inline uint32_t PlaceToCheck(int warp, int j) {
  return (warp * tuning::kOffsetsPerThread + j) * 32U + threadIdx.x % 32;
}

// Checks a warp's share of the offsets or lengths.
__device__ inline void CheckOffsets(const LookupParams& call, int warp, BlockFaults& block) {
  const RequestShape& shape = call.shape;
  uint64_t fault = ControlBlock::kNoFault;
  const auto note = [&](bool bad, FaultKind kind, int position) {
    if (bad) fault = min(fault, FaultKey::Of(kind, position));
  };
#pragma unroll
  for (int j = 0; j < tuning::kOffsetsPerThread; ++j) {
    const int i = min(PlaceToCheck(warp, j), shape.bags);
    if (call.lengths.size == 0) {
      const int64_t previous = call.offsets[max(i - 1, 0)];
      note(IsBadOffset(shape, i, previous, call.offsets[i]), FaultKind::kOffset, i);
    } else if (i < shape.bags) {
      note(IsBadLength(shape, call.lengths[i]), FaultKind::kLength, i);
    } else {
      note(!IsIdCount(shape, static_cast<uint32_t>(call.offsets[i])), FaultKind::kLengthSum, i);
    }
  }
  if (fault != ControlBlock::kNoFault) RecordFault(call.control, fault, 0, block);
}

// Adds the request's ids to the counters of their features. The warps that check the offsets do
// this, so that it does not delay those that look up rows.
__device__ inline void CountRequest(const LookupParams& call, int warp) {
#pragma unroll 1
  for (int f = warp * 32 + threadIdx.x % 32; f <= call.feature_count;
       f += call.check_blocks * blockDim.x) {
    const int count =
        f == call.feature_count ? 1 : FeatureStart(call, f + 1) - FeatureStart(call, f);
    if (count > 0) atomicAdd(&call.counters[f].ids, count);
  }
}

// Waits for the other blocks to end, reports the lookup's fault to the host, and clears the
// ControlBlock for the next lookup. One thread calls it. Returns whether the fault makes the whole
// output invalid, which any fault but a bad id does.
__device__ __noinline__ inline bool PostReport(const LookupParams& call) {
  gate::AwaitOtherBlocks(call);
  __threadfence();
  volatile ControlBlock& control = *call.control;
  volatile FaultReport& report = *call.report;
  const Fault fault = FaultKey::Decode(control.first_fault, call);
  if (CountsAsBadId(fault.kind)) report.bad_ids = control.all_bad_ids += control.bad_ids;
  control.first_fault = ControlBlock::kNoFault;
  control.bad_ids = 0;
  if (!CountsAsBadId(fault.kind) || !call.skip_bad_ids) {
    const bool has_room = report.full == 0;
    __threadfence_system();
    if (has_room) {
      call.report->fault = fault;
      call.report->shape = call.shape;
      call.report->call = control.calls;
      __threadfence_system();
      report.full = 1;
      __threadfence_system();
    }
    report.failed_calls = ++control.failed_calls;
  }
  return !CountsAsBadId(fault.kind);
}

// Fills the output with NaN. A whole block calls it when all the others have ended.
//
// Blocks leave without a fence, because one would cost every good lookup a round trip to memory. So
// their last stores may still be on their way to the L2 cache, and could overwrite the NaNs. The
// pause lets those stores arrive. It is many times the few microseconds that a store takes in a
// saturated GPU.
__device__ __noinline__ inline void WriteAllNan(const LookupParams& call) {
  constexpr int kPauseCycles = 200'000;
  const auto start = clock64();
  while (clock64() - start < kPauseCycles) __nanosleep(1000);
  __threadfence();
  call.region.FillWithNan(threadIdx.x, blockDim.x);
}

// Every thread of a block calls this last. If a fault has made the output invalid, the threads of
// one block also call `clean_up`, after all the other blocks have ended.
template <typename CleanUp>
__device__ inline void FinishBlock(const LookupParams& call, const BlockFaults& block,
                                   CleanUp clean_up) {
  __syncthreads();
  if (block.has_first && __syncthreads_or(threadIdx.x == 0 && PostReport(call))) {
    WriteAllNan(call);
    clean_up();
  }
  if (threadIdx.x == 0) gate::Leave(call);
}

}  // namespace tbe::cuda
