// The arithmetic of a bag, in the order that docs/numerics.md gives: rows into a run, runs into a
// segment, and segments up the rest of the tree.
#pragma once

#include "cuda/decode.cuh"
#include "cuda/pooled_tile.cuh"

namespace tbe::cuda {

// One lane of a group. Its two octets lie a group's width apart, so that both the loads and the
// stores of neighbours are adjacent. The last lanes may have none. It reads what it needs from
// shared memory each time, as the registers are better spent on rows in flight.
struct Lane {
  __device__ int lanes() const { return 1 << feature.group_lanes_log2; }
  __device__ int index() const { return threadIdx.x & (lanes() - 1); }
  __device__ int octet(int k) const { return slice * kMaxSliceOctets + k * lanes() + index(); }
  __device__ bool has(int k) const { return octet(k) * kOctet < feature.shape.dim; }

  // What a lane without an octet reads instead, to no effect.
  __device__ int octet_or_last(int k) const { return min(octet(k), (feature.shape.dim - 1) >> 3); }

  const DeviceFeature& feature;
  int slice;
};

// A lane's columns of a sum.
struct Sum {
  static constexpr int kQuads = kOctetsPerLane * kOctet / 4;

  __device__ float4 quad(int q) const {
    return {values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]};
  }
  __device__ void Set(int q, float4 quad) { memcpy(&values[4 * q], &quad, sizeof(quad)); }
  __device__ void Add(int q, float4 quad) {
    values[4 * q] += quad.x;
    values[4 * q + 1] += quad.y;
    values[4 * q + 2] += quad.z;
    values[4 * q + 3] += quad.w;
  }

  float values[kOctetsPerLane * kOctet];
};

// `place + row * stride` in one instruction. The compiler would share the product among a row's
// loads, and then spend two additions on each.
__device__ inline const uint8_t* InRow(const uint8_t* place, uint32_t row, uint32_t stride) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(place) : "r"(row), "r"(stride));
  return place;
}

template <typename Decoder, bool kWeighted>
__device__ __forceinline__ void SumRun(const Lane& lane, const uint32_t* rows, const float* weights,
                                       int length, Sum& sum) {
  using Octet = typename Decoder::Octet;
  constexpr int kInFlight = tuning::PooledRowsInFlight(Decoder::kFormat, Decoder::kWholeOctets);
  // Summing Tiny codes times `scale * 2^100` gives the true sum times a power of two, exactly: an
  // fp16 scale is a multiple of 2^-24 below 2^16, so nothing overflows or becomes subnormal. That
  // does not hold for weights or fp32 scales.
  constexpr bool kTiny = Decoder::kHeaderBytes == 4 && !kWeighted;

  const uint8_t* const headers = lane.feature.table.data;
  const uint32_t stride = lane.feature.table.stride;
  const uint8_t* columns[kOctetsPerLane];
  int bytes_left[kOctetsPerLane];
#pragma unroll
  for (int k = 0; k < kOctetsPerLane; ++k) {
    const int offset = Decoder::Offset(Opaque(lane.octet_or_last(k)));
    columns[k] = headers + offset;
    bytes_left[k] = lane.feature.shape.row_bytes - offset;
  }

  sum = {};
  float biases = 0;
#pragma unroll 1
  for (; length > 0; length -= kInFlight, rows += kInFlight, weights += kInFlight) {
    typename Decoder::Header header[kInFlight];
    Octet octets[kInFlight][kOctetsPerLane];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const uint32_t row = rows[j];
      if (j >= length || row == kNoRow) continue;
      header[j].Load(InRow(headers, row, stride));
#pragma unroll
      for (int k = 0; k < kOctetsPerLane; ++k)
        octets[j][k].Load(InRow(columns[k], row, stride), bytes_left[k]);
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (j >= length) break;
      const float weight = kWeighted ? weights[j] : 1.0F;
      float factor = weight;
      if constexpr (Decoder::kInteger) {
        const float2 scale_and_bias = header[j].ScaleAndBias();
        factor = scale_and_bias.x * (kTiny ? 0x1p100F : weight);
        biases = fmaf(weight, scale_and_bias.y, biases);
      }
#pragma unroll
      for (int i = 0; i < kOctetsPerLane * kOctet; ++i) {
        const Octet& octet = octets[j][i / kOctet];
        if constexpr (kTiny) {
          sum.values[i] = fmaf(factor, octet.Tiny(i % kOctet), sum.values[i]);
        } else {
          sum.values[i] = fmaf(factor, octet.Stored(i % kOctet), sum.values[i]);
        }
      }
    }
  }
  if constexpr (Decoder::kInteger) {
#pragma unroll
    for (int i = 0; i < kOctetsPerLane * kOctet; ++i) {
      const float unscale = kTiny ? 0x1p49F / (1 << Octet::TinyShift(i % kOctet)) : 1.0F;
      sum.values[i] = fmaf(sum.values[i], unscale, biases);
    }
  }
}

