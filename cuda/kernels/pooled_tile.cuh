// This file decides which ids a block of the pooled kernel sums, and finds their rows. Those ids
// are the block's tile.
//
// The host knows how many ids and bags a request has, but not how long each bag is. So the blocks
// share out the work among themselves. Each id has a place, which measures the work that comes
// before it: 1 for each earlier id, `bag_cost` for each earlier bag, and a gap of one window for
// each earlier feature. The range of places is cut into windows, some of which are half the usual
// size, and each block has one window. Its tile is all the segments (see
// tbe/internal/lookup/summation.h) that begin in that window, and it finds them by searching the
// offsets.
//
// So blocks get about equal work, whether it is many short bags or a part of a long one. The gap
// keeps a tile to one feature, and `bag_cost` keeps it to at most one bag for each thread.
#pragma once

#include "cuda/kernels/checks.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/tuning.h"
#include "quant/dispatch.h"

namespace tbe::cuda {

using tuning::kThreads;
inline constexpr int kWarps = kThreads / 32;

// A Run describes one run of a tile, packed into one word.
struct Run {
  __device__ static Run Of(int start, int length, int bag, int before, int after) {
    return {static_cast<uint32_t>(start | length << 11 | bag << 17 | before << 24) |
            static_cast<uint32_t>(after) << 28};
  }
  __device__ int start() const { return bits & 0x7FF; }  // among the ids of the tile
  __device__ int length() const { return bits >> 11 & 0x3F; }
  __device__ int bag() const { return bits >> 17 & 0x7F; }    // among the bags of the tile
  __device__ int before() const { return bits >> 24 & 0xF; }  // runs before it in its segment
  __device__ int after() const { return bits >> 28; }         // runs after it in its segment

  uint32_t bits;
};
static_assert(kRunLength < 1 << 6 && kThreads <= 1 << 7 && kTreeFanOut <= 1 << 4);

// TileCounts holds several small counts, packed so that one prefix sum adds them all up. A shared
// run is one of a bag that has several, and a lone run is a whole bag. The lone runs are counted in
// four classes by length, and are listed class by class, since a warp takes as long as the longest
// of its runs.
struct TileCounts {
  __device__ static int ShiftOfClass(int length) {
    return length > 20 ? 0 : length > 10 ? 8 : length > 4 ? 16 : 24;
  }

  __device__ bool empty() const { return (totals | lone_runs) == 0; }
  __device__ int ids() const { return totals & 0xFFFF; }
  __device__ int shared_runs() const { return totals >> 16; }
  __device__ int runs() const { return shared_runs() + (lone_runs * 0x01010101 >> 24); }

  // Returns where a lone run of this length is listed. Call it on the counts of the whole tile,
  // with the counts of the bags `before` that run's.
  __device__ int IndexOfLoneRun(TileCounts before, int length) const {
    return shared_runs() +
           ((lone_runs * 0x01010100 + before.lone_runs) >> ShiftOfClass(length) & 0xFF);
  }

  __device__ void operator+=(TileCounts other) {
    totals += other.totals;
    lone_runs += other.lone_runs;
  }

  alignas(8) uint32_t totals;
  uint32_t lone_runs;  // a byte for each class
};

// A BagExtent says where a bag's ids are in the request.
struct BagExtent {
  int32_t begin;
  int32_t length;
};

// A LongSegment names one segment of a bag that has several.
struct LongSegment {
  int32_t bag;     // among the bags of the tile
  int32_t number;  // in its bag
};

// A TileFeature holds what the lanes need to know about the feature of their tile.
struct TileFeature {
  // Turns the sum of a bag of `length` ids into its mean, if the feature asks for that.
  template <int kCount>
  __device__ __forceinline__ void Pool(int length, float (&values)[kCount]) const {
    if (!mean || length == 0) return;
    const float inverse = __frcp_rn(static_cast<float>(length));
#pragma unroll
    for (float& value : values) value *= inverse;
  }

