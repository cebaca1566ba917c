// This file has the vector kernels that write one output row for each id. They serve Sequence,
// Dequantize and GatherPacked.

// Highway includes this file once for each target.
#if defined(TBE_CPU_SEQUENCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_SEQUENCE_INL_H_
#undef TBE_CPU_SEQUENCE_INL_H_
#else
#define TBE_CPU_SEQUENCE_INL_H_
#endif

#include <cstdint>

#include "cpu/kernels/decode-inl.h"
#include "cpu/kernels/output-inl.h"
#include "cpu/kernels/prefetch.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Returns the values of one vector of a row, ready for Encode. The scale and the bias must be
// finite, so that an integer row makes no NaN. FP8 has no NaN either.
template <RowFormat kFormat, FloatType kType>
HWY_INLINE FloatVec DecodeVector(const uint8_t* bytes, FloatVec scale, FloatVec bias) {
  const FloatVec stored = InOrder<kFormat>(LoadStored<kFormat>(bytes));
  if constexpr (IsInteger(kFormat)) return hn::MulAdd(scale, stored, bias);
  return TraitsOf(kFormat).element == ElementKind::kFp8 ? stored : WithCanonicalNans<kType>(stored);
}

// This is Kernels::expand for one format and one output type. The arguments are copies, so the
// compiler knows that a store to the output cannot change them.
template <RowFormat kFormat, FloatType kType>
void ExpandTo(const RowList list, int32_t count, const Destination out) {
  using Bits = BitsOf<kType>;
  const int64_t whole_vectors = list.dim / kLanes;
  const int rest = list.dim % kLanes;
  const int read_bytes = RowBytes(kFormat, static_cast<int>(RoundUp(list.dim, kLanes)));
  const bool streaming = rest == 0 && ShouldStream(out, kLanes * sizeof(Bits));
  for (int64_t i = 0; i < count; ++i) {
    PrefetchBytes(list.rows[i + list.prefetching.ahead], read_bytes);
    const uint8_t* from = list.rows[i];
    FloatVec scale = hn::Zero(Floats());
    FloatVec bias = scale;
    if constexpr (IsInteger(kFormat)) {
      const PairVec header = LoadHeader<kFormat>(from);
      if (HWY_UNLIKELY(!hn::AllTrue(Pair(), hn::IsFinite(header)))) {
        ScalarKernels().expand({list.rows + i, nullptr, kFormat, list.dim}, 1,
                               {out.data + i * out.stride, 0, kType});
        continue;
      }
      scale = ScaleOf(header);
      bias = BiasOf(header);
      from += kHeaderBytes<kFormat>;
    }
    Bits* to = reinterpret_cast<Bits*>(out.data + i * out.stride);
    const Bits* const end = to + whole_vectors * kLanes;
    if (streaming) {
      for (; to != end; to += kLanes, from += kVectorBytes<kFormat>) {
        StreamAll<kType>(DecodeVector<kFormat, kType>(from, scale, bias), to);
      }
    } else {
      for (; to != end; to += kLanes, from += kVectorBytes<kFormat>) {
        StoreAll<kType>(DecodeVector<kFormat, kType>(from, scale, bias), to);
      }
      if (rest != 0) StoreFirst<kType>(DecodeVector<kFormat, kType>(from, scale, bias), rest, to);
    }
  }
}

// This is Kernels::gather. It copies in the largest chunks that fit in a row, and the last chunk of
// a row may overlap the one before.
template <int kChunk = kLanes * sizeof(float)>
void GatherInChunks(const RowList list, int32_t count, const Destination out) {
  const int64_t bytes = out.stride;
  if constexpr (kChunk > 1) {
    if (bytes < kChunk) return GatherInChunks<kChunk / 2>(list, count, out);
  }
  const hn::FixedTag<uint8_t, kChunk> d;
  const int64_t last = bytes - kChunk;
  uint8_t* to = out.data;
  for (int64_t i = 0; i < count; ++i, to += bytes) {
    PrefetchBytes(list.rows[i + list.prefetching.ahead], bytes);
    const uint8_t* from = list.rows[i];
    for (int64_t at = 0; at < last; at += kChunk) hn::StoreU(hn::LoadU(d, from + at), d, to + at);
    hn::StoreU(hn::LoadU(d, from + last), d, to + last);
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
