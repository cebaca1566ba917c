// This file has the GPU's kernels that write one output row for each id. They serve Sequence,
// GatherPacked and Dequantize.
//
// With random ids these kernels saturate the memory. So more loads in flight, other sizes of block
// and streaming stores do not make them faster.
#include <algorithm>

#include "cuda/kernels/checks.cuh"
#include "cuda/kernels/decode.cuh"
#include "cuda/kernels/find_row.cuh"
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/output.cuh"
#include "cuda/kernels/tuning.h"

namespace tbe::cuda {
namespace {

// Decodes `count` rows of one shape to `out`. An item is one octet of the output, and the block's
// threads take the items in turn. With kDirect, the output's type is not FP32 and each octet of it
// is whole and aligned, so a lane writes its octet with one store.
template <typename Decoder, bool kDirect>
__device__ __forceinline__ void ExpandRows(const RowShape& shape, const uint8_t* const* rows,
                                           int count, FloatType type, void* out,
                                           WarpBuffer* buffers) {
  constexpr int kInFlight = std::min(tuning::kSequenceRowRegisters / Decoder::Registers(1),
                                     tuning::kMaxOctetsInFlight / (kDirect ? 1 : 2));
  const int row_octets = OctetCount(shape.dim);
  const int items = count * row_octets;
  const typename Decoder::Loadable loadable(shape);
  const int end = kDirect ? items : (items + 31) & -32;  // Otherwise whole warps must take part.
#pragma unroll 1
  for (int base = Opaque(threadIdx.x); base < end; base += kInFlight * kThreads) {
    typename Decoder::Header headers[kInFlight];
    typename Decoder::Octet octets[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int item = min(base + j * kThreads, items - 1);
      const int i = shape.by_octets.Divide(item);
      const uint8_t* row = rows[i];
      const bool wanted = (base + j * kThreads < items) & loadable(row);
      octets[j].Load(row + static_cast<uint32_t>(Decoder::Offset(item - i * row_octets)), wanted);
      headers[j].Load(row, wanted);
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int item = Opaque(base + j * kThreads);
      if (j > 0 && item >= end) break;
      const int i = shape.by_octets.Divide(min(item, items));
      const int octet = min(item, items) - i * row_octets;
      if (item < items) {
        headers[j].Finish(rows[i], loadable(rows[i]), shape);
        octets[j].Finish(rows[i] + Decoder::Offset(octet), loadable(rows[i]), shape);
      }
      const float2 scale_and_bias = headers[j].ScaleAndBias();
      float values[kOctet];
#pragma unroll
      for (int e = 0; e < kOctet; ++e) values[e] = octets[j].Value(e, scale_and_bias);
      if constexpr (kDirect) {
        StoreAlignedOctets<1, 1, /*kNarrow=*/true>(type, out, item, values);
      } else {
        const int column = octet * kOctet;
        StoreOctetsOfWarp(type, out, i * shape.dim + column, values,
                          item < items ? min(shape.dim - column, kOctet) : 0,
                          buffers[threadIdx.x / 32]);
      }
    }
  }
}

// Expand and KeepPacked are the two Writers of the sequence kernel. A Writer has RowSize, which is
// the size of a row in its output, and Write, which writes rows from `place` on. Expand decodes the
// rows to floats, and counts in elements.
template <bool kDirect>
struct Expand {
  __device__ static int RowSize(const RowShape& shape) { return shape.dim; }

