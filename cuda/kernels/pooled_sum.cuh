// This file has the arithmetic of the pooled kernel. It adds rows into runs, and runs into
// segments, in the order that tbe/internal/lookup/summation.h sets. pooled_tree.cuh adds the
// segments of a long bag.
#pragma once

#include "cuda/kernels/decode.cuh"
#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

inline constexpr int kMaxOctetsPerLane = 2;

// A Lane says which octets of a row one lane of a group owns. The last lanes of a group may have
// none. Lanes with two octets come in pairs, in which one has octets 0 and 2 of four, and the other
// has 1 and 3. So a group's first load touches the whole row, and each store of a pair fills a
// 32-byte sector of memory.
struct Lane {
  static constexpr int kToSecondOctet = 2;

  // Returns the first octet that this thread's lane owns in a slice.
  __device__ static int First(const GroupShape& group, int slice) {
    const int in_row = slice << group.lanes_log2 | threadIdx.x & ((1 << group.lanes_log2) - 1);
    return group.octets_per_lane == 2 ? 2 * in_row - (in_row & 1) : in_row;
  }

  __device__ int slice() const {
    return first >> (feature.group.lanes_log2 + feature.group.octets_per_lane - 1);
  }
  __device__ int octet(int k) const { return first + k * kToSecondOctet; }
  __device__ bool has(int k) const {
    return (k == 0 || feature.group.octets_per_lane == 2) && octet(k) < feature.group.row_octets;
  }

  const TileFeature& feature;
  int first;
};

// A Sum holds one lane's columns of a sum. A quad is four of them, which is the unit of shared
// memory's widest access.
struct Sum {
  static constexpr int kQuads = kMaxOctetsPerLane * kOctet / 4;

  __device__ float4 quad(int q) const {
    return {values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]};
  }
  __device__ void Add(int q, float4 quad) {
    values[4 * q] += quad.x;
    values[4 * q + 1] += quad.y;
    values[4 * q + 2] += quad.z;
    values[4 * q + 3] += quad.w;
  }

  float values[kMaxOctetsPerLane * kOctet];
};

// A RunSummer adds up one lane's columns of the rows of one run. The rows pass through registers in
// batches: all the loads of a batch come first, and then its additions. With two batches, one is on
// its way from memory while the other is added.
template <typename Decoder, int kOctetsPerLane, bool kWeighted>
class RunSummer {
 public:
  // `has_second` says whether the lane has a second octet. `length` is the count of the run's rows,
  // or 0 for a lane that has no octet.
  __device__ RunSummer(const RowShape& shape, int first_octet, bool has_second,
                       const uint8_t* const* rows, const float* weights, int length)
      : shape_(shape),
        loadable_(shape),
        rows_(rows),
        weights_(weights),
        first_(Decoder::Offset(first_octet)),
        left_(length),
        has_second_(has_second) {}

  __device__ __forceinline__ void SumInto(Sum& sum) {
    sum = {};
    if (left_ == 0) return;
    // Only the active lanes vote. A vote of the whole warp would have to come before the return
    // above, but ptxas 13.0 moves it below the return, where it hangs.
    if (kTwoBatches && __any_sync(__activemask(), left_ > kBatch)) {
      Batch even, odd;
      Load(0, even);
      Load(kBatch, odd);
#pragma unroll 1
      for (; left_ > 2 * kBatch; Advance(2 * kBatch)) {
        Add(0, even, sum, kBatch);
        Load(2 * kBatch, even);
        Add(kBatch, odd, sum, kBatch);
        Load(3 * kBatch, odd);
      }
      Add(0, even, sum, left_);
      if (left_ > kBatch) Add(kBatch, odd, sum, left_ - kBatch);
    } else {
#pragma unroll 1
      do {
        Batch batch;
        Load(0, batch);
        Add(0, batch, sum, left_);
        Advance(kBatch);
      } while (!kTwoBatches && left_ > 0);
    }
    if constexpr (Decoder::kInteger) {
#pragma unroll
      for (int i = 0; i < kOctetsPerLane * kOctet; ++i) {
        const float unit = kSubnormal ? 0x1p49F / (1 << Octet::SubnormalShift(i % kOctet)) : 1.0F;
        sum.values[i] = fmaf(sum.values[i], unit, biases_);
      }
    }
  }

 private:
  using Octet = typename Decoder::Octet;

