// The arithmetic of a bag, in the order that docs/numerics.md gives: rows into a run, runs into a
// segment, and segments up the rest of the tree.
#pragma once

#include "cuda/decode.cuh"
#include "cuda/pooled_tile.cuh"

namespace tbe::cuda {

// One lane of a group, and its two octets. The last lanes of a group may lack one or both. All but
// `first` stays in shared memory, as registers are better spent on rows in flight.
struct Lane {
  __device__ static Lane Of(const TileFeature& feature, int slice) {
    const int index = threadIdx.x & (feature.lanes - 1);
    return {feature, slice * kMaxSliceOctets +
                         (feature.to_second_octet == 1 ? index * kOctetsPerLane : index)};
  }

  __device__ int lanes() const { return feature.lanes; }
  __device__ int index() const { return threadIdx.x & (lanes() - 1); }
  __device__ int slice() const { return static_cast<uint32_t>(first) / kMaxSliceOctets; }
  __device__ int octet(int k) const { return first + k * feature.to_second_octet; }
  __device__ bool has(int k) const { return octet(k) < feature.row_octets; }

  const TileFeature& feature;
  int first;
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

// Sums one run. Its rows pass through two batches of registers, so that one is on its way from
// memory while the other is added.
template <typename Decoder, bool kWeighted>
class RunSummer {
 public:
  __device__ RunSummer(const Lane& lane, const uint8_t* const* rows, const float* weights,
                       int length)
      : rows_(rows),
        weights_(weights),
        first_(Decoder::Offset(Opaque(lane.first))),
        to_second_(OctetBytes(Decoder::kFormat) *
                   (HasAdjacentOctets(Decoder::kFormat) ? 1 : lane.lanes())),
        bytes_left_(lane.feature.shape.row_bytes - first_),
        left_(lane.has(0) ? length : 0),
        has_second_(Opaque(lane.has(1)) != 0) {}

  __device__ __forceinline__ void SumInto(Sum& sum) {
    sum = {};
    if constexpr (tuning::UsesTwoBatches(Decoder::kFormat, Decoder::kWholeOctets)) {
      Batch even, odd;
      Load(0, even);
      if (left_ > kBatch) Load(kBatch, odd);
#pragma unroll 1
      for (; left_ > 0; Advance(2 * kBatch)) {
        Add(0, even, sum);
        if (left_ <= kBatch) break;
        if (left_ > 2 * kBatch) Load(2 * kBatch, even);
        Add(kBatch, odd, sum);
        if (left_ > 3 * kBatch) Load(3 * kBatch, odd);
      }
    } else {
#pragma unroll 1
      for (; left_ > 0; Advance(kBatch)) {
        Batch batch;
        Load(0, batch);
        Add(0, batch, sum);
      }
    }
    if constexpr (Decoder::kInteger) {
#pragma unroll
      for (int i = 0; i < kOctetsPerLane * kOctet; ++i) {
        const float unscale = kTiny ? 0x1p49F / (1 << Octet::TinyShift(i % kOctet)) : 1.0F;
        sum.values[i] = fmaf(sum.values[i], unscale, biases_);
      }
    }
  }

 private:
  using Octet = typename Decoder::Octet;

  // Summing Tiny codes times `scale * 2^100` gives the true sum times a power of two, exactly: an
  // fp16 scale is a multiple of 2^-24 below 2^16, so nothing overflows or becomes subnormal. That
  // does not hold for weights or fp32 scales.
  static constexpr bool kTiny = Decoder::kHeaderBytes == 4 && !kWeighted;

  static constexpr int kBatch = tuning::PooledRowsPerBatch(Decoder::kFormat, Decoder::kWholeOctets);

  struct Batch {
    typename Decoder::Header headers[kBatch];
    Octet octets[kBatch][kOctetsPerLane];
  };

  __device__ void Advance(int rows) {
    rows_ += rows;
    weights_ += rows;
    left_ -= rows;
  }

  __device__ __forceinline__ void Load(int from, Batch& batch) const {
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const uint8_t* row = rows_[from + j];
      const uint8_t* first = row + first_;
      const bool wanted = from + j < left_;
      batch.octets[j][0].Load(first, bytes_left_, wanted);
      batch.octets[j][1].Load(first + to_second_, bytes_left_ - to_second_, wanted && has_second_);
      batch.headers[j].Load(row, wanted);
    }
  }

  __device__ __forceinline__ void Add(int from, const Batch& batch, Sum& sum) {
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      if (j > 0 && from + j >= left_) break;
      const float weight = kWeighted ? weights_[from + j] : 1.0F;
      float factor = weight;
      if constexpr (Decoder::kInteger) {
        const float2 scale_and_bias = batch.headers[j].ScaleAndBias();
        factor = scale_and_bias.x * (kTiny ? 0x1p100F : weight);
        biases_ = fmaf(weight, scale_and_bias.y, biases_);
      }
#pragma unroll
      for (int i = 0; i < kOctetsPerLane * kOctet; ++i) {
        const Octet& octet = batch.octets[j][i / kOctet];
        if constexpr (kTiny) {
          sum.values[i] = fmaf(factor, octet.Tiny(i % kOctet), sum.values[i]);
        } else {
          sum.values[i] = fmaf(factor, octet.Stored(i % kOctet), sum.values[i]);
        }
      }
    }
  }

  const uint8_t* const* rows_;
  const float* weights_;
  uint32_t first_;  // where the lane's first octet is in a row
  uint32_t to_second_;
  int bytes_left_;
  int left_;  // rows
  bool has_second_;
  float biases_ = 0;
};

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

// Cheaper than __threadfence, which is sequentially consistent.
__device__ inline void FenceAcquireRelease() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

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
    return reinterpret_cast<float4*>(row) + (lane.has(q / 2) ? lane.octet(q / 2) : 0) * 2 + q % 2;
  };
  for (int child_size = 1; child_size < segments; child_size *= kTreeFanOut) {
    const int node = segment & -(child_size * kTreeFanOut);
    const int children = min(kTreeFanOut, (segments - node - 1) / child_size + 1);
    if (children == 1) continue;
#pragma unroll
    for (int q = 0; q < Sum::kQuads; ++q) {
      if (lane.has(q / 2)) __stcg(quad_in(segment, q), sum.quad(q));
    }
    FenceAcquireRelease();
    __syncwarp(group);
    int arrived = 0;
    if (lane.index() == 0) {
      // No two nodes have their second child in the same slot. The count wraps to zero by itself.
      const int64_t slot = first_slot + node + child_size;
      arrived =
          atomicInc(&scratch.arrivals[slot * scratch.slices_per_slot + lane.slice()], children - 1);
    }
    if (__shfl_sync(group, arrived, 0, lane.lanes()) != children - 1) return false;
    FenceAcquireRelease();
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
