// This file shares a pooled lookup out among the blocks of its kernel.
//
// How a feature is best cut into tiles depends on the lengths of its bags, which the host does not
// know. If each block worked that out, it would take longer than many a lookup. So the context keeps a
// plan (tile_plan.h), from which a block gets its tile with one load.
//
// The first block of each lookup compares every feature's size with the plan's. If one has grown or
// shrunk too far, it makes a new plan for this very request. Only then does it open the gate
// (graph_gate.cuh). The other blocks load their ids meanwhile, and start again if the plan has changed
// under them. So a request that is unlike the last costs a few microseconds more, and none is served
// with a plan that is far off. No plan can change a result.
#pragma once

#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

// FeatureSizes says how much a feature has in this request.
struct FeatureSizes {
  __device__ static FeatureSizes Load(const PooledParams& call, int feature) {
    const BagMap map = call.map();
    const int first = map.FirstBag(feature);
    const int end = map.FirstBag(feature + 1);
    return {end - first, ClampedOffset(call, end) - ClampedOffset(call, first)};
  }

  __device__ bool IsSpacedBy(const FeatureShape& shape) const {
    return IsSpaced(shape.pooling, shape.max_length, bags, ids);
  }

  // Returns the count of ids as IdSpan numbers them.
  __device__ uint32_t NumberedIds(const FeatureShape& shape) const {
    return IsSpacedBy(shape) ? bags * shape.max_length : ids;
  }

  // Returns how many lanes times rows the feature takes, with one octet for each lane.
  __device__ float LaneRows(const FeatureShape& shape) const {
    const float rows = NumberedIds(shape);
    const float results = shape.pooling >= Pooling::kPadded ? rows : bags;
    return fmaf(tuning::kBagCost, results, rows) * OctetCount(shape.dim);
  }

  int32_t bags;
  int32_t ids;  // It is negative if the offsets are bad.
};

// Returns whether the plan suits this thread's features. A thread takes every kThreads-th.
__device__ __forceinline__ bool SuitsFeatures(const PooledParams& call) {
  constexpr int kInFlight = 3;
  bool suits = true;
#pragma unroll 1
  for (int base = threadIdx.x; base < call.feature_count; base += kInFlight * kThreads) {
    FeatureSizes sizes[kInFlight];
    FeatureBounds bounds[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int f = min(base + j * kThreads, call.feature_count - 1);
      bounds[j] = call.plan.bounds[f];
      sizes[j] = FeatureSizes::Load(call, f);
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const uint32_t size = sizes[j].bags + bounds[j].per_id * sizes[j].ids;
      suits &= (size >= bounds[j].least) & (size <= bounds[j].most);
    }
  }
  return suits;
}

// Returns the sum of `value` over the block, and sets `before` to that over the earlier threads. Every
// thread calls it. `sums` is shared memory for one value from each warp.
template <typename T>
__device__ __forceinline__ T SumOverBlock(T value, T* sums, T& before) {
  T through = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T lower = __shfl_up_sync(~0U, through, distance);
    if (threadIdx.x % 32 >= distance) through += lower;
  }
  __syncthreads();
  if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = through;
  __syncthreads();
  T sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp == threadIdx.x / 32) before = sum + through - value;
    sum += sums[warp];
  }
  return sum;
}

// A Tiling says how one feature is cut into tiles.
struct Tiling {
  Assignment first;  // This is its first tile, whose `high` is the size of each.
  uint32_t windows;  // Each slice has this many tiles.
  uint32_t slices;
  uint32_t row_octets;
  uint32_t first_block;
};

