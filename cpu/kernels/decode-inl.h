// This file turns the bytes of a row into vectors of floats. The pooled and the sequence kernels
// read every format through LoadHeader and LoadStored, which refuse to compile for a scale or an
// element that they do not know. Those kernels also take shortcuts for some formats, each of which
// names the traits that make it exact.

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

// This is the tag of a vector of T that has as many lanes as a vector of floats.
template <typename T>
using LanesOf = hn::Rebind<T, Floats>;

// A Pair holds a row's scale in its first lane, and its bias in the second.
using Pair = hn::FixedTag<float, 2>;
using PairVec = hn::Vec<Pair>;

template <RowFormat kFormat>
inline constexpr int kHeaderBytes = TraitsOf(kFormat).header_bytes;

// This many bytes of a row decode to one vector.
template <RowFormat kFormat>
inline constexpr int kVectorBytes = TraitsOf(kFormat).bits * kLanes / 8;

// Loads a vector as bytes, because rows have no alignment, not even that of their elements.
template <typename D>
HWY_INLINE hn::Vec<D> LoadBytes(D d, const uint8_t* bytes) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), bytes));
}

template <RowFormat kFormat>
HWY_INLINE PairVec LoadHeader(const uint8_t* row) {
  if constexpr (TraitsOf(kFormat).scale == ScaleType::kFp32) {
    return LoadBytes(Pair(), row);
  } else {
    static_assert(TraitsOf(kFormat).scale == ScaleType::kFp16, "the CPU cannot read this scale");
    return hn::PromoteTo(Pair(), LoadBytes(hn::Rebind<hwy::float16_t, Pair>(), row));
  }
}

HWY_INLINE FloatVec ScaleOf(PairVec header) {
  return hn::BroadcastLane<0>(hn::ResizeBitCast(Floats(), header));
}

HWY_INLINE FloatVec BiasOf(PairVec header) { return ScaleOf(hn::Reverse2(Pair(), header)); }

using Words = LanesOf<uint32_t>;

// Converts integers below 2^31 to floats.
HWY_INLINE FloatVec ToFloats(hn::Vec<Words> codes) {
  return hn::ConvertTo(Floats(), hn::BitCast(LanesOf<int32_t>(), codes));
}

// Loads codes of 2 or 4 bits, and leaves other codes in the bits above each. A broadcasting load,
// which needs no shuffle unit, gives every lane all the codes, and each lane shifts its own code to
// the bottom. If the codes fill two 32-bit words, the even lanes get the first word and the odd
// lanes the second, which InOrder undoes.
template <int kBits>
HWY_INLINE hn::Vec<Words> LoadShiftedCodes(const uint8_t* bytes) {
  using Word = hwy::UnsignedFromSize<kBits * kLanes / 8>;
  constexpr int kLanesPerStep = sizeof(Word) == 8 ? 2 : 1;
  Word word;
  std::memcpy(&word, bytes, sizeof(word));
  const auto words = hn::BitCast(Words(), hn::Set(hn::Repartition<Word, Floats>(), word));
  const auto steps = hn::ShiftRight<kLanesPerStep - 1>(hn::Iota(Words(), 0));
  return hn::Shr(words, hn::ShiftLeft<kBits / 2>(steps));
}

// Loads a vector of codes as integers. Codes of 8 bits are simply widened, since broadcasting and
// shuffling them is no faster on Zen 3 or Zen 4.
template <int kBits>
HWY_INLINE hn::Vec<Words> LoadCodes(const uint8_t* bytes) {
  if constexpr (kBits == 2 || kBits == 4) {
    return hn::And(LoadShiftedCodes<kBits>(bytes), hn::Set(Words(), (1 << kBits) - 1));
  } else {
    static_assert(kBits == 8, "the CPU cannot read these codes");
    return hn::PromoteTo(Words(), LoadBytes(LanesOf<uint8_t>(), bytes));
  }
}

// Loads a vector of codes as floats. A permutation ignores the high bits of its indices, so looking
// narrow codes up in a vector of floats masks and converts them in one step. Highway's own
// permutation needs those bits to be clear.
template <int kBits>
HWY_INLINE FloatVec LoadCodesAsFloats(const uint8_t* bytes) {
  [[maybe_unused]] const FloatVec table =
      ToFloats(hn::And(hn::Iota(Words(), 0), hn::Set(Words(), (1 << kBits) - 1)));
#if HWY_TARGET == HWY_AVX3
  if constexpr (kBits <= 4) {
    return FloatVec{_mm512_permutexvar_ps(LoadShiftedCodes<kBits>(bytes).raw, table.raw)};
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kBits == 2) {
    return FloatVec{_mm256_permutevar_ps(table.raw, LoadShiftedCodes<kBits>(bytes).raw)};
  }
#endif
  return ToFloats(LoadCodes<kBits>(bytes));
}

// Loads FP8 values. It moves their fields to those of an FP16, which the processor can widen. The
// exponents' biases differ by 8, so the result is then multiplied by 2^8.
HWY_INLINE FloatVec LoadFp8(const uint8_t* bytes) {
  const LanesOf<int16_t> di;
  const auto extended = hn::PromoteTo(di, LoadBytes(LanesOf<int8_t>(), bytes));
  const auto halves = hn::AndNot(hn::Set(di, 0x4000), hn::ShiftLeft<7>(extended));
  return hn::Mul(hn::PromoteTo(Floats(), hn::BitCast(LanesOf<hwy::float16_t>(), halves)),
                 hn::Set(Floats(), 256.0F));
}

// Returns a vector of elements as they are stored, which are codes in an integer row and values in
// a float row. Every conversion is exact, and none passes through a subnormal, on which Intel cores
// are slow.
template <RowFormat kFormat>
HWY_INLINE FloatVec LoadStored(const uint8_t* bytes) {
  const Floats d;
  constexpr FormatTraits kTraits = TraitsOf(kFormat);
  if constexpr (IsInteger(kFormat)) {
    return LoadCodesAsFloats<kTraits.bits>(bytes);
  } else if constexpr (kTraits.element == ElementKind::kFp8) {
    return LoadFp8(bytes);
  } else if constexpr (kTraits.element == ElementKind::kFp16) {
    return hn::PromoteTo(d, LoadBytes(LanesOf<hwy::float16_t>(), bytes));
  } else if constexpr (kTraits.element == ElementKind::kBf16) {
    return hn::PromoteTo(d, LoadBytes(LanesOf<hwy::bfloat16_t>(), bytes));
  } else {
    static_assert(kTraits.element == ElementKind::kFp32, "the CPU cannot decode this format");
    return LoadBytes(d, bytes);
  }
}

// Puts the lanes that LoadStored returns in the order of the columns. The pooled kernel does this
// once for each bag, not for each row.
template <RowFormat kFormat>
HWY_INLINE FloatVec InOrder(FloatVec lanes) {
  if constexpr (IsInteger(kFormat) && TraitsOf(kFormat).bits < 8 && kVectorBytes<kFormat> == 8) {
    static constexpr int32_t kOrder[] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    return hn::TableLookupLanes(lanes, hn::SetTableIndices(Floats(), kOrder));
  } else {
    return lanes;
  }
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
