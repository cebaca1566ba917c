// This file has the GPU's kernels that write one output row for each id. They serve Sequence,
// GatherPacked and Dequantize.
//
// With random ids these kernels saturate the memory. So more loads in flight, other sizes of block
// and streaming stores do not make them faster.
#include <algorithm>
#include <type_traits>

#include "cuda/kernels/checks.cuh"
#include "cuda/kernels/decode.cuh"
#include "cuda/kernels/find_row.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/output.cuh"
#include "cuda/kernels/tuning.h"

namespace tbe::cuda {
namespace {

// A Direct output has whole and aligned octets, so that each lane can write its item with one
// store, and a warp's stores fill whole sectors of memory. An item is therefore an octet, or half
// of one if that would be too wide.
template <FloatType kType>
struct Direct {
  static constexpr int kItemsPerOctet = SizeOf(kType) == 4 ? 2 : 1;
  static constexpr bool kTakesWholeWarps = false;

  __device__ static FloatType Type(FloatType /*type*/) { return kType; }

  __device__ static void Store(FloatType /*type*/, void* out, int item, int /*place*/,
                               int /*count*/, const float* values) {
    if constexpr (kItemsPerOctet == 1) {
      StoreAlignedOctets<1, 1>(kType, out, item, values);
    } else {
      const float4 low = {values[0], values[1], values[2], values[3]};
      const float4 high = {values[4], values[5], values[6], values[7]};
      __stcg(static_cast<float4*>(out) + item, item % 2 == 0 ? low : high);
    }
  }
};

// Any other output is Staged, which means that the octets of a warp pass through shared memory.
struct Staged {
  static constexpr int kItemsPerOctet = 1;
  static constexpr bool kTakesWholeWarps = true;

  __device__ static FloatType Type(FloatType type) { return type; }

  __device__ static void Store(FloatType type, void* out, int /*item*/, int place, int count,
                               const float* values) {
    __shared__ WarpBuffer buffers[kThreads / 32];
    StoreOctetsOfWarp(type, out, place, values, count, buffers[threadIdx.x / 32]);
  }
};

// These say where a lane reads the header and the octet of an item.
struct Addresses {
  const uint8_t* row;
  const uint8_t* octet;
};

// Decodes `count` rows of one shape to `out`. The block's threads take the items of the output in
// turn.
template <typename Decoder, typename Output>
__device__ __forceinline__ void ExpandRows(const RowShape& shape, const uint8_t* const* rows,
                                           int count, FloatType type, void* out) {
  constexpr int kInFlight =
      std::min(tuning::kSequenceRowRegisters / Decoder::Registers(1),
               tuning::kMaxOctetsInFlight / (Output::kTakesWholeWarps ? 2 : 1));
  constexpr uint32_t kItemsPerOctet = Output::kItemsPerOctet;
  const int row_octets = OctetCount(shape.dim);
  const int items = count * row_octets * kItemsPerOctet;
  const typename Decoder::Loadable loadable(shape);
  const int end = Output::kTakesWholeWarps ? (items + 31) & -32 : items;
#pragma unroll 1
  for (int base = Opaque(threadIdx.x); base < end; base += kInFlight * kThreads) {
    typename Decoder::Header headers[kInFlight];
    typename Decoder::Octet octets[kInFlight];
    // This returns the addresses of the row and of the octet of an item, or of the last item.
    const auto find = [&](int item) {
      const int number = min(item, items - 1) / kItemsPerOctet;
      const int i = shape.by_octets.Divide(number);
      return Addresses{rows[i],
                       rows[i] + static_cast<uint32_t>(Decoder::Offset(number - i * row_octets))};
    };
    bool is_near_ends = false;
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const auto [row, octet] = find(base + j * kThreads);
      const bool wanted = (base + j * kThreads < items) & loadable(row);
      is_near_ends |= !loadable(row);
      octets[j].Load(octet, wanted);
      headers[j].Load(row, wanted);
    }
    if (__builtin_expect(is_near_ends, 0)) {
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const auto [row, octet] = find(base + j * kThreads);
        if (loadable(row)) continue;
        octets[j].LoadNearEnds(octet, shape);
        headers[j].LoadNearEnds(row, shape);
      }
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int item = Opaque(base + j * kThreads);
      if (j > 0 && item >= end) break;
      const int number = min(item, items - 1) / kItemsPerOctet;
      const int i = shape.by_octets.Divide(number);
      const int octet = number - i * row_octets;
      headers[j].Finish(rows[i]);
      octets[j].Finish(rows[i] + Decoder::Offset(octet));
      const float2 scale_and_bias = headers[j].ScaleAndBias();
      float values[kOctet];
#pragma unroll
      for (int e = 0; e < kOctet; ++e) values[e] = octets[j].Value(e, scale_and_bias);
      const int column = octet * kOctet;
      const bool has_item = item < items;
      Output::Store(type, out, item, has_item ? i * shape.dim + column : count * shape.dim,
                    has_item ? min(shape.dim - column, kOctet) : 0, values);
    }
  }
}

