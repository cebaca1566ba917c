// The step of the vector kernels that depends on the row format: from a row's bytes to floats.
// A new format needs a branch in LoadStored, and nothing else in this directory.

// Highway includes this file once for each target.
#if defined(TBE_CPU_DECODE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_DECODE_INL_H_
#undef TBE_CPU_DECODE_INL_H_
#else
#define TBE_CPU_DECODE_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "cpu/kernels/kernels.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using FloatVec = hn::Vec<Floats>;
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));
static_assert(kLanes <= kMaxLanes);

// As many lanes of T as there are floats in a vector.
template <typename T>
using LanesOf = hn::Rebind<T, Floats>;

// A scale and a bias.
using Pair = hn::FixedTag<float, 2>;
using PairVec = hn::Vec<Pair>;

template <RowFormat kFormat>
inline constexpr int kHeaderBytes = TraitsOf(kFormat).header_bytes;

// The bytes of a row that fill one vector.
template <RowFormat kFormat>
inline constexpr int kVectorBytes = TraitsOf(kFormat).bits * kLanes / 8;

// Rows have no alignment, not even that of their elements.
template <typename D>
HWY_INLINE hn::Vec<D> LoadBytes(D d, const uint8_t* bytes) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), bytes));
}

template <RowFormat kFormat>
HWY_INLINE PairVec LoadHeader(const uint8_t* row) {
  if constexpr (kHeaderBytes<kFormat> == 2 * sizeof(float)) {
    return LoadBytes(Pair(), row);
  } else {
    return hn::PromoteTo(Pair(), LoadBytes(hn::Rebind<hwy::float16_t, Pair>(), row));
  }
}

HWY_INLINE FloatVec ScaleOf(PairVec header) {
  return hn::BroadcastLane<0>(hn::ResizeBitCast(Floats(), header));
}

HWY_INLINE FloatVec BiasOf(PairVec header) { return ScaleOf(hn::Reverse2(Pair(), header)); }

// Codes narrower than a byte. A broadcasting load, which takes no shuffle unit, gives every lane
// all of them, and each lane shifts its own to the bottom. Where they fill two 32-bit words, the
// even lanes get the first and the odd lanes the second: see InOrder.
template <int kBits>
HWY_INLINE FloatVec LoadNarrowCodes(const uint8_t* bytes) {
  using Word = hwy::UnsignedFromSize<kBits * kLanes / 8>;
  constexpr int kLanesPerStep = sizeof(Word) == 8 ? 2 : 1;
  const LanesOf<uint32_t> du;
  Word word;
  std::memcpy(&word, bytes, sizeof(word));
  const auto words = hn::BitCast(du, hn::Set(hn::Repartition<Word, Floats>(), word));
  const auto steps = hn::ShiftRight<kLanesPerStep - 1>(hn::Iota(du, 0));
  const auto shifted = hn::Shr(words, hn::ShiftLeft<kBits / 2>(steps));
  const auto mask = hn::Set(du, (1 << kBits) - 1);
  const auto to_floats = [](auto codes) HWY_ATTR {
    return hn::ConvertTo(Floats(), hn::BitCast(LanesOf<int32_t>(), codes));
  };
  // A permutation ignores the high bits of its indices, so it masks and converts in one step.
  // Highway's own wants them clear.
#if HWY_TARGET == HWY_AVX3
  return FloatVec{
      _mm512_permutexvar_ps(shifted.raw, to_floats(hn::And(hn::Iota(du, 0), mask)).raw)};
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kBits == 2) {
    return FloatVec{
        _mm256_permutevar_ps(to_floats(hn::And(hn::Iota(du, 0), mask)).raw, shifted.raw)};
  }
#endif
  return to_floats(hn::And(shifted, mask));
}

// An FP8 value, placed in an FP16 with its sign and mantissa aligned, is 2^8 times too small.
HWY_INLINE FloatVec LoadFp8(const uint8_t* bytes) {
  const LanesOf<int16_t> di;
  const auto extended = hn::PromoteTo(di, LoadBytes(LanesOf<int8_t>(), bytes));
  const auto halves = hn::AndNot(hn::Set(di, 0x4000), hn::ShiftLeft<7>(extended));
  return hn::Mul(hn::PromoteTo(Floats(), hn::BitCast(LanesOf<hwy::float16_t>(), halves)),
                 hn::Set(Floats(), 256.0F));
}

// A vector of elements as they are stored: the codes of an integer row, the values of a float row.
// Every conversion is exact, and none passes through a subnormal, which Intel cores are slow on.
template <RowFormat kFormat>
HWY_INLINE FloatVec LoadStored(const uint8_t* bytes) {
  const Floats d;
  if constexpr (TraitsOf(kFormat).bits < 8) {
    return LoadNarrowCodes<TraitsOf(kFormat).bits>(bytes);
  } else if constexpr (IsInteger(kFormat)) {
    return hn::ConvertTo(d,
                         hn::PromoteTo(LanesOf<int32_t>(), LoadBytes(LanesOf<uint8_t>(), bytes)));
  } else if constexpr (kFormat == RowFormat::kFp8) {
    return LoadFp8(bytes);
  } else if constexpr (kFormat == RowFormat::kFp16) {
    return hn::PromoteTo(d, LoadBytes(LanesOf<hwy::float16_t>(), bytes));
  } else if constexpr (kFormat == RowFormat::kBf16) {
    return hn::PromoteTo(d, LoadBytes(LanesOf<hwy::bfloat16_t>(), bytes));
  } else {
    static_assert(kFormat == RowFormat::kFp32);
    return LoadBytes(d, bytes);
  }
}

// Puts the lanes of LoadStored in the order of the columns. Pooling does so once a bag.
template <RowFormat kFormat>
HWY_INLINE FloatVec InOrder(FloatVec lanes) {
  if constexpr (TraitsOf(kFormat).bits < 8 && kVectorBytes<kFormat> == 8) {
    static constexpr int32_t kOrder[] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    return hn::TableLookupLanes(lanes, hn::SetTableIndices(Floats(), kOrder));
  } else {
    return lanes;
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
