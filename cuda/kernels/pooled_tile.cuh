// A tile is the share of a pooled lookup that a block takes at one time. It is one slice of some
// consecutive bags of one feature. This file has the shared memory in which a block keeps its tile,
// and the code that writes a finished bag to the output.
#pragma once

#include "cuda/kernels/find_row.cuh"
#include "cuda/kernels/output.cuh"
#include "cuda/kernels/tuning.h"

namespace tbe::cuda {

#ifdef TBE_TRACE
#define TRACE(i, t) if (threadIdx.x == t) { unsigned now; asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now) :: "memory"); call.tiling.tune.trace[blockIdx.x * 16 + i] = now; }
#else
#define TRACE(i, t)
#endif
using tuning::kThreads;
inline constexpr int kWarps = kThreads / 32;

// An IdSpan is the consecutive ids that a tile reads. They are numbered by their position in the
// request, except in a feature whose bags are spaced (see Task::spacing).
struct IdSpan {
  int32_t first;
  int32_t count;
};

// Returns whether a feature's ids are numbered with Task::spacing. Those of padded bags always are, and
// others are if that leaves fewer numbers.
__device__ inline bool IsSpaced(Pooling pooling, int max_length, int bags, int ids) {
  return pooling == Pooling::kPadded || (pooling != Pooling::kNone && int64_t{bags} * max_length < ids);
}

// Returns the work that comes before a bag of a feature, given the feature's ids before it.
__device__ inline uint32_t WorkBefore(uint32_t bag, uint32_t ids, uint32_t bag_cost) {
  return ids + bag_cost * bag;
}

// A Task is as much of a block's tile as fits in shared memory, which is usually all of it.
struct alignas(16) Task {
  // With long bags, a bag counts as much as a segment. No two segments then begin close together, so
  // a tile does not get the end of one bag on top of a full segment of the next.
  __device__ uint32_t bag_cost() const {
    return flags & Assignment::kHasLongBags ? kSegmentLength : tuning::kBagCost;
  }

  int32_t feature;
  int32_t bags_before;   // These are the bags of the earlier features.
  int32_t feature_bags;  // These are the feature's own.
  int32_t begin;         // This is the position of the feature's first id.
  int32_t max_length;

  // If this is not 0, it is the feature's max_length, and id k of its bag b has the number
  // `b * spacing + k`. That leaves out the ids that max_length drops.
  int32_t spacing;
  int32_t first_octet;  // of its slice
  int32_t octets;

  // The task has these bags of the feature, and these ids. An unpooled id counts as a bag.
  int32_t first_bag;
  int32_t bags;
  IdSpan ids;
  int32_t length;  // It has this many ids of each bag. If it is ragged, it expects this many bags.

  // The task goes from `low` up to `limit`, and its tile up to `high`, in the units of Assignment. A ragged
  // task has the segments whose work begins in its range.
  uint32_t low;
  uint32_t limit;
  uint32_t high;

  int32_t flags;  // These are an Assignment's.
  Path path;
  bool spreads;  // See RequestShape::Spreads.
};

// A Cursor says how far a block has come in its tile.
struct alignas(16) Cursor {
  // These two are those of its next Task, except that `limit` is 0 for the first.
  uint32_t low;
  uint32_t limit;

