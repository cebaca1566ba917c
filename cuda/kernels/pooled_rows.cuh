// This file has the two loops of the pooled kernel that read rows. One adds up runs, in the order
// that tbe/internal/lookup/summation.h sets, and the other copies rows one by one. In both, the
// rows pass through registers in batches: all the loads of a batch come first, and then its
// arithmetic.
#pragma once

#include <algorithm>

#include "cuda/kernels/decode.cuh"
#include "cuda/kernels/pooled_output.cuh"

namespace tbe::cuda {

// Returns a RowBase that leads to the byte `first` of each row.
__device__ __forceinline__ RowBase BaseOfOctet(const TileShape& shape, uint32_t first) {
  const uint8_t* data = shape.base_of_octets.data + first;
  asm volatile("" : "+l"(data));
  return {data, shape.base_of_octets.stride};
}

// A LaneRow holds one lane's octets of one row, and the row's header.
template <typename Decoder, int kOctets>
struct LaneRow {
  static_assert(Decoder::kWholeOctets || kOctets == 1);

  // `own_base` leads to the lane's first octet in a row. Without a row it holds zeros,
  // except that the codes of an integer row do not matter, since their scale is 0.
  __device__ __forceinline__ void Load(const TileShape& shape, RowBase base, RowBase own_base,
                                       uint32_t number, bool is_in_run) {
    const uint8_t* row = base[number];
    const uint8_t* own = own_base[number];
    const bool wanted =
        is_in_run & (number != kNoRow) & typename Decoder::Loadable(shape.rows())(row);
    header.Clear();
#pragma unroll
    for (int k = 0; k < kOctets; ++k) {
      if constexpr (!Decoder::kInteger) octets[k].Clear();
      octets[k].Load(own + k * kToSecondOctet * OctetBytes(Decoder::kFormat), wanted);
    }
    header.Load(row, wanted);
  }

  __device__ __forceinline__ void Finish(const TileShape& shape, uint32_t number, uint32_t first) {
    if constexpr (!Decoder::kWholeOctets) {
      const uint8_t* row = shape.base[number];
      const bool loaded = number == kNoRow || typename Decoder::Loadable(shape.rows())(row);
      header.Finish(row, loaded, shape.rows());
      octets[0].Finish(row + first, loaded, shape.rows());
    }
  }

  typename Decoder::Header header;
  typename Decoder::Octet octets[kOctets];
};

enum class Reduction : uint8_t { kSum, kWeightedSum, kMax };

// A RunTotal is one lane's columns of the sum or the maximum of a run.
template <typename Decoder, int kOctets, Reduction kReduction>
class RunTotal {
 public:
  __device__ __forceinline__ void Clear() {
    biases_ = 0;
#pragma unroll
    for (float& value : values) value = kReduction == Reduction::kMax ? -INFINITY : 0.0F;
  }

  __device__ __forceinline__ void Add(const LaneRow<Decoder, kOctets>& row, float weight) {
    const float2 scale_and_bias = row.header.ScaleAndBias();
    float factor = weight;
    if constexpr (Decoder::kInteger && kReduction != Reduction::kMax) {
      factor = scale_and_bias.x * (kSubnormal ? 0x1p100F : weight);
      biases_ = fmaf(weight, scale_and_bias.y, biases_);
    }
#pragma unroll
    for (int i = 0; i < kOctets * kOctet; ++i) {
      const auto& octet = row.octets[i / kOctet];
      if constexpr (kReduction == Reduction::kMax) {
        if (weight != 0) values[i] = Join(true, values[i], octet.Value(i, scale_and_bias));
      } else {
        const float stored = kSubnormal ? octet.Subnormal(i % kOctet) : octet.Stored(i % kOctet);
        values[i] = fmaf(factor, stored, values[i]);
      }
    }
  }

  // Makes `values` the run's result.
  __device__ __forceinline__ void Finish() {
    if constexpr (Decoder::kInteger && kReduction != Reduction::kMax) {
#pragma unroll
      for (int i = 0; i < kOctets * kOctet; ++i) {
        const int shift = Decoder::Octet::SubnormalShift(i % kOctet);
        values[i] = fmaf(values[i], kSubnormal ? 0x1p49F / (1 << shift) : 1.0F, biases_);
      }
    }
  }