// Expand and KeepPacked are the two Writers of the sequence kernel. A Writer has RowSize, which is
// the size of a row in its output, and Write, which writes rows from `place` on. Expand decodes the
// rows to floats, and counts in elements.
template <typename Output>
struct Expand {
  __device__ static int RowSize(const RowShape& shape) { return shape.dim; }

  __device__ static void Write(const RowShape& shape, const uint8_t* const* rows, int count,
                               FloatType type, void* out, int64_t place) {
    void* first = static_cast<uint8_t*>(out) + place * ElementBytes(Output::Type(type));
    WithDecoder(shape, [&](auto decoder) {
      ExpandRows<decltype(decoder), Output>(shape, rows, count, type, first);
    });
  }
};

// KeepPacked copies the rows as they are, and counts in bytes.
struct KeepPacked {
  __device__ static int RowSize(const RowShape& shape) { return shape.row_bytes; }

  __device__ static void Write(const RowShape& shape, const uint8_t* const* rows, int count,
                               FloatType /*type*/, void* out, int64_t place) {
    uint8_t* to = static_cast<uint8_t*>(out) + place;
    const int bytes = RowSize(shape);
    if (shape.whole_octets && (reinterpret_cast<uintptr_t>(to) | bytes) % 4 == 0) {
      Copy(rows, count, bytes / 4, reinterpret_cast<uint32_t*>(to));
    } else {
      Copy(rows, count, bytes, to);
    }
  }

  template <typename Unit>
  __device__ static void Copy(const uint8_t* const* rows, int count, uint32_t row_units, Unit* to) {
#pragma unroll 4
    for (uint32_t item = threadIdx.x; item < count * row_units; item += kThreads) {
      const auto* row = reinterpret_cast<const Unit*>(rows[item / row_units]);
      __stcg(to + item, __ldg(row + item % row_units));
    }
  }
};

// Returns the last feature that begins no later than `position`, which is from `low` to `high`. A
// whole warp calls it, with the same `low` and `high`. Even with bad offsets, a later position
// never gets an earlier feature.
__device__ int FindFeature(const LookupParams& call, int position, int low, int high) {
  // Each step of this search waits for memory, so it tries 32 features at once. Usually both ends
  // have the same feature.
  const int last = call.feature_count - 1;
  const int lane = threadIdx.x % 32;
  int first = 0;
  int end = 0;
  int step = call.feature_count;
#pragma unroll 1
  do {
    step = (step + 31) / 32;
    const int start_of_first = FeatureStart(call, min(first + lane * step, last));
    const int start_of_end = FeatureStart(call, min(end + lane * step, last));
    first = min(first + __popc(__ballot_sync(~0U, start_of_first <= low) >> 1) * step, last);
    end = min(end + __popc(__ballot_sync(~0U, start_of_end <= high) >> 1) * step, last);
  } while (step > 1);
#pragma unroll 1
  for (++end; end - first > 1;) {
    const int middle = (first + end) / 2;
    (FeatureStart(call, middle) <= position ? first : end) = middle;
  }
  return first;
}

// Returns how much of the output the ids before `position` take. Every thread of the block must
// call it, and only once.
template <typename Writer>
__device__ int64_t OutputBefore(const SequenceParams& call, int position) {
  if (call.row_size != 0) return int64_t{position} * call.row_size;
  __shared__ int64_t warp_sums[kThreads / 32];
  int64_t sum = 0;
  for (int f = threadIdx.x; f < call.feature_count; f += kThreads) {
    const int end = min(FeatureStart(call, f + 1), position);
    const int count = max(end - FeatureStart(call, f), 0);
    sum += int64_t{count} * Writer::RowSize(call.features[f].shape);
  }
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
  for (int64_t warp_sum : warp_sums) sum += warp_sum;
  return sum;
}