  // A wide tile with long bags is taken in two halves of its slice. `half` is then 1 or 2, and the second
  // begins again at `second_low`.
  uint32_t second_low;
  uint8_t half;
  bool is_ragged;  // The tile is, although it was planned to be even.
  bool is_done;
};

// A TileShape has what the lanes need to read the rows of a tile and to write its results.
struct TileShape {
  RowShape rows;
  // These two are equal. The assembler needs five instructions for two addresses that it can see share
  // a product, and two for those that it cannot.
  RowBase base;
  RowBase base_of_octets;
  uint8_t* out;        // This is the slice's place in the row of the tile's first bag, or of sample 0.
  uint32_t out_stride;  // in elements
  int32_t columns;  // of the slice
  int32_t dim;
  int32_t lanes;          // in a group
  int32_t lanes_inverse;  // A lane's number times this, over 1024, is its group.
  int32_t groups;         // in a warp
  int32_t runs;
  int32_t segments;  // that have shared runs
  Pooling pooling;
  bool has_two_octets;
  bool counts_padding;
  bool is_aligned;  // Every octet of the output is whole, and has its OctetAlignment.
  bool is_plain;    // The output is aligned, and takes each sum as it is in the row of its bag.
};

// A Run describes one run of a ragged tile, packed into one word. It is shared if its bag has others.
struct Run {
  __device__ static Run Of(int start, int length, bool is_shared, int target) {
    return {static_cast<uint32_t>(length | start << 6 | (is_shared ? ~target : target) << 19)};
  }
  __device__ int length() const { return bits & 0x3F; }
  __device__ int start() const { return bits >> 6 & 0x1FFF; }  // among the ids of the tile
  // Returns the run's bag in the tile, or if it is shared, the complement of the slot for its sum.
  __device__ int target() const { return static_cast<int32_t>(bits) >> 19; }

  uint32_t bits;
};
static_assert(kRunLength < 1 << 6);

// A Segment describes one segment of a ragged tile whose runs are shared.
struct Segment {
  static constexpr int32_t kWholeBag = -1;

  int32_t scratch_slot;  // Its sum goes here in LongBagScratch, unless it is a kWholeBag.
  uint16_t length;
  uint8_t bag;         // in the tile
  uint8_t first_slot;  // The sums of its runs are in consecutive slots.
};

// RunCounts is where the threads add up what their bags need, as they plan a ragged tile.
struct RunCounts {
  int32_t last_runs[kRunLength + 1];  // These count the last run of each bag, by its length.
  int32_t earlier_runs;
  int32_t slots;
  int32_t segments;
  int32_t long_bags;
  int2 ids[kWarps];  // The ids of each warp's bags are from x up to y.
};

// A Tile is all the shared memory of a block. With kGeneral, each id has a weight beside its row.
template <bool kGeneral>
struct Tile {
  static constexpr int kWordsPerId = kGeneral ? 2 : 1;
  static constexpr int kWords = TBE_WORDS;
  static constexpr int kSpareWords = 16 * kWordsPerId;  // A batch may read past the last id.
  static constexpr int kMaxIds = (kWords - kSpareWords) / kWordsPerId;
  static constexpr int kMaxSlots = 80;
  static constexpr int kMaxSegments = 44;
  static constexpr uint16_t kUnfinished = 0x8000;
  static_assert(kWords - kSpareWords >= kSegmentLength * kWordsPerId + kTreeFanOut * kNarrowSliceOctets * kOctet);

  __device__ uint32_t& row(int id) { return words[id * kWordsPerId]; }
  __device__ float& weight(int id) { return reinterpret_cast<float&>(words[id * kWordsPerId + 1]); }
  __device__ float* slot(int number) {
    return reinterpret_cast<float*>(words) + kWords - (number + 1) * task.octets * kOctet;
  }

  // The ids' rows fill this from its start, and the slots for the sums of shared runs from its end.
  alignas(16) uint32_t words[kWords];
  Task task;
  TileShape shape;
  RunCounts counts;
  Run runs[kThreads + kMaxSlots];  // The longest come first.
  Segment segments[kMaxSegments];
  int32_t next_run;
  Cursor next;  // The block goes on here after this task.
  BlockFaults faults;