  float values[kOctets * kOctet];

 private:
  // Octet::Subnormal saves an instruction for each element. Summing its results times `scale *
  // 2^100` gives exactly the true sum times a power of two. That is because an fp16 scale is a
  // multiple of 2^-24 below 2^16, so no product overflows or is subnormal. It does not hold with
  // weights or with fp32 scales.
  static constexpr bool kSubnormal =
      Decoder::kScale == ScaleType::kFp16 && kReduction == Reduction::kSum;

  float biases_;
};

// Reduces all the runs of a task. A group of lanes takes one run at a time, and a lane keeps its
// columns of the result in registers. The groups take the first runs in their order, the next ones
// in reverse order, and so on. That evens out their work if the runs are sorted by length. In an
// even task each bag is one run, so there is no list of runs.
//
// Every value that lives through the inner loop counts. If the assembler runs short of registers
// there, it decodes one element after another instead of overlapping them.
template <typename Decoder, int kOctets, Reduction kReduction, bool kGeneral>
__device__ __forceinline__ void ReduceRuns(const PooledParams& call, Tile<kGeneral>& tile) {
  constexpr int kRegisters = !Decoder::kWholeOctets ? tuning::kUnalignedRowRegisters
                             : kOctets == 2         ? tuning::kRowRegistersOfTwoOctets
                                                    : tuning::kRowRegistersOfOneOctet;
  constexpr int kBatch =
      std::min(kRegisters / Decoder::Registers(kOctets), tuning::kMaxRowsInFlight);
  // A row past the end of a run reads as zeros. Where adding those changes nothing, several rows
  // share one test for the end, which lets their arithmetic overlap.
  constexpr int kRowsPerTest = Decoder::kWholeOctets && kReduction == Reduction::kSum
                                   ? std::min(tuning::RowsPerTest(kOctets), kBatch)
                                   : 1;
  constexpr int kWordsPerId = Tile<kGeneral>::kWordsPerId;
  const TileShape& shape = tile.shape;
  const uint32_t thread = Thread();
  const int group = thread % 32 * shape.lanes_inverse >> 10;
  if (group >= shape.groups) return;
  const int first = FirstOctetOfLane(thread % 32 - group * shape.lanes, tile.task.octets, kOctets);
  const uint32_t first_byte = Decoder::Offset(tile.task.first_octet + first);
  const RowBase base = shape.base;
  const RowBase own_base = BaseOfOctet(shape, first_byte);
  int number = thread / 32 * shape.groups + group;
#pragma unroll 1
  for (int step = 2 * number + 1; number < shape.runs;
       step = 2 * kWarps * shape.groups - step, number += step) {
    const int length = tile.task.length;
    const Run run = tile.task.path == Path::kEven ? Run::Of(number * length, length, false, number)
                                                  : tile.runs[number];
    RunTotal<Decoder, kOctets, kReduction> total;
    total.Clear();
    LaneRow<Decoder, kOctets> batch[kBatch];
    int address = __cvta_generic_to_shared(&tile.row(run.start()));
    int left = run.length();
    // The test before the first row is needed only for an empty bag. But without it, the assembler
    // would add that row before it loads the second, and so wait for memory twice.
#pragma unroll 1
    do {
      const auto* ids = static_cast<const uint32_t*>(__cvta_shared_to_generic(address));
#pragma unroll
      for (int j = 0; j < kBatch; ++j)
        batch[j].Load(shape, base, own_base, ids[j * kWordsPerId], j < left);
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        if (j % kRowsPerTest == 0 && j + kRowsPerTest <= kBatch && j >= left) break;
        batch[j].Finish(shape, ids[j * kWordsPerId], first_byte);
        total.Add(batch[j],
                  kReduction == Reduction::kSum ? 1.0F : __uint_as_float(ids[j * kWordsPerId + 1]));
      }
      address = Opaque(address + kBatch * kWordsPerId * sizeof(uint32_t));
      left -= kBatch;
    } while (left > 0);
    total.Finish();
    StoreRun<kOctets>(call, tile, run.target(), run.length(), Opaque(first), total.values);
  }
}

