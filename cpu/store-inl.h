// From vectors of floats to the bytes of an output.

// Highway includes this file once for each target.
#if defined(TBE_CPU_STORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_STORE_INL_H_
#undef TBE_CPU_STORE_INL_H_
#else
#define TBE_CPU_STORE_INL_H_
#endif

#include <cstdint>

#include "hwy/highway.h"
#include "tbe/cpu/decode-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

template <FloatType kType>
using BitsOf = hwy::UnsignedFromSize<SizeOf(kType)>;

// Rounds to nearest even, and gives every NaN its stated bits.
template <FloatType kType>
HWY_INLINE hn::Vec<LanesOf<BitsOf<kType>>> Encode(FloatVec values) {
  const LanesOf<uint32_t> du;
  const auto is_nan = hn::RebindMask(du, hn::IsNaN(values));
  const auto nan = hn::Set(du, kNanBits32);
  const auto bits = hn::BitCast(du, values);
  if constexpr (kType == FloatType::kF32) {
    return hn::IfThenElse(is_nan, nan, bits);
  } else if constexpr (kType == FloatType::kF16) {
    // The conversion keeps the top of a NaN's payload.
    const FloatVec canonical = hn::BitCast(Floats(), hn::IfThenElse(is_nan, nan, bits));
    return hn::BitCast(LanesOf<uint16_t>(), hn::DemoteTo(LanesOf<hwy::float16_t>(), canonical));
  } else {
    // With integers, since the processors' own conversions flush subnormals.
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd);
    return hn::TruncateTo(LanesOf<uint16_t>(),
                          hn::ShiftRight<16>(hn::IfThenElse(is_nan, nan, rounded)));
  }
}

template <FloatType kType>
HWY_INLINE void StoreAll(FloatVec values, BitsOf<kType>* to) {
  hn::StoreU(Encode<kType>(values), LanesOf<BitsOf<kType>>(), to);
}

// `count` is less than kLanes. Highway would store a part of a vector with a mask, which is slow on
// AMD cores, so this takes halves, quarters and so on.
template <typename D>
HWY_INLINE void StoreFirstLanes(D d, hn::Vec<D> lanes, int count, hn::TFromD<D>* to) {
  if constexpr (hn::MaxLanes(d) > 1) {
    const hn::Half<D> half;
    constexpr int kHalf = static_cast<int>(hn::MaxLanes(half));
    auto rest = hn::LowerHalf(half, lanes);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, lanes);
      to += kHalf;
    }
    StoreFirstLanes(half, rest, count, to);
  }
}

template <FloatType kType>
HWY_NOINLINE void StoreFirst(FloatVec values, int count, BitsOf<kType>* to) {
  StoreFirstLanes(LanesOf<BitsOf<kType>>(), Encode<kType>(values), count, to);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
