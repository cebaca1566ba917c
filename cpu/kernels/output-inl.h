// This file rounds vectors of floats to the output's type and stores them. It has all that the
// vector kernels know about one output type or another.

// Highway includes this file once for each target.
#if defined(TBE_CPU_OUTPUT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_OUTPUT_INL_H_
#undef TBE_CPU_OUTPUT_INL_H_
#else
#define TBE_CPU_OUTPUT_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu/kernels/decode-inl.h"
#include "hwy/highway.h"
#include "quant/dispatch.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// This is the unsigned integer that holds one value of a float type.
template <FloatType kType>
using BitsOf = hwy::UnsignedFromSize<SizeOf(kType)>;

// For these types Encode turns every NaN into some NaN, so its bits can be corrected after the
// store. Rounding to BF16 can turn a NaN into a number, so there the correction must come first.
template <FloatType kType>
inline constexpr bool kEncodeKeepsNans = kType == FloatType::kF32 || kType == FloatType::kF16;

// Replaces each NaN with the NaN that Encode turns into FloatTraits::nan_bits.
template <FloatType kType>
HWY_INLINE FloatVec WithCanonicalNans(FloatVec values) {
  constexpr uint32_t kBits = kType == FloatType::kBf16 ? kNanBits16 << 16 : kNanBits32;
  return hn::IfThenElse(hn::IsNaN(values),
                        hn::BitCast(Floats(), hn::Set(LanesOf<uint32_t>(), kBits)), values);
}

// Rounds to nearest even, and returns the bits of the results.
template <FloatType kType>
HWY_INLINE hn::Vec<LanesOf<BitsOf<kType>>> Encode(FloatVec values) {
  const LanesOf<uint32_t> du;
  const auto bits = hn::BitCast(du, values);
  if constexpr (kType == FloatType::kF32) {
    return bits;
  } else if constexpr (kType == FloatType::kF16) {
    return hn::BitCast(LanesOf<uint16_t>(), hn::DemoteTo(LanesOf<hwy::float16_t>(), values));
  } else if constexpr (kType == FloatType::kF8) {
    // Adding 2^20 times a value's power of two rounds it to three bits of mantissa, and leaves
    // those and its leading bit as the low bits of the sum. Subnormals take the least normal's
    // power.
    const Floats d;
    const auto magnitude = hn::Min(hn::Abs(values), hn::Set(d, 448.0F));
    const auto power =
        hn::And(hn::BitCast(du, hn::Max(magnitude, hn::Set(d, 0x1p-6F))), hn::Set(du, 0x7F800000));
    const auto large = hn::Add(power, hn::Set(du, 20 << 23));
    const auto steps = hn::Sub(hn::BitCast(du, hn::Add(magnitude, hn::BitCast(d, large))), large);
    const auto code =
        hn::Add(steps, hn::Sub(hn::ShiftRight<20>(power), hn::Set(du, (127 - 6) << 3)));
    const auto sign = hn::And(hn::ShiftRight<24>(bits), hn::Set(du, 0x80));
    return hn::TruncateTo(LanesOf<uint8_t>(),
                          hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(values)),
                                         hn::Set(du, kNanBits8), hn::Or(code, sign)));
  } else {
    static_assert(kType == FloatType::kBf16, "the CPU cannot write this type");
    // This rounds with integers, because the processors' own conversions to BF16 flush subnormals.
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded = hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd);
    return hn::TruncateTo(LanesOf<uint16_t>(), hn::ShiftRight<16>(rounded));
  }
}

template <FloatType kType>
HWY_INLINE void StoreAll(FloatVec values, BitsOf<kType>* to) {
  hn::StoreU(Encode<kType>(values), LanesOf<BitsOf<kType>>(), to);
}

// Streaming stores bypass the cache, so they need not first read the cache lines that they fill.
// They do need alignment, and a fence before another thread reads what they wrote.
inline constexpr bool kCanStream = HWY_ARCH_X86 != 0;