// Writes each row of the task to the output by itself. A thread takes one octet of every so-manieth
// row, and neighbouring threads take neighbouring octets.
template <typename Decoder, bool kGeneral>
__device__ __forceinline__ void CopyRows(const PooledParams& call, Tile<kGeneral>& tile) {
  constexpr int kBatch = std::clamp(tuning::kCopiedRowRegisters / Decoder::Registers(1), 1,
                                    tuning::kMaxCopiedRowsInFlight);
  const TileShape& shape = tile.shape;
  const Task& task = tile.task;
  const int count = shape.runs * task.length;
  const int step = DivideSmall(kThreads, tile.task.octets);
  const int thread = Thread();
  const int first_row = DivideSmall(thread, tile.task.octets);
  const int octet = thread - first_row * tile.task.octets;
  const uint32_t first_byte = Decoder::Offset(tile.task.first_octet + octet);
  // A bag of one id must have the bits of a sum, which begins with +0. Adding -0 changes nothing.
  const bool adds = AddsRows(shape.pooling);
  const RowBase base_of_rows = shape.base;
  const RowBase own_base = BaseOfOctet(shape, first_byte);
  const bool is_plain = shape.is_plain;
  const float start = adds ? 0.0F : -0.0F;
  int base = first_row < step ? first_row : count;
#pragma unroll 1
  do {  // ReduceRuns says why this loop tests at its end.
    LaneRow<Decoder, 1> batch[kBatch];
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int id = base + j * step;
      batch[j].Load(shape, base_of_rows, own_base, tile.row(min(id, count)), id < count);
    }
#pragma unroll
    for (int j = 0; j < kBatch; ++j) {
      const int id = Opaque(base + j * step);
      if (id >= count) break;
      batch[j].Finish(shape, tile.row(id), first_byte);
      const float weight = kGeneral && adds ? tile.weight(id) : 1.0F;
      const float2 header = batch[j].header.ScaleAndBias();
      float values[kOctet];
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        const float stored = batch[j].octets[0].Stored(i);
        if constexpr (!Decoder::kInteger) {
          values[i] = fmaf(weight, stored, start);
        } else if constexpr (!kGeneral && Decoder::kScale == ScaleType::kFp16) {
          values[i] = fmaf(header.x, stored, header.y + start);  // The product is exact.
        } else {
          values[i] = fmaf(weight * header.x, stored, adds ? start : header.y) +
                      (adds ? fmaf(weight, header.y, start) : start);
        }
      }
      if (__builtin_expect(is_plain, 1)) {
        StorePlain<1>(call, tile, id, octet, values);
        continue;
      }
      const int bag = task.length == 1 ? id : DivideSmall(id, task.length);
      uint8_t* out = OutputOf(call, tile, bag);
      if (out == nullptr) continue;
      out += (id - bag * task.length) * shape.dim * call.region.element_bytes;
      StoreOctets<1>(call, shape, out, octet, values);
    }
    base += kBatch * step;
  } while (base < count);
}

// Reads the rows of a task with the loop that suits it. Every thread of the block calls it.
template <bool kGeneral>
__device__ __forceinline__ void ReadRows(const PooledParams& call, Tile<kGeneral>& tile) {
  constexpr Reduction kAdding = kGeneral ? Reduction::kWeightedSum : Reduction::kSum;
  const Task& task = tile.task;
  WithDecoder(tile.shape.rows(), [&](auto decoder) {
    using Decoder = decltype(decoder);
    if (task.path > Path::kRagged || (task.path == Path::kEven && task.length == 1))
      return CopyRows<Decoder>(call, tile);
    if constexpr (kGeneral) {
      if (tile.shape.pooling == Pooling::kMax)
        return ReduceRuns<Decoder, 1, Reduction::kMax>(call, tile);
    }
    if constexpr (tuning::MayTakeTwoOctets(Decoder::kFormat, Decoder::kWholeOctets)) {
      if (tile.shape.has_two_octets) return ReduceRuns<Decoder, 2, kAdding>(call, tile);
    }
    ReduceRuns<Decoder, 1, kAdding>(call, tile);
  });
}

}  // namespace tbe::cuda