// Shared memory in which the groups of a block pass their sums to one another.
using Exchange = float4[Sum::kQuads][kThreads];

// Consecutive groups have just summed consecutive runs. The first group of each segment adds those
// after it. A segment that goes on in the next round is handed to group 0, whose own place in
// `exchange` is never needed. Returns whether this group now has a whole segment. Every thread of
// the block calls it; one without work passes a Run of zeros.
__device__ inline bool AddRunsOfSegment(Run run, const Lane& lane, Exchange& exchange, Sum& sum) {
  const bool leads = run.before() == 0 || threadIdx.x < lane.lanes();
  if (run.before() != 0) {
#pragma unroll
    for (int q = 0; q < Sum::kQuads; ++q) {
      if (leads) {
        sum.Add(q, exchange[q][threadIdx.x]);
      } else {
        exchange[q][threadIdx.x] = sum.quad(q);
      }
    }
  }
  __syncthreads();
  const int last = threadIdx.x + run.after() * lane.lanes();
  if (leads) {
#pragma unroll 2
    for (int other = threadIdx.x + lane.lanes(); other <= min(last, kThreads - 1);
         other += lane.lanes()) {
#pragma unroll
      for (int q = 0; q < Sum::kQuads; ++q) sum.Add(q, exchange[q][other]);
    }
    if (last >= kThreads) {
#pragma unroll
      for (int q = 0; q < Sum::kQuads; ++q) exchange[q][lane.index()] = sum.quad(q);
    }
  }
  __syncthreads();
  return leads && last < kThreads;
}

// Climbs the tree from one segment of a long bag. At each node a group leaves its sum in global
// memory, and only the last to arrive goes on, adding the node's children in order. Returns whether
// this group has reached the root, and so has the bag's sum.
__device__ inline bool AddSegmentsOfBag(const LongBagScratch& scratch, BagExtent bag, int segment,
                                        const Lane& lane, Sum& sum) {
  const int segments = (bag.length + kSegmentLength - 1) / kSegmentLength;
  const int64_t first_slot = LongBagScratch::FirstSlot(bag.begin);
  const uint32_t group = ~0U >> (32 - lane.lanes()) << (threadIdx.x % 32 - lane.index());
  // A subtree's sum goes in the slot of its first segment.
  const auto quad_in = [&](int slot, int q) {
    float* row = scratch.sums + (first_slot + slot) * scratch.sums_per_slot;
    return reinterpret_cast<float4*>(row) + lane.octet_or_last(q / 2) * 2 + q % 2;
  };
  for (int child_size = 1; child_size < segments; child_size *= kTreeFanOut) {
    const int node = segment & -(child_size * kTreeFanOut);
    const int children = min(kTreeFanOut, (segments - node - 1) / child_size + 1);
    if (children == 1) continue;
#pragma unroll
    for (int q = 0; q < Sum::kQuads; ++q) {
      if (lane.has(q / 2)) __stcg(quad_in(segment, q), sum.quad(q));
    }
    __threadfence();
    __syncwarp(group);
    int arrived = 0;
    if (lane.index() == 0) {
      // No two nodes have their second child in the same slot. The count wraps to zero by itself.
      const int64_t slot = first_slot + node + child_size;
      arrived =
          atomicInc(&scratch.arrivals[slot * scratch.slices_per_slot + lane.slice], children - 1);
    }
    if (__shfl_sync(group, arrived, 0, lane.lanes()) != children - 1) return false;
    __threadfence();
#pragma unroll
    for (int q = 0; q < Sum::kQuads; ++q) sum.Set(q, __ldcg(quad_in(node, q)));
#pragma unroll 2
    for (int child = 1; child < children; ++child) {
#pragma unroll
      for (int q = 0; q < Sum::kQuads; ++q)
        sum.Add(q, __ldcg(quad_in(node + child * child_size, q)));
    }
    segment = node;
  }
  return true;
}

}  // namespace tbe::cuda