  // These two have a value for each bag, in a feature that spreads or counts padding ids. The first
  // is the sample that the bag is written to, or -1. The second counts the bag's padding ids, plus
  // kUnfinished if the block does not have the bag's result.
  int32_t samples[kThreads];
  alignas(4) uint16_t dropped[kThreads];
};

// Returns the element of the output at which the matrix of a feature with Pooling::kNone begins. Past
// the last feature, it returns the size of the output. A whole warp calls it.
__device__ __noinline__ inline int64_t UnpooledOffset(const PooledParams& call, int feature) {
  const BagMap map = call.map();
  int64_t sum = 0;
  for (int f = threadIdx.x % 32; f < call.feature_count; f += 32) {
    const FeatureShape& shape = call.shapes[f];
    if (shape.pooling != Pooling::kNone) {
      sum += int64_t{map.BagsOf(f)} * ColumnsOf(shape);
    } else if (f < feature) {
      sum += int64_t{max(FeatureStart(call, f + 1) - FeatureStart(call, f), 0)} * shape.dim;
    }
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  return sum;
}

// This is atomicAdd for shared memory. That function would first add up the values of a warp, which
// takes more instructions than it saves here.
__device__ __forceinline__ int AddInShared(int32_t& counter, int value) {
  asm volatile("atom.shared.add.s32 %0, [%1], %0;"
               : "+r"(value) : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(&counter))) : "memory");
  return value;
}

// Returns about 1 / value, in one instruction.
__device__ inline float Inverse(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Divides small numbers, which a float holds exactly. It is several times faster than `/`.
__device__ inline int DivideSmall(int dividend, int divisor) {
  return __float2int_rz((dividend + 0.5F) * Inverse(divisor));
}

// Returns the sum of `value` in this lane and in those before it. A whole warp calls it.
__device__ __forceinline__ uint32_t SumOfLanesUpTo(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    asm volatile("{.reg .pred p; .reg .b32 lower; shfl.sync.up.b32 lower|p, %0, %1, 0, -1;"
                 " @p add.u32 %0, %0, lower;}"
        : "+r"(value) : "r"(distance));
  }
  return value;
}

// Fills in `tile.shape` for `tile.task`. A whole warp calls it. Its last thread calls `meanwhile` once the
// feature has arrived from memory.
template <bool kGeneral, typename Meanwhile>
__device__ __forceinline__ void DescribeTile(const PooledParams& call, Tile<kGeneral>& tile, Meanwhile meanwhile) {
  const Task& task = tile.task;
  TileShape& shape = tile.shape;
  int64_t compact_offset = task.path == Path::kUnpooled ? UnpooledOffset(call, task.feature) : 0;
  if (threadIdx.x % 32 != 31) return;
  if (!call.shape.expands && task.path != Path::kUnpooled) compact_offset = call.compact_offsets()[task.feature];
  const FeatureShape feature = call.shapes[task.feature];
  const RowShape rows = call.features[task.feature].shape;
  const RowBase base = RowBase::Of(call, call.features[task.feature]);
  if (feature.dim != 0) meanwhile();
  const int first_octet = task.first_octet;
  shape.dim = feature.dim;
  shape.pooling = feature.pooling;
  shape.counts_padding = feature.counts_padding;
  shape.columns = min(feature.dim - first_octet * kOctet, task.octets * kOctet);

  const uint32_t stride = call.shape.expands ? call.out.row_stride : ColumnsOf(feature);
  int64_t place = call.shape.expands ? feature.column : compact_offset;
  if (!task.spreads) place += uint64_t{stride} * static_cast<uint32_t>(task.first_bag);
  if (task.path == Path::kPadded) place += (task.ids.first - task.first_bag * task.spacing) * feature.dim;
  // Only the offsets say how long an unpooled output is. If it is too short, the checks report that.
  if (task.path == Path::kUnpooled && place + task.ids.count * feature.dim > call.out.size) shape.runs = 0;
  const int size = call.region.element_bytes;
  uint8_t* out = static_cast<uint8_t*>(call.out.data) + (place + first_octet * kOctet) * size;
  const uint32_t bits = reinterpret_cast<uintptr_t>(out) | stride * size;
  const bool is_aligned = ((bits & (size == 1 ? 7 : 15)) | feature.dim & (kOctet - 1)) == 0;
  shape.out = out;
  shape.out_stride = stride;
  shape.is_aligned = is_aligned;
  shape.is_plain = is_aligned && !task.spreads && feature.pooling == Pooling::kSum;

  // If each run can have one octet for each lane at once, that finishes the runs sooner.
  const bool has_two_octets = feature.OctetsPerLane(task.octets) == 2 && rows.whole_octets &&
                              shape.runs > DivideSmall(32, task.octets) * kWarps;
  const int lanes = LanesOfGroup(task.octets, has_two_octets ? 2 : 1);
  const int lanes_inverse = DivideSmall(1023, lanes) + 1;
  shape.has_two_octets = has_two_octets;
  shape.lanes = lanes;
  shape.lanes_inverse = lanes_inverse;
  shape.groups = lanes_inverse >> 5;
  tile.next_run = shape.groups * kWarps;
  shape.rows = rows;
  shape.base = shape.base_of_octets = base;
}