// Chooses how to cut a feature into tiles, and sets its bounds. A tile gives each of its lanes about
// `octets` octets to decode, as far as shared memory has room. If `squeeze` is above 1, there are that
// many times fewer tiles, whatever room they then need.
template <bool kGeneral>
__device__ __forceinline__ Tiling ChooseTiling(const PooledParams& call, int f, const FeatureShape& shape,
                                               FeatureSizes feature, float octets, bool is_small, float squeeze) {
  constexpr float kWordsPerId = Tile<kGeneral>::kWordsPerId;
  constexpr float kMaxIds = Tile<kGeneral>::kMaxIds;
  const Tune& tune = call.tiling.tune;
  const uint32_t ids = feature.NumberedIds(shape);
  const bool copies = shape.pooling >= Pooling::kPadded;
  const float mean = copies ? 1 : ids * Inverse(max(feature.bags, 1));
  const uint32_t length = __float2uint_rn(mean);
  const bool is_even = copies || uint64_t{length} * static_cast<uint32_t>(feature.bags) == ids;
  const bool is_long = mean > kSegmentLength / 2 && ids < 1U << 29;

  // A small request gives each run of a long bag its own lanes, with one octet each.
  const int row_octets = OctetCount(shape.dim);
  const int widest = is_small && is_long ? kThreads / kTreeFanOut
                     : mean > tune.wide ? kNarrowSliceOctets : kMaxSliceOctets;
  int slices = DivideSmall(row_octets - 1, widest) + 1;
  const int slice_octets = slices == 1 ? row_octets : (DivideSmall(row_octets - 1, slices) | (kSliceAlignment - 1)) + 1;
  const int per_lane = is_small ? 1 : shape.OctetsPerLane(slice_octets);
  const float groups = DivideSmall(32, LanesOfGroup(slice_octets, per_lane)) * kWarps;
  const float each = octets * Inverse(per_lane * (mean + tuning::kBagCost));  // bags for each group

  Assignment first = {static_cast<uint16_t>(f), 0, static_cast<uint8_t>(slice_octets),
                      static_cast<uint8_t>(shape.has_options * Assignment::kHasOptions | is_small * Assignment::kIsSmall),
                      Path::kRagged, 0, shape.max_length};
  float size;
  if (is_even && length - 1 < kRunLength && (copies || !feature.IsSpacedBy(shape))) {
    // No group should have more bags than another, unless there is too little work to go round.
    const float most = call.shape.has_inverse || shape.counts_padding ? kThreads : floorf(kMaxIds * Inverse(mean) - 0.01F);
    size = each < 0.5F ? ceilf(each * groups) : groups * fmaxf(floorf(each + (octets < tune.max_depth / 2 ? 0.9F : 0.5F)), 1);
    if (size > most) size = most >= groups ? groups * floorf(most * Inverse(groups) + 0.001F) : most;
    if (shape.pooling == Pooling::kPadded && size > shape.max_length) {
      size = DivideSmall(size, shape.max_length) * shape.max_length;
    }
    first.path = shape.pooling == Pooling::kNone ? Path::kUnpooled : copies ? Path::kPadded : Path::kEven;
    first.length = length;
    first.end = copies ? ids : feature.bags;
  } else {
    // A ragged tile needs a thread for each bag, and room for its ids and the sums of its shared runs.
    const float runs = mean * (1.0F / kRunLength);
    const float slots = length <= kRunLength && is_even ? 0 : is_even ? ceilf(runs - 0.01F) : __saturatef((runs - 0.375F) * 0.9F) * runs;
    const float words = fmaf(slots, slice_octets * kOctet, mean * kWordsPerId);
    float bags = kMaxIds * kWordsPerId * (is_even ? 1 : tune.room) * Inverse(words);
    bags = fminf(fminf(bags, each * groups), tune.bags);
    if (is_even) bags = fmaxf(floorf(bags + 0.01F), 1);
    size = fmaxf(rintf(bags * (mean + tuning::kBagCost)), 1);
    first.length = bags;
    first.end = WorkBefore(feature.bags, ids, tuning::kBagCost);
    if (is_long) {
      // A tile has a whole number of segments, so some spare tiles let the feature grow.
      const float room = kMaxIds * kWordsPerId * Inverse(kSegmentLength * kWordsPerId + kTreeFanOut * kOctet * slice_octets);
      size = fmaxf(floorf(fminf(room, each * groups * mean * (1.25F / kSegmentLength))), 1) * kSegmentLength;
      first.flags |= Assignment::kHasLongBags;
      first.length = size * (1.0F / kSegmentLength);
      first.end = WorkBefore(feature.bags, ids * tune.margin, kSegmentLength);
    }
  }
  first.end = max(first.end, 1U);
  first.high = min(__float2uint_rn(size * squeeze), first.end);
  const uint32_t windows = (first.end - 1) / first.high + 1;

  // The size of a feature varies by chance, above all if it is small. So a tile may always grow to a size
  // that costs little beside the rest of a lookup.
  const bool is_spaced = feature.IsSpacedBy(shape);
  const float now = is_spaced ? feature.bags : 1.0F * feature.bags + feature.ids;
  const float harmless = tune.harmless * groups * (is_spaced ? Inverse(shape.max_length + 1.0F) : 1);
  call.plan.bounds[f] = {!is_spaced, 0,
                         __float2uint_rz(fmaxf(fmaf(now, is_even ? 1.5F : 1.5F + 4 * rsqrtf(feature.bags + 16.0F), harmless), harmless * windows))};
  return {first, windows, static_cast<uint32_t>(slices), static_cast<uint32_t>(row_octets)};
}