HWY_INLINE bool ShouldStream(const Destination& out, int alignment) {
  return kCanStream && out.streaming && out.type != FloatType::kF8 &&
         ((reinterpret_cast<intptr_t>(out.data) | out.stride) & (alignment - 1)) == 0;
}

template <FloatType kType>
HWY_INLINE void StreamAll(FloatVec values, BitsOf<kType>* to) {
  // A vector of FP8 is too short for a streaming store, so ShouldStream is false for it.
  if constexpr (kType != FloatType::kF8)
    hn::Stream(Encode<kType>(values), LanesOf<BitsOf<kType>>(), to);
}

// Stores the first `count` lanes, which are fewer than all. The masked stores of AVX2 are slow on
// AMD cores, so without AVX-512 it stores a half, a quarter and so on.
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

// Gives FloatTraits::nan_bits to the NaNs that a TileWriter has stored. It looks at the first
// `rows` rows and `columns` columns of `out`.
HWY_NOINLINE inline void MakeNansCanonical(const Destination& out, int32_t rows, int columns) {
  Dispatch<kFloatTypes>(out.type, [&](auto type) HWY_ATTR {
    constexpr BitsOf<type()> kNan = TraitsOf(type()).nan_bits;  // all bits but the sign
    constexpr uint32_t kInfinity = type() == FloatType::kF32 ? 0x7F800000 : 0x7C00;
    for (int32_t row = 0; kEncodeKeepsNans<type()> && row < rows; ++row) {
      uint8_t* bytes = out.data + row * out.stride;
      for (int i = 0; i < columns; ++i, bytes += sizeof(kNan)) {
        BitsOf<type()> bits;
        std::memcpy(&bits, bytes, sizeof(bits));
        if ((bits & kNan) > kInfinity) std::memcpy(bytes, &kNan, sizeof(kNan));
      }
    }
  });
}

// This loop over a tile's vectors must be unrolled, or the tile would live in memory.
#define TBE_FOR_EACH_VECTOR(v) \
  HWY_UNROLL(16)               \
  for (int64_t v = 0; v < kVectors; ++v)  // NOLINT(bugprone-macro-parentheses)

// A Tile holds the sums of some neighbouring columns of one bag. They stay in registers from the
// bag's first row to its last.
template <int kVectors>
struct Tile {
  HWY_INLINE FloatVec& operator[](int64_t v) { return vectors[v]; }
  HWY_INLINE const FloatVec& operator[](int64_t v) const { return vectors[v]; }

  FloatVec vectors[kVectors];
};

// A TileWriter writes the tiles of one bag after another. It calls no function, since even a
// rare call makes GCC keep every tile in memory. So it only notes that it may have written a NaN,
// and its caller corrects the bits of those with MakeNansCanonical.
//
// `kFiniteAlike` promises that either all the sums of a tile are finite or none is, so that it is
// enough to watch one vector.
template <int kVectors, bool kFiniteAlike>
class TileWriter {
 public:
  TileWriter(const Destination& out, int dim, bool mean)
      : to_(out.data),
        stride_(out.stride),
        type_(out.type),
        rest_(dim % kLanes),
        mean_(mean),
        streaming_(dim * ElementBytes(type_) % kCacheLine == 0 && ShouldStream(out, kCacheLine)) {}

  // Writes the tile that starts at vector `first` of a bag that has `ids` ids. After the bag's last
  // tile, it moves on to the next bag.
  HWY_INLINE void Write(Tile<kVectors> sum, int64_t first, bool is_last, int64_t ids) {
    WatchForNans(sum);
    asm("" : "+r"(to_));  // Without this, GCC keeps each address derived from it in a register.
    uint8_t* const row = to_;
    if (is_last) to_ += stride_;
    if (!is_plain_) {
      if (mean_) {
        const FloatVec factor =
            hn::Set(Floats(), 1.0F / static_cast<float>(std::max<int64_t>(ids, 1)));
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Mul(sum[v], factor);
      }
      if (type_ != FloatType::kF32) return WriteHalves(sum, row, first, is_last);
      if (TryStream(Floats(), sum.vectors, row, first)) return;
    }
    Store(Floats(), sum.vectors, row, first, is_last);
  }