// Returns the place in the output of a bag of the tile, or null if no sample takes the bag.
template <bool kGeneral>
__device__ __forceinline__ uint8_t* OutputOf(const PooledParams& call, const Tile<kGeneral>& tile,
                                             int bag) {
  const int row = tile.task.spreads ? tile.samples[bag] : bag;
  if (row < 0) return nullptr;
  return tile.shape.out +
         uint64_t{static_cast<uint32_t>(row * call.region.element_bytes)} * tile.shape.out_stride;
}

// Turns the sum or the maximum of `count` rows into the result that a pooling other than kSum gives.
template <int kCount>
__device__ __forceinline__ void FinishPooling(Pooling pooling, int count, float (&values)[kCount]) {
  // This gives the correctly rounded inverse, as __frcp_rn does, without its call for subnormals.
  const float divisor = pooling == Pooling::kMean ? count : 1;
  const float estimate = Inverse(divisor);
  const float factor = fmaf(estimate, -fmaf(divisor, estimate, -1.0F), estimate);
#pragma unroll
  for (float& value : values) value = count == 0 ? 0.0F : value * factor;
}

// Does that for a bag of the tile that has `length` ids, all of which the tile has.
template <bool kGeneral, int kCount>
__device__ __forceinline__ void FinishBag(const Tile<kGeneral>& tile, int bag, int length,
                                          float (&values)[kCount]) {
  const TileShape& shape = tile.shape;
  if (shape.pooling == Pooling::kSum) return;
  FinishPooling(shape.pooling, shape.counts_padding ? length - tile.dropped[bag] : length, values);
}

// Writes a lane's octets of the slice, the first of which is number `first`, to the row at `out`.
template <int kOctets>
__device__ __forceinline__ void StoreOctets(const PooledParams& call, const TileShape& shape,
                                            void* out, int first, int octets, float (&values)[kOctets * kOctet]) {
  if (__builtin_expect(shape.is_aligned, 1)) {
    return StoreAlignedOctets<kOctets, kToSecondOctet>(
        call.out.type, out, first, kOctets == 1 ? 1 : octets - first, values);
  }
  // A call would make its callers spill their rows, and unrolling would take much code. So this loop
  // moves each quad to the front in turn.
#pragma unroll 1
  for (int q = 0; q < 2 * kOctets; ++q) {
    const int column = (first + q / 2 * kToSecondOctet) * kOctet + q % 2 * 4;
    StoreQuad(call.out.type, out, column, {values[0], values[1], values[2], values[3]}, shape.columns - column);
#pragma unroll
    for (int i = 0; i + 4 < kOctets * kOctet; ++i) values[i] = values[i + 4];
  }
}

// Joins the results of two consecutive parts of a bag.
__device__ inline float Join(bool is_max, float left, float right) {
  if (!is_max) return left + right;
  // This instruction is Pooling::kMax: a NaN wins, and +0 is greater than -0.
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
  return left;
}

// Returns the values that change nothing when they are joined.
__device__ inline float4 NothingToJoin(bool is_max) {
  const float value = is_max ? -INFINITY : -0.0F;
  return {value, value, value, value};
}

__device__ inline float4 Join(bool is_max, float4 left, float4 right) {
  return {Join(is_max, left.x, right.x), Join(is_max, left.y, right.y),
          Join(is_max, left.z, right.z), Join(is_max, left.w, right.w)};
}

}  // namespace tbe::cuda