// BlockRows holds the rows of one block in shared memory, one for each thread. A span is some
// consecutive rows that are read with one shape (see DeviceFeature::span).
struct BlockRows {
  const uint8_t* addresses[kThreads];
  int32_t spans[kThreads];
  RowShape shapes[kThreads];
  BlockFaults faults;

  // Returns the end of the span that row `begin` is in, among the first `count` rows.
  __device__ int SpanEnd(int begin, int count) const {
    if (spans[count - 1] == spans[begin]) return count;
    int end = begin + 1;
    while (spans[end] == spans[begin]) ++end;
    return end;
  }
};

__device__ int IdCount(const LookupParams& call) {
  return call.shape.ids_are_capacity ? ClampedOffset(call, call.shape.bags) : call.shape.ids;
}

// Checks that packed rows have the formats which the caller expects. A whole block calls it, once
// one of its threads has passed the gate.
__device__ void CheckFormats(const LookupParams& call, BlockFaults& faults) {
  __syncthreads();
  for (int f = threadIdx.x; f < call.feature_count; f += kThreads) {
    if (call.features[f].has_other_format) {
      RecordFault(call.control, FaultKey::Of(FaultKind::kFormat, f), 0, faults);
    }
  }
}

// Checks this block's share of the offsets. The first block also checks that the output is large
// enough.
template <typename Writer>
__device__ void CheckRequest(const SequenceParams& call, BlockFaults& faults) {
  BeginCheckBlock(call, faults);
  const int warp = (blockIdx.x * kThreads + threadIdx.x) / 32;
  CountRequest(call, warp);
  CheckOffsets(call, warp, faults);
  if (blockIdx.x == 0) {
    if constexpr (std::is_same_v<Writer, KeepPacked>) CheckFormats(call, faults);
    const int64_t needed = OutputBefore<Writer>(call, IdCount(call));
    if (needed > call.room && threadIdx.x == 0) {
      RecordFault(call.control, FaultKey::Of(FaultKind::kShortOutput, needed), 0, faults);
    }
  }
}

// Returns the address of the row of an id that is not plain, which is the zero row if it has none.
__device__ __noinline__ const uint8_t* FindUnusualAddress(const LookupParams& call, int f,
                                                          int position, BlockFaults& faults) {
  const IdRule& rule = call.features[f].rule;
  if (rule.truncates() && FindPlace(call, f, rule, position) < 0) return call.zero_row;
  const uint32_t row = FindUnusualRow(call, f, position, rule.Apply(call.indices[position]),
                                      /*lacks_weight=*/false, &faults);
  return row == kNoRow ? call.zero_row : RowBase::Of(call, call.features[f])[row];
}

// Finds the rows of the block's ids, which begin at position `first`, and returns how many there
// are. It ends with a barrier.
//
// To hide the wait at the gate, the threads first work out the addresses of plain ids from features
// that a writer may be changing. They follow no pointer until they have passed the gate, and they
// start again if a writer has run.
__device__ int FindRows(const SequenceParams& call, int first, BlockRows& rows) {
  const gate::Word gate_word = threadIdx.x == 0 ? gate::Look(call) : 0;
  const int position = min(first + static_cast<int>(threadIdx.x), call.shape.ids - 1);
  const RawId id = RawId::Load(call, position);
  const int count = min(call.rows_per_block, IdCount(call) - first);
  const bool has_row = static_cast<int>(threadIdx.x) < count;
  const bool warp_has_rows = static_cast<int>(threadIdx.x / 32 * 32) < call.rows_per_block;
  const int f = warp_has_rows
                    ? FindFeature(call, position, first,
                                  first + min(call.rows_per_block, call.shape.ids - first) - 1)
                    : 0;
  const auto find_if_plain = [&] {
    const DeviceFeature& feature = call.features[f];
    rows.spans[threadIdx.x] = feature.span;
    if (threadIdx.x == 0 || feature.span != 0) rows.shapes[threadIdx.x] = feature.shape;
    rows.addresses[threadIdx.x] = feature.table.row(id.low);
    return id.IsPlain(feature.plain_rows);
  };
  bool is_unfinished = has_row && !find_if_plain();
  if (threadIdx.x == 0) {
    rows.faults = {};
    is_unfinished |= gate::Pass(call, gate_word);
  }
  if (!__syncthreads_or(is_unfinished)) return count;

  if (has_row && !find_if_plain()) {
    rows.addresses[threadIdx.x] = FindUnusualAddress(call, f, position, rows.faults);
  }
  __syncthreads();
  return count;
}