  // Octet::Subnormal saves an instruction for each element. Summing its results times `scale *
  // 2^100` gives exactly the true sum times a power of two. That is because an fp16 scale is a
  // multiple of 2^-24 below 2^16, so no product overflows or is subnormal. It does not hold with
  // weights or with fp32 scales.
  static constexpr bool kSubnormal = Decoder::kScale == ScaleType::kFp16 && !kWeighted;

  static constexpr bool kTwoBatches =
      tuning::UsesTwoBatches(Decoder::kFormat, Decoder::kWholeOctets);
  static constexpr int kRegisters = !Decoder::kWholeOctets ? tuning::kUnalignedRowRegisters
                                    : kOctetsPerLane == 2  ? tuning::kRowRegistersOfTwoOctets
                                                           : tuning::kRowRegistersOfOneOctet;
  static constexpr int kBatch =
      kRegisters / Decoder::Registers(kOctetsPerLane) / (kTwoBatches ? 2 : 1);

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
      const bool wanted = (from + j < left_) & loadable_(row);
      batch.octets[j][0].Load(first, wanted);
      if constexpr (kOctetsPerLane == 2) {
        batch.octets[j][1].Load(first + Lane::kToSecondOctet * OctetBytes(Decoder::kFormat),
                                wanted && has_second_);
      }
      batch.headers[j].Load(row, wanted);
    }
  }

  __device__ __forceinline__ void Add(int from, Batch& batch, Sum& sum, int count) {
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      if (j > 0 && j >= count) break;
      static_assert(Decoder::kWholeOctets || kOctetsPerLane == 1);
      const uint8_t* row = rows_[from + j];
      batch.headers[j].Finish(row, loadable_(row), shape_);
      batch.octets[j][0].Finish(row + first_, loadable_(row), shape_);
      const float weight = kWeighted ? weights_[from + j] : 1.0F;
      float factor = weight;
      if constexpr (Decoder::kInteger) {
        const float2 scale_and_bias = batch.headers[j].ScaleAndBias();
        factor = scale_and_bias.x * (kSubnormal ? 0x1p100F : weight);
        biases_ = fmaf(weight, scale_and_bias.y, biases_);
      }
#pragma unroll
      for (int i = 0; i < kOctetsPerLane * kOctet; ++i) {
        const Octet& octet = batch.octets[j][i / kOctet];
        const float stored = kSubnormal ? octet.Subnormal(i % kOctet) : octet.Stored(i % kOctet);
        sum.values[i] = fmaf(factor, stored, sum.values[i]);
      }
    }
  }

  const RowShape& shape_;
  typename Decoder::Loadable loadable_;
  const uint8_t* const* rows_;
  const float* weights_;
  uint32_t first_;  // the byte at which the lane's first octet begins in a row
  int left_;        // rows that are still to be added
  bool has_second_;
  float biases_ = 0;
};

// An Exchange is the shared memory through which the groups of a block pass their sums to one
// another.
using Exchange = float4[Sum::kQuads][kThreads];

// Adds up the runs of each segment, after consecutive groups have summed consecutive runs. The
// first group of a segment adds the sums of those after it. A segment that goes on in the next
// round is handed to group 0, whose own place in `exchange` is otherwise unused. Returns whether
// this group now has the sum of a whole segment. Every thread of the block must call it, and one
// without work passes a Run of zeros.
template <int kQuads>
__device__ __forceinline__ bool AddRunsOfSegment(Run run, int lanes, Exchange& exchange, Sum& sum) {
  const bool leads = run.before() == 0 || threadIdx.x < lanes;
  if (run.before() != 0) {
#pragma unroll
    for (int q = 0; q < kQuads; ++q) {
      if (leads) {
        sum.Add(q, exchange[q][threadIdx.x]);
      } else {
        exchange[q][threadIdx.x] = sum.quad(q);
      }
    }
  }
  __syncthreads();
  const int last = threadIdx.x + run.after() * lanes;
  if (leads) {
#pragma unroll 1
    for (int other = threadIdx.x + lanes; other <= min(last, kThreads - 1); other += lanes) {
#pragma unroll
      for (int q = 0; q < kQuads; ++q) sum.Add(q, exchange[q][other]);
    }
    if (last >= kThreads) {
#pragma unroll
      for (int q = 0; q < kQuads; ++q) exchange[q][threadIdx.x & (lanes - 1)] = sum.quad(q);
    }
  }
  __syncthreads();
  return leads && last < kThreads;
}

}  // namespace tbe::cuda
