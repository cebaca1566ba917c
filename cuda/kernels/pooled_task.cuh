// This file turns a block's Assignment into the Task that it takes next.
//
// A block reads its assignment before it knows that the plan is good for this request. So whatever an
// assignment holds, the task that is made from it must stay inside the request and the shared memory.
#pragma once

#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

// It bypasses the L1 cache, where an assignment of the old plan may be.
__device__ __forceinline__ Assignment LoadAssignment(const PooledParams& call) {
  const auto* from = reinterpret_cast<const uint4*>(call.plan.assignments + (blockIdx.x - call.check_blocks));
  uint4 halves[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(halves[i].x), "=r"(halves[i].y), "=r"(halves[i].z), "=r"(halves[i].w)
                 : "l"(from + i) : "memory");
  }
  Assignment assignment;
  memcpy(&assignment, halves, sizeof(assignment));
  return assignment;
}

// Returns the task at `cursor` of an assignment that has a tile. A ragged task still lacks its bags and
// its ids.
template <bool kGeneral>
__device__ __forceinline__ Task TaskOf(const PooledParams& call, const Assignment& assignment, Cursor cursor) {
  constexpr int kMaxIds = Tile<kGeneral>::kMaxIds;
  const BagMap map = call.map();
  Task task = {assignment.feature, map.FirstBag(assignment.feature)};
  const int bags = task.feature_bags = map.FirstBag(task.feature + 1) - task.bags_before;
  task.begin = ClampedOffset(call, task.bags_before);
  const int end = ClampedOffset(call, task.bags_before + bags);
  task.path = assignment.path;
  if (task.path == Path::kRagged && bags <= tuning::kMaxPrefetchedBags) {
    // The search for the tile's bags then finds their offsets in the L1 cache.
    const int bag = threadIdx.x * (static_cast<uint32_t>(bags + kThreads - 1) / kThreads);
    PrefetchToL1(LowWord(call.offsets, task.bags_before + min(bag, bags)));
  }
  task.flags = assignment.flags;
  task.max_length = assignment.max_length;
  task.first_octet = assignment.first_octet;
  task.octets = assignment.octets;
  task.length = assignment.length;
  task.spreads = call.shape.expands && (call.shape.has_inverse || bags != call.shape.samples);
  uint32_t ids = max(end - task.begin, 0);
  int most_bags = task.spreads ? kThreads : kMaxIds;
  if (__builtin_expect(task.flags & Assignment::kHasOptions, 0)) {
    const FeatureShape& shape = call.shapes[task.feature];
    if (shape.counts_padding) most_bags = kThreads;
    if (IsSpaced(shape.pooling, task.max_length, bags, ids)) {
      task.spacing = task.max_length;
      ids = bags * task.spacing;
    }
  }

  // All the tiles of a feature must agree on where each ends, even if only some turn out to be even.
  uint32_t all = task.path == Path::kEven ? bags : ids;
  if (task.path == Path::kEven && (task.spacing != 0 || int64_t{bags} * task.length != ids)) {
    task.path = Path::kRagged;
    task.length = assignment.high - assignment.low;
  }
  if (task.path == Path::kRagged) all = WorkBefore(bags, ids, task.bag_cost());
  task.low = min(assignment.low, all);
  task.high = min(assignment.high, all);
  if (all > assignment.end) {
    const float growth = all * Inverse(assignment.end);
    task.low = min(__float2uint_rz(assignment.low * growth), all);
    task.high = assignment.high == assignment.end ? all : min(__float2uint_rz(assignment.high * growth), all);
  }
  task.limit = task.high;
  if (__builtin_expect(cursor.limit != 0, 0)) {
    if (task.path == Path::kEven && cursor.is_ragged) {
      task.path = Path::kRagged;
      task.high = WorkBefore(task.high, task.high * task.length, tuning::kBagCost);
      task.length = kThreads;
    }
    task.low = cursor.low;
    task.limit = min(cursor.limit, task.high);
    if (cursor.half != 0) task.octets = cursor.half == 1 ? kNarrowSliceOctets : task.octets - kNarrowSliceOctets;
    if (cursor.half == 2) task.first_octet += kNarrowSliceOctets;
  }
  if (task.path == Path::kRagged) return task;

  const int left = task.high - task.low;
  task.first_bag = task.low;
  if (__builtin_expect(task.path == Path::kPadded, 0)) {
    // A padded task has either whole bags or a part of one.
    task.first_bag = task.low / task.spacing;
    task.length = min(min(left, kMaxIds), (task.first_bag + 1) * task.spacing - static_cast<int>(task.low));
    task.bags = task.length == task.spacing ? min(DivideSmall(min(left, kMaxIds), task.length), most_bags) : 1;
    task.ids = {static_cast<int>(task.low), task.bags * task.length};
    task.limit = task.low + task.ids.count;
    return task;
  }
  task.bags = min(left, most_bags);
  if (__builtin_expect(task.bags * task.length > kMaxIds, 0)) task.bags = DivideSmall(kMaxIds, task.length);
  task.ids = {task.begin + task.first_bag * task.length, task.bags * task.length};
  task.limit = task.low + task.bags;
  return task;
}

// Returns the cursor after a task, which has been taken if it `fits` in shared memory.
__device__ __forceinline__ Cursor Advance(Cursor cursor, const Task& task, bool fits) {
  // A narrow task of one unit of work always fits and moves on, unless the offsets are bad.
  const uint32_t range = task.limit > task.low ? task.limit - task.low : 0;
  if (__builtin_expect(!fits, 0) && task.octets > kNarrowSliceOctets) {
    return {task.low, UINT32_MAX, task.low, 1, cursor.is_ragged};
  }
  cursor.low = fits ? task.limit : task.low;
  cursor.limit = fits ? UINT32_MAX : task.low + range / 2;
  if (cursor.low < task.high && range > (fits ? 0 : 1)) return cursor;
  return {cursor.second_low, UINT32_MAX, 0, 2, cursor.is_ragged, cursor.half != 1};
}

}  // namespace tbe::cuda
