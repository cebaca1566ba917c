// From vectors of floats to the bytes of an output.

// Highway includes this file once for each target.
#if defined(TBE_CPU_STORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_STORE_INL_H_
#undef TBE_CPU_STORE_INL_H_
#else
#define TBE_CPU_STORE_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "cpu/kernels/decode-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

template <FloatType kType>
using BitsOf = hwy::UnsignedFromSize<SizeOf(kType)>;

// Replaces each NaN by one that Encode turns into the stated bits.
template <FloatType kType>
HWY_INLINE FloatVec WithCanonicalNans(FloatVec values) {
  constexpr uint32_t kBits = kType == FloatType::kBf16 ? uint32_t{kNanBits16} << 16 : kNanBits32;
  return hn::IfThenElse(hn::IsNaN(values),
                        hn::BitCast(Floats(), hn::Set(LanesOf<uint32_t>(), kBits)), values);
}

// Rounds to nearest even.
template <FloatType kType>
HWY_INLINE hn::Vec<LanesOf<BitsOf<kType>>> Encode(FloatVec values) {
  const LanesOf<uint32_t> du;
  const auto bits = hn::BitCast(du, values);
  if constexpr (kType == FloatType::kF32) {
    return bits;
  } else if constexpr (kType == FloatType::kF16) {
    return hn::BitCast(LanesOf<uint16_t>(), hn::DemoteTo(LanesOf<hwy::float16_t>(), values));
  } else {
    // With integers, since the processors' own conversions flush subnormals.
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd);
    return hn::TruncateTo(LanesOf<uint16_t>(), hn::ShiftRight<16>(rounded));
  }
}

template <FloatType kType>
HWY_INLINE void StoreAll(FloatVec values, BitsOf<kType>* to) {
  hn::StoreU(Encode<kType>(values), LanesOf<BitsOf<kType>>(), to);
}

// Stores that bypass the cache need not read the lines that they fill. They do need alignment, and
// a fence before another thread reads them.
inline constexpr bool kCanStream = HWY_ARCH_X86 != 0;

HWY_INLINE bool ShouldStream(const Destination& out, int alignment) {
  return kCanStream && out.streaming &&
         ((reinterpret_cast<intptr_t>(out.data) | out.stride) & (alignment - 1)) == 0;
}

template <FloatType kType>
HWY_INLINE void StreamAll(FloatVec values, BitsOf<kType>* to) {
  hn::Stream(Encode<kType>(values), LanesOf<BitsOf<kType>>(), to);
}

// `count` is less than kLanes. The masked stores of AVX2 are slow on AMD cores, so there this takes
// halves, quarters and so on.
template <typename D>
HWY_INLINE void StoreFirstLanes(D d, hn::Vec<D> lanes, int count, hn::TFromD<D>* to) {
  if constexpr (HWY_TARGET == HWY_AVX3) {
    hn::StoreN(lanes, d, to, count);
  } else if constexpr (hn::MaxLanes(d) > 1) {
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
HWY_INLINE void StoreFirst(FloatVec values, int count, BitsOf<kType>* to) {
  StoreFirstLanes(LanesOf<BitsOf<kType>>(), Encode<kType>(values), count, to);
}

// Gives the stated bits to the NaNs among `count` values that have been stored.
template <FloatType kType>
void MakeNansCanonical(uint8_t* bytes, int count) {
  static_assert(kType != FloatType::kBf16);
  constexpr bool kWide = kType == FloatType::kF32;
  constexpr BitsOf<kType> kNan = kWide ? kNanBits32 : kNanBits16;  // all but the sign
  constexpr BitsOf<kType> kInfinity = kWide ? 0x7F800000 : 0x7C00;
  for (int i = 0; i < count; ++i, bytes += sizeof(kNan)) {
    BitsOf<kType> bits;
    std::memcpy(&bits, bytes, sizeof(bits));
    if ((bits & kNan) > kInfinity) std::memcpy(bytes, &kNan, sizeof(kNan));
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