  HWY_INLINE bool may_have_nan() const {
    return !hn::AllTrue(Floats(), hn::AndNot(nans_, hn::IsFinite(total_)));
  }

 private:
  HWY_INLINE void WatchForNans(const Tile<kVectors>& sum) {
    if constexpr (kFiniteAlike) {
      total_ = hn::Add(total_, sum[0]);
    } else {
      HWY_UNROLL(8)
      for (int64_t v = 0; v < kVectors; v += 2) {
        nans_ = hn::Or(nans_, hn::IsEitherNaN(sum[v], sum[v + 1 < kVectors ? v + 1 : v]));
      }
    }
  }

  // This does not use Dispatch, as GCC would not inline a lambda for one instruction set there. The
  // Worker rounds FP8 results itself, which keeps that rare code out of every kernel.
  HWY_INLINE void WriteHalves(const Tile<kVectors>& sum, uint8_t* row, int64_t first,
                              bool is_last) const {
    static_assert(std::size(kFloatTypes) == 4, "the CPU's pooled kernel cannot write this type");
    const LanesOf<uint16_t> d;
    hn::Vec<LanesOf<uint16_t>> halves[kVectors];
    if (type_ == FloatType::kF16) {
      TBE_FOR_EACH_VECTOR(v) halves[v] = Encode<FloatType::kF16>(sum[v]);
    } else {
      TBE_FOR_EACH_VECTOR(v) {
        halves[v] = Encode<FloatType::kBf16>(WithCanonicalNans<FloatType::kBf16>(sum[v]));
      }
    }
    if (!TryStream(d, halves, row, first)) Store(d, halves, row, first, is_last);
  }

  // Writes a tile past the cache and returns true, if the output suits that.
  template <typename D>
  HWY_INLINE bool TryStream(D d, const hn::Vec<D>* tile, uint8_t* row, int64_t first) const {
    if (kVectors * kLanes * sizeof(hn::TFromD<D>) % kCacheLine != 0 || !streaming_) return false;
    auto* to = reinterpret_cast<hn::TFromD<D>*>(row) + first * kLanes;
    TBE_FOR_EACH_VECTOR(v) hn::Stream(tile[v], d, to + v * kLanes);
    return true;
  }

  template <typename D>
  HWY_INLINE void Store(D d, const hn::Vec<D>* tile, uint8_t* row, int64_t first,
                        bool is_last) const {
    constexpr int kBytes = kVectors * kLanes * sizeof(hn::TFromD<D>);
    auto* to = reinterpret_cast<hn::TFromD<D>*>(row) + first * kLanes;
    // The outputs of one feature are a whole sample apart, which is too far for the processor's own
    // prefetcher.
    constexpr int kBagsAhead = 4;
    const uint8_t* later = reinterpret_cast<uint8_t*>(to) + kBagsAhead * stride_;
    asm("" : "+r"(later));  // Without this, GCC keeps each line's offset in a register of its own.
    HWY_UNROLL(8)
    for (int at = 0; at < kBytes; at += kCacheLine) __builtin_prefetch(later + at);
    TBE_FOR_EACH_VECTOR(v) {
      if (v < kVectors - 1 || HWY_LIKELY(rest_ == 0) || !is_last) {
        hn::StoreU(tile[v], d, to + v * kLanes);
      } else {
        StoreFirstLanes(d, tile[v], rest_, to + v * kLanes);
      }
    }
  }

  uint8_t* to_;
  int64_t stride_;
  FloatType type_;
  int rest_;  // the columns in the last vector, or 0 if it is full
  bool mean_;
  bool streaming_;
  // The usual output needs only this one test.
  bool is_plain_ = type_ == FloatType::kF32 && !mean_ && !streaming_;

  // With `kFiniteAlike`, `total_` adds up one vector of each tile, so an infinity or a NaN shows in
  // it. Otherwise `nans_` marks the lanes that have had a NaN.
  FloatVec total_ = hn::Zero(Floats());
  hn::Mask<Floats> nans_ = hn::MaskFalse(Floats());
};

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
