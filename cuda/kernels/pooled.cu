// This file has the GPU's pooled kernel. One launch serves every table, format and option of a
// request, and bags of any length.
//
// The work is cut into tiles (pooled_plan.cuh). A block turns the ids of its tile into rows
// (pooled_ids.cuh), and then reads those on the path that suits the tile's bags:
//
// - Bags of one id, padded bags and unpooled features have nothing to add, and are copied (CopyRows in
//   pooled_rows.cuh).
// - Even bags, which all have one length of at most a run, need no search and no list. Each group of
//   lanes streams through several (ReduceRuns in pooled_rows.cuh).
// - Ragged bags are cut into runs, which are sorted by length (pooled_ragged.cuh).
// - Long bags are shared by several tiles, whose results meet in a tree (pooled_tree.cuh).
//
// Last, a result that several samples take is copied to them (pooled_spread.cuh).
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pooled_plan.cuh"
#include "cuda/kernels/pooled_rows.cuh"
#include "cuda/kernels/pooled_spread.cuh"
#include "cuda/kernels/pooled_task.cuh"
#include "cuda/kernels/pooled_tree.cuh"

namespace tbe::cuda {
namespace {

// Waits until the plan and the tables are ready, and returns whether the block must start again because
// either has changed since it read `assignment`. `word` is the gate as the thread last saw it, or 0.
__device__ __forceinline__ bool AwaitPlan(const PooledParams& call, gate::Word word, int generation) {
  while (!gate::IsCounted(word)) word = gate::Read(call.control);
  return (call.in_graph && gate::Pass(call, word)) || generation != gate::GenerationIn(word);
}

// Prefetches what DescribeTile reads. A whole warp calls it.
__device__ __forceinline__ void PrefetchFeature(const PooledParams& call, int feature) {
  const int lane = threadIdx.x % 32;
  const char* first = lane < 16 ? reinterpret_cast<const char*>(call.features + feature) : reinterpret_cast<const char*>(call.shapes + feature);
  PrefetchToL1(first + lane % 16 * (lane < 16 ? 8 : 0));
}

// Finishes a task whose ids have been loaded. Every thread of the block calls it.
template <bool kGeneral>
__device__ __forceinline__ void FinishTask(const PooledParams& call, Tile<kGeneral>& tile) {
  TRACE(8, 0)
  ReadRows(call, tile);
  TRACE(9, 0)
  if (tile.shape.segments != 0) {
    __syncthreads();
    TRACE(10, 0)
    JoinRuns(call, tile);
    TRACE(11, 0)
    if (tile.counts.long_bags != 0) {
      __syncthreads();
      ClimbTrees(call, tile);
    }
  }
  if (tile.task.spreads) Spread(call, tile);
}

// Takes the tile of the block's assignment. Every thread of the block calls it.
template <bool kGeneral>
__device__ __forceinline__ void TakeTile(const PooledParams& call, Assignment assignment, Tile<kGeneral>& tile) {
  constexpr int kLastThread = kThreads - 1;
  if (threadIdx.x == 0) tile.faults = {};
  Cursor cursor = {};
  // The blocks of the first wave would look too early, and only delay the one that opens the gate.
  const bool looks_early = threadIdx.x == kLastThread && blockIdx.x >= call.tiling.prefetch_blocks;
  gate::Word word = looks_early ? gate::Read(call.control) : 0;
  for (bool is_first_try = true;; is_first_try = false, word = 0, assignment = LoadAssignment(call)) {
    const int generation = assignment.generation == assignment.generation_again ? assignment.generation : Assignment::kNoGeneration;
    if (assignment.octets == 0) {
      if (!__syncthreads_or(is_first_try && threadIdx.x == kLastThread && AwaitPlan(call, word, generation))) return;
      continue;
    }
    TRACE(2, 0)
    if (threadIdx.x >= kIdThreads) PrefetchFeature(call, assignment.feature);
    Task task = TaskOf<kGeneral>(call, assignment, cursor);
    if (task.ids.first >= -5) { TRACE(3, 0) }
    RaggedRuns listed = {true, task.bags, 0, true};
    if (task.path == Path::kRagged && task.low >= task.limit) {
      listed.has_whole_bag = false;
    } else if (task.path == Path::kRagged) {
      listed = ListRuns(call, task, tile);
      if (!listed.fits) task.ids.count = listed.segments = 0;
    }

    TRACE(4, 0)
    IdsLoaded ids = {true, true};
    bool is_current = true;
    if (threadIdx.x < kIdThreads) {
      ids = call.indices.is_int64 ? LoadPlainIds<int64_t>(call, task, tile) : LoadPlainIds<int32_t>(call, task, tile);
      if (ids.are_plain) { TRACE(5, 0) }
    } else {
      if (threadIdx.x == kLastThread) {
        tile.task = task;
        tile.shape.runs = listed.runs;
        tile.shape.segments = listed.segments;
        tile.next = Advance(cursor, task, listed.fits);
      }
      ids.are_plain = !task.spreads;
      __syncwarp();
      DescribeTile(call, tile, [&] {
        if (is_first_try && !gate::IsCounted(word)) word = gate::Read(call.control);
      });
      TRACE(6, 127)
      is_current = threadIdx.x != kLastThread || !is_first_try || !AwaitPlan(call, word, generation);
      TRACE(7, 127)
    }
    if (__builtin_expect(!__syncthreads_and(ids.are_plain && ids.are_even && is_current), 0)) {
      cursor = {};
      if (!__syncthreads_and(is_current)) continue;
      cursor = {WorkBefore(tile.task.low, tile.task.low * tile.task.length, tuning::kBagCost), UINT32_MAX, 0, 0, true};
      if (!__syncthreads_and(ids.are_even)) continue;
      tile.dropped[threadIdx.x] = listed.has_whole_bag ? 0 : Tile<kGeneral>::kUnfinished;
      if (tile.task.spreads) ChooseSamples(call, tile);
      if (!__syncthreads_and(ids.are_plain || threadIdx.x >= kIdThreads)) {
        FindUnusualRows(call, tile);
        __syncthreads();
      }
    }
    FinishTask(call, tile);
    if (tile.next.is_done) return;
    cursor = tile.next;
    __syncthreads();
  }
}

// Resets the counters of long bags. Bad offsets can leave a node without some of its children, and so
// with a count that never wraps to zero.
__device__ void ClearCounters(const PooledParams& call) {
  const int64_t count = LongBagScratch::FirstSlot(call.shape.ids) * call.scratch.slices_per_slot;
  for (int64_t i = threadIdx.x; i < count; i += kThreads) call.scratch.arrivals[i] = 0;
}

// Prefetches this warp's share of an array into the L2 cache. A block finds its ids only after
// several loads that depend on one another, so the first blocks ask for the whole request at once.
// A prefetch is safe even before earlier kernels have written the data.
__device__ void Prefetch(const void* data, int64_t bytes, int blocks) {
  constexpr int kLine = 128;
  const int end = static_cast<int>(min(bytes, int64_t{tuning::kMaxPrefetchBytes}));
#pragma unroll 1
  for (int at = (blockIdx.x * 32 + threadIdx.x % 32) * kLine; at < end; at += blocks * 32 * kLine) {
    PrefetchToL2(static_cast<const char*>(data) + at);
  }
}

// The first `call.check_blocks` blocks check the request. The others take its tiles, and stay until
// none is left. With kGeneral, the kernel can also weigh rows and take their maximum, for which it
// needs more registers and shared memory.
template <bool kGeneral>
__global__ void __launch_bounds__(kThreads, kGeneral ? tuning::kGeneralBlocksPerSm
                                                     : tuning::kPooledBlocksPerSm)
    Pooled(const __grid_constant__ PooledParams call) {
  __shared__ Tile<kGeneral> tile;
  static_assert(sizeof(tile) <= tuning::kMaxSharedBytes);

  TRACE(0, 0)
  const int warp = threadIdx.x / 32;
  if (const int blocks = call.tiling.prefetch_blocks; blockIdx.x < blocks) {
  const bool counted = !call.shape.ids_are_capacity;
  if (warp == 1) Prefetch(call.offsets.data, call.offsets.bytes(), blocks);
  if (warp == 2 && counted) Prefetch(call.indices.data, call.indices.bytes(), blocks);
  if (warp == 3 && counted && kGeneral && call.weights != nullptr) {
    Prefetch(call.weights, call.shape.ids * int64_t{sizeof(float)}, blocks);
  }
  }
  // An earlier kernel may still be replacing the plan, but then the generation shows that.
  const Assignment assignment = blockIdx.x >= call.check_blocks ? LoadAssignment(call) : Assignment{};
  AwaitEarlierKernels();
  TRACE(1, 0)
  if (blockIdx.x < call.check_blocks) {
    BeginCheckBlock(call, tile.faults, gate::IsFirstBlock() ? CheckPlan(call, tile) : 0);
    TRACE(13, 0)
    CountRequest(call);
    CheckOffsets(call, tile.faults);
    if (call.shape.has_inverse) CheckInverseIndices(call, tile.faults);
    if (call.has_unpooled && blockIdx.x == 0 && warp == 0) {
      const int64_t needed = UnpooledOffset(call, call.feature_count);
      if (needed > call.out.size && threadIdx.x == 0) {
        RecordFault(call.control, FaultKey::Of(FaultKind::kShortOutput, needed), 0, tile.faults);
      }
    }
  } else {
    TakeTile(call, assignment, tile);
  }
  FinishBlock(call, tile.faults, [&] { ClearCounters(call); });
  TRACE(12, 0)
}

}  // namespace

cudaError_t LaunchPooled(const PooledParams& call, LaunchTarget target) {
  return Launch(call.tiling.is_general ? Pooled<true> : Pooled<false>, call.check_blocks + call.tiling.workers,
                target, call);
}

cudaError_t LoadPooledKernels() { return Load(Pooled<false>, Pooled<true>); }

cudaError_t FindOccupancy(int device, Occupancy& occupancy) {
  for (const cudaError_t error :
       {cudaDeviceGetAttribute(&occupancy.multiprocessors, cudaDevAttrMultiProcessorCount, device),
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&occupancy.pooled_blocks, Pooled<false>,
                                                      kThreads, 0),
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&occupancy.general_blocks, Pooled<true>,
                                                      kThreads, 0)}) {
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

bool KernelsCanOverlap() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, Pooled<false>) == cudaSuccess &&
         attributes.ptxVersion >= 90;
}

}  // namespace tbe::cuda
