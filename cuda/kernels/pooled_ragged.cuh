// This file plans a tile whose bags differ in length, or have several runs, and afterwards joins the
// runs of each segment.
//
// Such a tile has all the segments (see tbe/internal/lookup/summation.h) whose work begins in a given
// range. So tiles have about equal work, whether it is many short bags or a part of a long one. Its
// runs are sorted by length, because a warp takes as long as the longest of the runs that it has.
#pragma once

#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

// Returns the work that comes before a bag of the task's feature, which begins at `offset`.
__device__ inline uint32_t WorkBefore(const Task& task, int bag, int offset) {
  return WorkBefore(bag, task.spacing != 0 ? bag * task.spacing : offset - task.begin, task.bag_cost());
}

// Returns a bag that is a little before the last one whose work begins no later than the
// tile's. Each warp searches by itself, and tries 32 bags in each step.
__device__ inline int FindFirstBag(const PooledParams& call, const Task& task) {
  // The bags before the tile's take up threads, which it can spare if it expects few bags.
  const uint32_t slack = max(kThreads - 8 - min(task.length, kThreads) * 3 / 2, 1);
  const uint32_t last = task.feature_bags - 1;
  uint32_t first = 0;
  for (uint32_t step = last < kThreads ? 1 : task.feature_bags; step > slack;) {
    step = (step + 31) / 32;
    const int bag = min(first + threadIdx.x % 32 * step, last);
    const int offset = ClampedOffset(call, task.bags_before + bag);
    const uint32_t before = __ballot_sync(~0U, WorkBefore(task, bag, offset) <= task.low);
    first = min(first + __popc(before >> 1) * step, last);
  }
  return first;
}

// A BagPart is the part of one bag that is in the tile.
struct BagPart {
  // The tile has the segments whose work begins from `task.low` up to `limit`.
  __device__ static BagPart Of(const Task& task, int bag, BagExtent extent, uint32_t limit) {
    const int64_t work = WorkBefore(task, bag, extent.begin);
    // This returns how many of the bag's ids are in segments that begin before `end`.
    const auto ids_before = [&](uint32_t end) {
      const int64_t ids = (end - work + kSegmentLength - 1) & -kSegmentLength;
      return static_cast<int>(min(max(ids, int64_t{0}), int64_t{extent.length}));
    };
    const int skipped = ids_before(task.low);
    const int ids = ids_before(limit) - skipped;
    const bool is_here = extent.length == 0 ? work >= task.low && work < limit : ids > 0;
    return {extent, skipped, (task.spacing != 0 ? bag * task.spacing : extent.begin) + skipped, ids,
            is_here ? max((ids + kRunLength - 1) / kRunLength, 1) : 0};
  }

  __device__ bool is_shared() const { return runs != 0 && extent.length > kRunLength; }
  __device__ bool is_long() const { return runs != 0 && extent.length > kSegmentLength; }
  __device__ int last_length() const { return ids - (runs - 1) * kRunLength; }

  BagExtent extent;
  int skipped;   // ids of the bag that earlier tiles take
  int first_id;  // as IdSpan numbers it
  int ids;
  int runs;  // An empty bag has one run.
};

// RaggedRuns is what the threads know of a ragged tile once its runs have been listed.
struct RaggedRuns {
  bool fits;
  int runs;
  int segments;
  bool has_whole_bag;  // This one differs between threads, and is about the thread's own bag.
};