  __device__ static void Write(const RowShape& shape, const uint8_t* const* rows, int count,
                               FloatType type, void* out, int64_t place) {
    __shared__ WarpBuffer buffers[kThreads / 32];
    void* first = static_cast<uint8_t*>(out) + place * ElementBytes(type);
    WithDecoder(shape, [&](auto decoder) {
      ExpandRows<decltype(decoder), kDirect>(shape, rows, count, type, first, buffers);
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

// Returns the last feature that begins no later than `position`. Even with bad offsets, a later
// position never gets an earlier feature.
__device__ int FindFeature(const LookupParams& call, int position) {
  int first = 0;
  // Each step waits for memory, so it cuts the range in four rather than in two.
  for (int step = 1 << ((31 - __clz(call.feature_count - 1 | 1)) & ~1); step > 0; step /= 4) {
    int passed = 0;
#pragma unroll
    for (int way = 1; way < 4; ++way) {
      const int feature = first + way * step;
      const int start = FeatureStart(call, min(feature, call.feature_count));
      passed += feature < call.feature_count && start <= position;
    }
    first += passed * step;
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

// Checks this block's share of the offsets. The first block also checks that the output is large
// enough.
template <typename Writer>
__device__ void CheckRequest(const SequenceParams& call, BlockFaults& faults) {
  BeginCheckBlock(call, faults);
  CountRequest(call);
  CheckOffsets(call, faults);
  if (blockIdx.x == 0) {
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
  const int f = has_row ? FindFeature(call, position) : 0;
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
// lanes take the octets of those rows in turn, in the order of the output. So a warp owns 32
// consecutive octets at a time, its stores are adjacent, and every lane is busy at any dim.
template <typename Writer>
__global__ void __launch_bounds__(kThreads, tuning::kSequenceBlocksPerSm)
    Sequence(const __grid_constant__ SequenceParams call) {
  __shared__ BlockRows rows;

  AwaitEarlierKernels();
  int count = 0;
  int64_t place = 0;
  if (blockIdx.x < call.check_blocks) {
    // The checks read only the sizes of rows, which no swap changes.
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

// A block owns consecutive packed rows. As in Sequence, a warp owns 32 consecutive octets of the
// output at a time, and a lane owns one.
template <bool kDirect>
__global__ void __launch_bounds__(kThreads, tuning::kSequenceBlocksPerSm)
    Dequantize(const __grid_constant__ DequantizeParams call) {
  __shared__ const uint8_t* addresses[kThreads];

  const int64_t first = int64_t{blockIdx.x} * call.rows_per_block;
  addresses[threadIdx.x] =
      static_cast<const uint8_t*>(call.rows.data) + (first + threadIdx.x) * call.shape.row_bytes;
  AwaitEarlierKernels();
  __syncthreads();
  const int count = static_cast<int>(min(int64_t{call.rows_per_block}, call.rows.rows - first));
  Expand<kDirect>::Write(call.shape, addresses, count, call.out.type, call.out.data,
                         first * call.shape.dim);
  if (blockIdx.x == 0 && threadIdx.x == 0) atomicAdd(&call.control->calls, 1);
}

bool CanStoreDirectly(FloatType type, const void* out, bool dims_are_octets) {
  return type != FloatType::kF32 && dims_are_octets &&
         reinterpret_cast<uintptr_t>(out) % OctetAlignment(type) == 0;
}

template <typename Writer>
cudaError_t LaunchWith(const SequenceParams& call, LaunchTarget target) {
  const int64_t blocks = call.check_blocks + DivideUp(call.shape.ids, call.rows_per_block);
  return Launch(Sequence<Writer>, blocks, target, call);
}

}  // namespace

cudaError_t LaunchSequence(const SequenceParams& call, LaunchTarget target) {
  return CanStoreDirectly(call.out_type, call.out, call.dims_are_octets)
             ? LaunchWith<Expand<true>>(call, target)
             : LaunchWith<Expand<false>>(call, target);
}

cudaError_t LaunchGatherPacked(const SequenceParams& call, LaunchTarget target) {
  return LaunchWith<KeepPacked>(call, target);
}

cudaError_t LaunchDequantize(const DequantizeParams& call, LaunchTarget target) {
  const bool direct = CanStoreDirectly(call.out.type, call.out.data, call.rows.dim % kOctet == 0);
  return Launch(direct ? Dequantize<true> : Dequantize<false>,
                DivideUp(call.rows.rows, call.rows_per_block), target, call);
}

cudaError_t LoadSequenceKernels() {
  return Load(Sequence<Expand<true>>, Sequence<Expand<false>>, Sequence<KeepPacked>,
              Dequantize<true>, Dequantize<false>);
}

}  // namespace tbe::cuda