// This is the shared memory in which the first block makes a plan.
struct PlanScratch {
  Tiling tilings[kThreads];
  uint32_t counts[kWarps];
  float sums[kWarps];
};

// Writes a plan for a request of `all_lane_rows` (see FeatureSizes), as far as there are workers, and returns
// how many it needs. Every thread of the block calls it, and takes every kThreads-th feature.
template <bool kGeneral>
__device__ __forceinline__ uint32_t WritePlan(const PooledParams& call, float all_lane_rows, float squeeze,
                                              int generation, PlanScratch& scratch) {
  const Tune& tune = call.tiling.tune;
  // A small request is spread over one wave of blocks. A large one has tiles of the best size.
  const float in_one_wave = all_lane_rows * call.tiling.per_lane_of_wave;
  const float octets = fminf(fmaxf(in_one_wave, tune.min_depth), tune.max_depth);
  const float wave = tune.max_depth * Inverse(call.tiling.per_lane_of_wave);  // in lane rows
  float lane_rows = 0;
  uint32_t used = 0;
#pragma unroll 1
  for (int first = 0; first < call.feature_count; first += kThreads) {
    const int count = min(call.feature_count - first, kThreads);
    const int f = first + min(threadIdx.x, count - 1);
    const FeatureShape shape = call.shapes[f];
    const FeatureSizes sizes = FeatureSizes::Load(call, f);
    float own_octets = octets;
    if (in_one_wave > tune.from * tune.max_depth) {
      // Blocks that start together finish together, and their successors then all wait for their ids while
      // the memory is idle. Smaller tiles at the start put the blocks out of step. Smaller tiles at the end
      // shorten the time in which the GPU is only partly busy.
      const float own = threadIdx.x < count ? sizes.LaneRows(shape) : 0;
      float before = 0;
      const float sum = SumOverBlock(own, scratch.sums, before);
      const float middle = lane_rows + before + own / 2;
      if (middle < tune.first * wave || middle > all_lane_rows - tune.last * wave) own_octets /= 2;
      lane_rows += sum;
    }
    Tiling tiling = {};
    if (threadIdx.x < count) tiling = ChooseTiling<kGeneral>(call, f, shape, sizes, own_octets, in_one_wave <= tune.small_depth, squeeze);
    tiling.first.generation_again = tiling.first.generation = generation;
    // The limits keep the sums from overflowing.
    tiling.windows = min(tiling.windows, (1U << 24) / max(tiling.slices, 1U));
    const uint32_t blocks = SumOverBlock(tiling.windows * tiling.slices, scratch.counts, tiling.first_block);
    tiling.first_block += used;
    used = min(used + blocks, 1U << 30);
    scratch.tilings[threadIdx.x] = tiling;
    __syncthreads();

    // The threads share the features out, with as many for each as they can spare.
    const int threads_log2 = __clz(count - 1) - __clz(kThreads - 1);
    const Tiling own = scratch.tilings[threadIdx.x >> threads_log2];
    if (used > call.tiling.workers) continue;
#pragma unroll 1
    for (uint32_t window = threadIdx.x & ((1 << threads_log2) - 1); window < own.windows; window += 1 << threads_log2) {
      Assignment tile = own.first;
      tile.low = window * own.first.high;
      tile.high = min(tile.low + own.first.high, tile.end);
#pragma unroll 1
      for (uint32_t slice = 0; slice < own.slices; ++slice) {
        tile.first_octet = slice * own.first.octets;
        tile.octets = max(min(int{own.first.octets}, static_cast<int>(own.row_octets) - tile.first_octet), 0);
        call.plan.assignments[own.first_block + window * own.slices + slice] = tile;
      }
    }
  }
  return used;
}

