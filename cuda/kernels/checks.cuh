// Checking a request inside the lookup kernel, and handing the verdict to the host.
//
// Threads enter what they find in the context's control. The block that enters a lookup's first
// fault waits for all the others to end (graph_gate.cuh), and then posts the verdict. For good
// input no block waits for another to end, and nothing crosses the bus.
#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels/graph_gate.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/load.cuh"
#include "cuda/kernels/tuning.h"

namespace tbe::cuda {

// A fault as one number, so that the least of them is the one to report.
struct FaultKey {
  static constexpr int kKindShift = 61;
  static constexpr int kFeatureBits = 16;

  __device__ static uint64_t Of(FaultKind kind, uint64_t detail) {
    return uint64_t{static_cast<uint8_t>(kind)} << kKindShift | detail;
  }
  __device__ static uint64_t OfId(int position, int feature) {
    return Of(FaultKind::kId, static_cast<uint64_t>(position) << kFeatureBits | feature);
  }

  // The values are read again here, while the caller's buffers still hold them.
  __device__ static Fault Decode(uint64_t key, const LookupParams& call) {
    const auto kind = static_cast<FaultKind>(key >> kKindShift);
    const auto detail = static_cast<int64_t>(key & ((uint64_t{1} << kKindShift) - 1));
    switch (kind) {
      case FaultKind::kOffset:
        return {kind, 0, detail, call.offsets[detail]};
      case FaultKind::kLength:
        return {kind, 0, detail, call.lengths[detail]};
      case FaultKind::kLengthSum:
        return {kind, 0, 0, static_cast<uint32_t>(call.offsets[call.shape.bags])};
      case FaultKind::kShortOutput:
        return {kind, 0, 0, detail};
      default:
        const auto feature = static_cast<int32_t>(detail & ((1 << kFeatureBits) - 1));
        const int64_t position = detail >> kFeatureBits;
        return Fault::OfId(feature, call.features[feature].table, position, call.indices[position]);
    }
  }
};

// Each block has one in shared memory. One thread clears it, ahead of a barrier, before any use.
struct BlockFaults {
  bool has_first;  // the block has entered the lookup's first fault, and so posts the verdict
};

__device__ __noinline__ inline void RecordFault(ControlBlock* control, uint64_t key, int bad_ids,
                                                BlockFaults& block) {
  if (atomicMin(&control->first_fault, key) == ControlBlock::kNoFault) block.has_first = true;
  atomicAdd(&control->bad_ids, bad_ids);
  __threadfence();
}

// A block that checks the offsets calls it first, in all its threads. It may then enter faults.
__device__ inline void BeginCheckBlock(const LookupParams& call, BlockFaults& block) {
  const bool is_last_thread = threadIdx.x == tuning::kThreads - 1;
  if (is_last_thread) {
    if (gate::IsFirstBlock()) gate::CountBlocks(call);
    block = {};
  }
  __syncthreads();
  if (!is_last_thread) return;
  gate::Pass(call, gate::Look(call));
  if (gate::IsFirstBlock()) {
    atomicAdd(&call.control->calls, 1);
    __threadfence();  // for the block that posts a verdict, which has the call's number
  }
}

// The first `call.check_blocks` blocks of a grid check every offset or length, and do no more.
__device__ inline void CheckOffsets(const LookupParams& call, BlockFaults& block) {
  const RequestShape& shape = call.shape;
  uint64_t fault = ControlBlock::kNoFault;
  const auto note = [&](bool bad, FaultKind kind, int position) {
    if (bad) fault = min(fault, FaultKey::Of(kind, position));
  };
#pragma unroll
  for (int j = 0; j < tuning::kOffsetsPerThread; ++j) {
    const int i =
        min((blockIdx.x * tuning::kOffsetsPerThread + j) * blockDim.x + threadIdx.x, shape.bags);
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

// The low word of a value, whichever its type.
__device__ inline const uint32_t* LowWord(const IndexSpan& span, uint32_t i) {
  return reinterpret_cast<const uint32_t*>(static_cast<const uint8_t*>(span.data) +
                                           uint64_t{i} * (span.is_int64 ? 8U : 4U));
}

// An offset that is safe to use, whatever the request holds.
__device__ inline int ClampedOffset(const LookupParams& call, int bag) {
  return static_cast<int>(min(*LowWord(call.offsets, bag), static_cast<uint32_t>(call.shape.ids)));
}

// The blocks that check the offsets also count the ids, off the path of those that look up.
__device__ inline void CountRequest(const LookupParams& call) {
  if (blockIdx.y != 0) return;
#pragma unroll 1
  for (int f = blockIdx.x * blockDim.x + threadIdx.x; f <= call.feature_count;
       f += call.check_blocks * blockDim.x) {
    const int count = f == call.feature_count
                          ? 1
                          : ClampedOffset(call, call.shape.map.FirstBag(f + 1)) -
                                ClampedOffset(call, call.shape.map.FirstBag(f));
    if (count > 0) atomicAdd(&call.counters[f].ids, count);
  }
}

// An id as it comes from memory, so that many can be on their way before one is looked at.
struct RawId {
  __device__ static RawId Load(const LookupParams& call, int position, bool wanted = true) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(LowWord(call.indices, position));
    RawId id = {};
    LoadIf<4>(wanted, bytes, &id.low);
    LoadIf<4>(wanted && call.indices.is_int64, bytes + 4, &id.high);
    return id;
  }

  // Whether `low` is the row number, for a feature with these `plain_rows`.
  __device__ bool IsPlain(uint32_t plain_rows) const { return low < plain_rows && high == 0; }

  uint32_t low;
  uint32_t high;
};

// Null if the id has no row.
__device__ inline const uint8_t* FetchedRow(const LookupParams& call, uint32_t tag, int position) {
  const FetchedRows& staged = call.fetched;
  const FetchedPlace place = position < staged.count ? staged.places[position] : FetchedPlace{};
  return place.tag() == tag ? staged.rows + place.offset() : nullptr;
}

// The row of an id that is not plain, or the zero row. With `report`, a bad id is entered in the
// control.
__device__ __noinline__ inline const uint8_t* FindUnusualRow(const LookupParams& call, int feature,
                                                             int position, BlockFaults* report) {
  const TableLayout& table = call.features[feature].table;
  const int64_t id = call.indices[position];
  if (report != nullptr && IsBadId(table, id)) {
    atomicAdd(&call.counters[feature].bad_ids, 1);
    RecordFault(call.control, FaultKey::OfId(position, feature), 1, *report);
  }
  if (const uint32_t tag = call.features[feature].fetched_tag; tag != 0) {
    const uint8_t* row = FetchedRow(call, tag, position);
    return row != nullptr ? row : call.zero_row;
  }
  const uint32_t row = FindRow(table, id);
  return row == kNoRow ? call.zero_row : table.row(row);
}

// Closes the control of a call with bad input. Returns whether that spoils its output.
__device__ __noinline__ inline bool PostReport(const LookupParams& call) {
  gate::AwaitOtherBlocks(call);
  __threadfence();
  volatile ControlBlock& control = *call.control;
  volatile FaultReport& report = *call.report;
  const Fault fault = FaultKey::Decode(control.first_fault, call);
  if (fault.kind == FaultKind::kId) report.bad_ids = control.all_bad_ids += control.bad_ids;
  control.first_fault = ControlBlock::kNoFault;
  control.bad_ids = 0;
  if (fault.kind != FaultKind::kId || !call.skip_bad_ids) {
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
  return fault.kind != FaultKind::kId;
}

// A whole block calls it when all the others have ended, and overwrites what they have written.
//
// Blocks leave without a fence, which would cost every good lookup a round trip to memory. So their
// last stores may still be on their way to the L2 cache, and the pause lets them arrive. It is many
// times the few microseconds that a store takes in a saturated GPU.
__device__ __noinline__ inline void SpoilOutput(const LookupParams& call) {
  constexpr int kPauseCycles = 200'000;
  const auto start = clock64();
  while (clock64() - start < kPauseCycles) __nanosleep(1000);
  __threadfence();
  call.region.FillWithNan(threadIdx.x, blockDim.x);
}

// Every thread of a block calls it last. After bad offsets, the threads of one block call
// `clean_up` when all the other blocks have ended.
template <typename CleanUp>
__device__ inline void FinishBlock(const LookupParams& call, const BlockFaults& block,
                                   CleanUp clean_up) {
  __syncthreads();
  if (block.has_first && __syncthreads_or(threadIdx.x == 0 && PostReport(call))) {
    SpoilOutput(call);
    clean_up();
  }
  if (threadIdx.x == 0) gate::Leave(call);
}

}  // namespace tbe::cuda