// The first `call.check_blocks` blocks check the request. Each other block owns consecutive ids,
// whatever bags they are in. First each lane turns one id into the address of its row. Then the
// lanes take the octets of those rows in turn, in the order of the output. So a warp's stores are
// adjacent, and every lane is busy at any dim.
template <typename Writer>
__global__ void __launch_bounds__(kThreads, tuning::kSequenceBlocksPerSm)
    Sequence(const __grid_constant__ SequenceParams call) {
  __shared__ BlockRows rows;

  AwaitEarlierKernels();
  int count = 0;
  int64_t place = 0;
  if (blockIdx.x < call.check_blocks) {
    // No swap changes a dim, so only the checks of packed rows wait for the gate.
    CheckRequest<Writer>(call, rows.faults);
  } else {
    const int first = (blockIdx.x - call.check_blocks) * call.rows_per_block;
    count = FindRows(call, first, rows);
    place = OutputBefore<Writer>(call, first);
  }
  for (int begin = 0; begin < count;) {
    const int end = rows.SpanEnd(begin, count);
    const RowShape& shape = rows.shapes[begin];
    const int size = (end - begin) * Writer::RowSize(shape);
    if (place + size > call.room) break;
    Writer::Write(shape, rows.addresses + begin, end - begin, call.out_type, call.out, place);
    place += size;
    begin = end;
  }
  FinishBlock(call, rows.faults, [] {});
}

// A block owns consecutive packed rows. As in Sequence, its lanes take the octets of those rows in
// turn.
template <typename Output>
__global__ void __launch_bounds__(kThreads, tuning::kSequenceBlocksPerSm)
    Dequantize(const __grid_constant__ DequantizeParams call) {
  __shared__ const uint8_t* addresses[kThreads];

  const int64_t first = int64_t{blockIdx.x} * call.rows_per_block;
  addresses[threadIdx.x] =
      static_cast<const uint8_t*>(call.rows.data) + (first + threadIdx.x) * call.shape.row_bytes;
  AwaitEarlierKernels();
  __syncthreads();
  const int count = static_cast<int>(min(int64_t{call.rows_per_block}, call.rows.rows - first));
  Expand<Output>::Write(call.shape, addresses, count, call.out.type, call.out.data,
                        first * call.shape.dim);
  if (blockIdx.x == 0 && threadIdx.x == 0) atomicAdd(&call.control->calls, 1);
}

// Calls `body` with the Direct or the Staged that suits an output, and returns its result.
template <typename Body>
cudaError_t WithOutput(FloatType type, const void* out, bool dims_are_octets, Body body) {
  if (!dims_are_octets || reinterpret_cast<uintptr_t>(out) % OctetAlignment(SizeOf(type)) != 0)
    return body(Staged());
  return Dispatch<kFloatTypes>(type,
                               [&](auto known) { return body(Direct<decltype(known)::value>()); });
}

template <typename Writer>
cudaError_t LaunchWith(const SequenceParams& call, LaunchTarget target) {
  const int64_t blocks = call.check_blocks + DivideUp(call.shape.ids, call.rows_per_block);
  return Launch(Sequence<Writer>, blocks, target, call);
}

}  // namespace

cudaError_t LaunchSequence(const SequenceParams& call, LaunchTarget target) {
  return WithOutput(call.out_type, call.out, call.dims_are_octets, [&](auto output) {
    return LaunchWith<Expand<decltype(output)>>(call, target);
  });
}

cudaError_t LaunchGatherPacked(const SequenceParams& call, LaunchTarget target) {
  return LaunchWith<KeepPacked>(call, target);
}

cudaError_t LaunchDequantize(const DequantizeParams& call, LaunchTarget target) {
  return WithOutput(call.out.type, call.out.data, call.rows.dim % kOctet == 0, [&](auto output) {
    return Launch(Dequantize<decltype(output)>, DivideUp(call.rows.rows, call.rows_per_block),
                  target, call);
  });
}

cudaError_t LoadSequenceKernels() {
  const auto load = [](auto output) {
    return Load(Sequence<Expand<decltype(output)>>, Dequantize<decltype(output)>);
  };
  for (const FloatType type : kFloatTypes) {
    if (const cudaError_t error = WithOutput(type, nullptr, true, load); error != cudaSuccess)
      return error;
  }
  const cudaError_t error = load(Staged());
  return error != cudaSuccess ? error : Load(Sequence<KeepPacked>);
}

}  // namespace tbe::cuda