  __device__ void* OutputOf(const PooledParams& call, uint32_t bag) const {
    return out +
           uint64_t{bag * ElementBytes(call.out.type)} * static_cast<uint32_t>(call.out.row_stride);
  }

  RowShape shape;
  uint8_t* out;  // the output of the tile's first bag
  GroupShape group;
  bool mean;
  bool aligned_output;  // Every octet of the output is whole and aligned to 16 bytes.
};

// A Tile is a block's work, laid out in shared memory: its bags, its runs and the addresses of its
// rows.
template <bool kWeighted>
struct Tile {
  static constexpr int kMaxIds = tuning::kMaxWindow + kSegmentLength;
  static_assert(kMaxIds < 1 << 11);

  TileFeature feature;
  // Only a bag's last segment can be shorter than kSegmentLength. So of any two consecutive
  // segments of long bags, at least one has the full length, which limits how many begin in a
  // window.
  LongSegment long_segments[2 * (tuning::kMaxWindow / kSegmentLength + 2)];
  int32_t long_segment_count;
  // This is the count of shared runs, rounded up to whole rounds of the block's groups.
  int32_t end_of_sharing;
  int32_t all_runs;
  int32_t first_bag;
  int32_t first_position;  // of the tile's first id, in the request
  int32_t feature_number;
  BlockFaults faults;
  TileCounts warp_counts[kWarps];
  BagExtent bags[kThreads];
  Run runs[kThreads + kMaxIds / kRunLength];  // The shared runs come first.
  const uint8_t* rows[kMaxIds + kRunLength];  // A batch may read past the end of its run.
  float weights[kWeighted ? kMaxIds : 1];
};

// A Window is the range of places in which this block's segments begin.
struct Window {
  __device__ static Window Of(const PooledParams& call) {
    const PooledShape& tiling = call.tiling;
    const int tile = blockIdx.x - call.check_blocks;
    const int wholes_before = tile - tiling.halves_first;
    const bool whole = static_cast<uint32_t>(wholes_before) < tiling.wholes;
    return {tile + min(max(wholes_before, 0), tiling.wholes),
            tiling.half_window << (whole ? 1 : 0)};
  }

  // Returns the place of a bag that begins at `offset`, measured from the start of the window.
  __device__ int64_t Place(const PooledParams& call, int bag, int offset) const {
    const int halves = 2 * call.shape.map.FeatureOf(bag) - halves_before;
    return offset + int64_t{call.tiling.bag_cost} * bag + int64_t{call.tiling.half_window} * halves;
  }

  int halves_before;
  int size;
};

// Returns the last bag that begins no later than the window. The block's first warp calls it, and
// tries 32 bags in each step. Guessing the bag instead of searching would gain only about 1%.
__device__ inline int FindFirstBag(const PooledParams& call, Window window) {
  uint32_t first = 0;
  uint32_t step = call.shape.bags;
  while (step > 1) {
    step = (step + 31) / 32;
    const int bag = min(first + threadIdx.x * step, call.shape.bags - 1);
    const uint32_t before =
        __ballot_sync(~0U, window.Place(call, bag, ClampedOffset(call, bag)) <= 0);
    first = min(first + __popc(before >> 1) * step, call.shape.bags - 1);
  }
  return first;
}

// A BagPart is the part of one bag that is in the tile.
struct BagPart {
  BagExtent bag = {};
  int skipped = 0;  // ids of the bag that earlier tiles take
  int ids = 0;
  int runs = 0;  // An empty bag has one run.