// Lists the runs and segments of a ragged tile, if they fit in shared memory. Every thread of the block
// calls it, and takes one bag. It sets the bags and the ids of `task`, and may lower its limit. The check that the tile
// fits is all that bad offsets need, since it is made on what the threads have really read.
template <bool kGeneral>
__device__ __forceinline__ RaggedRuns ListRuns(const PooledParams& call, Task& task,
                                               Tile<kGeneral>& tile) {
  RunCounts& counts = tile.counts;
  const int lane = threadIdx.x % 32;
  if (threadIdx.x < sizeof(counts) / sizeof(int32_t)) reinterpret_cast<int32_t*>(&counts)[threadIdx.x] = 0;
  task.first_bag = FindFirstBag(call, task);
  task.bags = min(kThreads, task.feature_bags - task.first_bag);
  const int bag = task.first_bag + min(threadIdx.x, task.bags - 1);
  const int end_bag = task.first_bag + task.bags;
  const int offsets[] = {ClampedOffset(call, task.bags_before + bag), ClampedOffset(call, task.bags_before + bag + 1),
                         ClampedOffset(call, task.bags_before + end_bag)};
  __syncthreads();
  const BagExtent extent = BagExtent::Of(offsets[0], offsets[1], task.max_length);
  if (end_bag < task.feature_bags) task.limit = min(task.limit, WorkBefore(task, end_bag, offsets[2]));
  BagPart part = BagPart::Of(task, bag, extent, task.limit);
  if (threadIdx.x >= task.bags) part.runs = 0;

  int rank = 0, earlier = 0, slot = 0, segment = 0;
  if (part.runs != 0) rank = AddInShared(counts.last_runs[part.last_length()], 1);
  if (part.is_shared()) {
    earlier = AddInShared(counts.earlier_runs, part.runs - 1);
    slot = AddInShared(counts.slots, part.runs);
    segment = AddInShared(counts.segments, (part.runs + kTreeFanOut - 1) / kTreeFanOut);
    if (part.is_long()) AddInShared(counts.long_bags, 1);
  }
  const int ids_begin = __reduce_min_sync(~0U, part.runs != 0 ? part.first_id : INT32_MAX);
  const int ids_end = __reduce_max_sync(~0U, part.runs != 0 ? part.first_id + part.ids : 0);
  if (lane == 0) counts.ids[threadIdx.x / 32] = {ids_begin, ids_end};
  __syncthreads();

  int2 ids = counts.ids[0];
#pragma unroll
  for (const int2 part : counts.ids) ids = {min(ids.x, part.x), max(ids.y, part.y)};
  task.ids = {ids.x, max(ids.y - ids.x, 0)};
  const int slot_words = counts.slots * task.octets * kOctet;
  RaggedRuns listed = {};
  listed.segments = counts.segments;
  listed.fits = (counts.long_bags == 0 || task.octets <= kNarrowSliceOctets) && counts.slots <= Tile<kGeneral>::kMaxSlots &&
              counts.segments <= Tile<kGeneral>::kMaxSegments &&
              task.ids.count <= Tile<kGeneral>::kMaxIds - slot_words / Tile<kGeneral>::kWordsPerId;
  if (!listed.fits) return listed;
  listed.has_whole_bag = part.runs != 0 && !part.is_long();

  // This becomes the count of the last runs that have at least `kRunLength - lane` ids.
  int longer = SumOfLanesUpTo(counts.last_runs[kRunLength - lane]);
  listed.runs = counts.earlier_runs + __shfl_sync(~0U, longer, 31) + counts.last_runs[0];
  longer = __shfl_sync(~0U, longer, kRunLength - 1 - part.last_length());
  if (part.runs == 0) return listed;
  const int start = part.first_id - task.ids.first;
  const int last = part.runs - 1;
  tile.runs[counts.earlier_runs + (part.last_length() == kRunLength ? 0 : longer) + rank] =
      Run::Of(start + last * kRunLength, part.last_length(), part.is_shared(),
              part.is_shared() ? slot + last : threadIdx.x);
#pragma unroll 1
  for (int i = 0; i < last; ++i) {
    tile.runs[earlier + i] = Run::Of(start + i * kRunLength, kRunLength, true, slot + i);
  }
#pragma unroll 1
  for (int at = 0; part.is_shared() && at < part.ids; at += kSegmentLength) {
    const auto scratch_slot = static_cast<int32_t>(LongBagScratch::FirstSlot(extent.begin) +
                                                   (part.skipped + at) / kSegmentLength);
    tile.segments[segment++] = {part.is_long() ? scratch_slot : Segment::kWholeBag,
                                static_cast<uint16_t>(min(part.ids - at, kSegmentLength)),
                                static_cast<uint8_t>(threadIdx.x),
                                static_cast<uint8_t>(slot + at / kRunLength)};
  }
  return listed;
}

// Returns where the tile's slice of a slot is in the scratch.
__device__ inline float* SumsIn(const LongBagScratch& scratch, const Task& task, uint32_t slot) {
  return scratch.sums + uint64_t{slot} * static_cast<uint32_t>(scratch.sums_per_slot) +
         task.first_octet * kOctet;
}

// Joins the runs of each segment in order, and writes the result to the output if that is a whole bag,
// or else to the scratch. A thread takes four columns of one segment at a time.
template <bool kGeneral>
__device__ __forceinline__ void JoinRuns(const PooledParams& call, Tile<kGeneral>& tile) {
  const TileShape& shape = tile.shape;
  const bool is_max = kGeneral && shape.pooling == Pooling::kMax;
  const int quads = tile.task.octets * 2;
#pragma unroll 1
  for (int item = threadIdx.x; item < shape.segments * quads; item += kThreads) {
    const int number = DivideSmall(item, quads);
    const int quad = item - number * quads;
    const Segment segment = tile.segments[number];
    const float4* run = reinterpret_cast<const float4*>(tile.slot(segment.first_slot)) + quad;
    float4 total = *run;
    constexpr int kInFlight = 5;
#pragma unroll 1
    for (int left = (segment.length - 1) / kRunLength; left > 0; left -= kInFlight) {
      float4 more[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) more[j] = j < left ? *(run -= quads) : NothingToJoin(is_max);
#pragma unroll
      for (const float4& other : more) total = Join(is_max, total, other);
    }
    if (segment.scratch_slot != Segment::kWholeBag) {
      __stcg(reinterpret_cast<float4*>(SumsIn(call.scratch, tile.task, segment.scratch_slot)) + quad, total);
      continue;
    }
    float values[] = {total.x, total.y, total.z, total.w};
    FinishBag(tile, segment.bag, segment.length, values);
    uint8_t* out = OutputOf(call, tile, segment.bag);
    if (out == nullptr) continue;
    StoreQuad(call.out.type, out, quad * 4, {values[0], values[1], values[2], values[3]},
              shape.columns - quad * 4);
  }
}

}  // namespace tbe::cuda