// Makes a plan for this request, and returns its generation. Every thread of the block calls it.
template <bool kGeneral>
__device__ __forceinline__ int Replan(const PooledParams& call, TilePlanState old, PlanScratch& scratch) {
  float lane_rows = 0;
  bool is_usable = true;
#pragma unroll 1
  for (int f = threadIdx.x; f < call.feature_count; f += kThreads) {
    const FeatureSizes sizes = FeatureSizes::Load(call, f);
    lane_rows += sizes.LaneRows(call.shapes[f]);
    is_usable &= sizes.ids >= 0;
  }
  float unused;
  lane_rows = SumOverBlock(lane_rows, scratch.sums, unused);
  is_usable = __syncthreads_and(is_usable);

  // The host has made sure that there are workers enough for the narrowest slices of all the features.
  const uint32_t workers = call.tiling.workers;
  int generation = old.generation;
  uint32_t used = 0;
#pragma unroll 1
  for (float squeeze = 1;; squeeze *= 1.125F * used * Inverse(workers)) {
    // Each try has its own generation, because a block may read an assignment of one that is abandoned.
    generation = generation % 255 + 1;
    if (is_usable) used = WritePlan<kGeneral>(call, lane_rows, squeeze, generation, scratch);
    __syncthreads();
    if (used <= workers) break;
  }
#pragma unroll 1
  for (uint32_t i = used + threadIdx.x; i < max(workers, old.workers); i += kThreads) {
    Assignment none = {};
    if (i < workers) none.generation_again = none.generation = generation;
    call.plan.assignments[i] = none;
  }
  if (threadIdx.x == 0) *call.plan.state = {workers, generation, kGeneral, is_usable};
  __threadfence();
  __syncthreads();
  return generation;
}

// Makes sure that the plan suits the request, and returns what must be added to the gate to give it the
// plan's generation. Every thread of the first block calls it.
template <bool kGeneral>
__device__ __forceinline__ gate::Word CheckPlan(const PooledParams& call, Tile<kGeneral>& tile) {
  static_assert(sizeof(PlanScratch) <= sizeof(tile.words));
  const TilePlanState old = *call.plan.state;
  const bool suits = SuitsFeatures(call) & old.is_usable & (old.workers == call.tiling.workers) & (old.is_general == kGeneral);
  if (__builtin_expect(__syncthreads_and(suits) && call.tiling.tune.touch != 3, 1)) return 0;
  return (Replan<kGeneral>(call, old, reinterpret_cast<PlanScratch&>(tile.words)) - old.generation) * gate::kGeneration;
}

}  // namespace tbe::cuda