  __device__ TileCounts counts() const {
    if (bag.length > kRunLength) return {static_cast<uint32_t>(ids | runs << 16), 0};
    return {static_cast<uint32_t>(ids), static_cast<uint32_t>(runs)
                                            << TileCounts::ShiftOfClass(ids)};
  }
};

// Finds the part of `bag` that is in the tile. Each thread calls it for one bag, and it returns
// false if that bag's offsets are bad. Neighbouring threads read the offset between their bags
// alike. So if no thread returns false, the tile's offsets rise, and the tile fits its arrays
// whatever the other offsets hold.
__device__ inline bool FindBagPart(const PooledParams& call, Window window, int bag,
                                   BagPart& part) {
  if (bag >= call.shape.bags) return true;
  const int begin = ClampedOffset(call, bag);
  const int length = ClampedOffset(call, bag + 1) - begin;
  const int64_t place = window.Place(call, bag, begin);
  if (length < 0 || (threadIdx.x == 0) != (place <= 0)) return false;
  if (place >= window.size || place < -int64_t{length}) return true;
  // This returns how many of the bag's ids are in segments that begin before `limit`.
  const auto ids_before = [&](int limit) {
    return min(max((limit - static_cast<int>(place) + kSegmentLength - 1) & -kSegmentLength, 0),
               length);
  };
  part.bag = {begin, length};
  part.skipped = ids_before(0);
  part.ids = ids_before(window.size) - part.skipped;
  part.runs = length == 0 ? 1 : (static_cast<uint32_t>(part.ids) + kRunLength - 1) / kRunLength;
  return true;
}

__device__ inline void ListRuns(const BagPart& part, int first_id, Run* runs) {
#pragma unroll 1
  for (int i = 0; i < part.runs; ++i) {
    const int before = i & (kTreeFanOut - 1);
    runs[i] = Run::Of(first_id + i * kRunLength, min(kRunLength, part.ids - i * kRunLength),
                      threadIdx.x, before, min(kTreeFanOut - 1 - before, part.runs - 1 - i));
  }
}

// Checks each of the tile's `count` ids and turns it into an address. The lanes that sum then need
// to know nothing of index types, remaps or faults.
template <bool kWeighted>
__device__ void FindRows(const PooledParams& call, int count, Tile<kWeighted>& tile) {
  constexpr int kInFlight = tuning::kIdsInFlight;
  const DeviceFeature& feature = call.features[tile.feature_number];
  const uint32_t plain_rows = feature.plain_rows;
  const uint8_t* const data = feature.table.data;
  const uint32_t stride = feature.table.stride;
  const int first = tile.first_position;
#pragma unroll 1
  for (int base = threadIdx.x; base < count; base += kInFlight * kThreads) {
    RawId ids[kInFlight];
    uint32_t weights[kInFlight] = {};
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int i = base + j * kThreads;
      ids[j] = RawId::Load(call, first + i, i < count);
      if constexpr (kWeighted) {
        LoadIf<4>(i < count, reinterpret_cast<const uint8_t*>(call.weights + first + i),
                  &weights[j]);
      }
    }
    uint32_t unusual = 0;
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int i = base + j * kThreads;
      if (i >= count) break;
      tile.rows[i] = data + uint64_t{ids[j].low} * stride;
      if constexpr (kWeighted) tile.weights[i] = __uint_as_float(weights[j]);
      if (!ids[j].IsPlain(plain_rows)) unusual |= 1 << j;
    }
    for (; unusual != 0; unusual &= unusual - 1) {
      const int i = base + (__ffs(unusual) - 1) * kThreads;
      const uint8_t* row = FindUnusualRow(call, tile.feature_number, first + i,
                                          blockIdx.y == 0 ? &tile.faults : nullptr);
      tile.rows[i] = row;
      // This weight makes the row's terms -0, which is the only value whose addition changes no
      // sum.
      if (kWeighted && row == call.zero_row) tile.weights[i] = -0.0F;
    }
  }
}

template <bool kWeighted>
__device__ void LoadFeature(const PooledParams& call, Tile<kWeighted>& tile) {
  const DeviceFeature& feature = call.features[tile.feature_number];
  const int64_t sample = call.shape.map.OutputRow(tile.first_bag, tile.feature_number);
  const int size = ElementBytes(call.out.type);
  const uintptr_t out = reinterpret_cast<uintptr_t>(call.out.data) +
                        (sample * call.out.row_stride + feature.column) * size;
  const bool aligned =
      (out | call.out.row_stride * size) % 16 == 0 && feature.shape.dim % kOctet == 0;
  tile.feature =
      TileFeature{feature.shape, reinterpret_cast<uint8_t*>(out),
                  call.tiling.small_request ? feature.small_request_group : feature.group,
                  feature.mean, aligned};
}

// Prefetches the two features that the tile can have: that of its first bag, and the next one. One
// warp calls it.
__device__ inline void PrefetchFeatures(const PooledParams& call, int first_bag) {
  const int first = call.shape.map.FeatureOf(first_bag);
  const int bytes = min(2, call.feature_count - first) * sizeof(DeviceFeature);
  const auto* part = reinterpret_cast<const uint8_t*>(call.features + first) +
                     min(threadIdx.x % 32 * 32, bytes - 1);
  asm volatile("prefetch.global.L1 [%0];" : : "l"(part));
}

// Fills `tile`. Every thread of the block calls it, and takes one bag. Returns false if the tile is
// empty or its offsets are bad.
template <bool kWeighted>
__device__ bool LoadTile(const PooledParams& call, Tile<kWeighted>& tile) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const Window window = Window::Of(call);
  if (warp == 0) {
    const int first_bag = FindFirstBag(call, window);
    if (lane == 0) {
      tile.first_bag = first_bag;
      tile.long_segment_count = 0;
      tile.faults = {};
    }
  } else if (threadIdx.x == 32) {  // The second warp is idle during that search.
    gate::Pass(call, gate::Look(call));
  }
  __syncthreads();

  const int bag = tile.first_bag + threadIdx.x;
  if (warp == kWarps - 1) PrefetchFeatures(call, tile.first_bag);
  BagPart part;
  const bool sound = FindBagPart(call, window, bag, part);
  const TileCounts own = part.counts();
  TileCounts scan = own;
  if (__any_sync(~0U, part.runs != 0)) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const TileCounts lower = {__shfl_up_sync(~0U, scan.totals, distance),
                                __shfl_up_sync(~0U, scan.lone_runs, distance)};
      if (lane >= distance) scan += lower;
    }
    tile.bags[threadIdx.x] = part.bag;
  }
  TileCounts before = {scan.totals - own.totals, scan.lone_runs - own.lone_runs};
  if (threadIdx.x < 2 && part.runs != 0 && before.empty()) {
    tile.feature_number = call.shape.map.FeatureOf(bag);
    tile.first_position = part.bag.begin + part.skipped;
  }
  if (lane == 31) tile.warp_counts[warp] = scan;
  if (__syncthreads_or(!sound)) return false;

  TileCounts all = {};
#pragma unroll
  for (int i = 0; i < kWarps; ++i) {
    if (i < warp) before += tile.warp_counts[i];
    all += tile.warp_counts[i];
  }
  if (all.empty()) return false;
  FindRows(call, all.ids(), tile);
  ListRuns(part, before.ids(),
           tile.runs + (part.bag.length > kRunLength ? before.shared_runs()
                                                     : all.IndexOfLoneRun(before, part.ids)));
  if (part.bag.length > kSegmentLength) {
#pragma unroll 1
    for (int at = part.skipped; at < part.skipped + part.ids; at += kSegmentLength) {
      tile.long_segments[atomicAdd(&tile.long_segment_count, 1)] = {
          static_cast<int32_t>(threadIdx.x), at / kSegmentLength};
    }
  }
  if (threadIdx.x == kThreads - 1) {
    LoadFeature(call, tile);
    const int groups = kThreads >> tile.feature.group.lanes_log2;
    tile.end_of_sharing = (all.shared_runs() + groups - 1) & -groups;
    tile.all_runs = all.runs();
  }
  __syncthreads();
  return true;
}

}  // namespace tbe::cuda
