// A tile: some vectors of neighbouring columns, whose sums stay in registers from the first id of a
// bag to its last. This file has the way from there to the output.

// Highway includes this file once for each target.
#if defined(TBE_CPU_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_TILE_INL_H_
#undef TBE_CPU_TILE_INL_H_
#else
#define TBE_CPU_TILE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "cpu/kernels/output-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Enough independent sums to hide the latency of two FMA units.
inline constexpr int kMaxTileVectors = 8;

// Unrolled, or the tile would live in memory.
#define TBE_FOR_EACH_VECTOR(v) \
  HWY_UNROLL(8)                \
  for (int64_t v = 0; v < kVectors; ++v)  // NOLINT(bugprone-macro-parentheses)

template <int kVectors>
struct Tile {
  HWY_INLINE FloatVec& operator[](int64_t v) { return vectors[v]; }
  HWY_INLINE const FloatVec& operator[](int64_t v) const { return vectors[v]; }

  FloatVec vectors[kVectors];
};

// Writes the tile of one bag after another. It calls nothing, since even a rare call makes GCC keep
// every tile in memory: a NaN is only noted, and given its stated bits later.
//
// With `kFiniteAlike`, either all the sums of a tile are finite or none is.
template <int kVectors, bool kFiniteAlike>
class TileWriter {
 public:
  TileWriter(const Destination& out, int dim, int first_vector, bool mean)
      : to_(out.data + int64_t{first_vector} * kLanes * SizeOf(out.type)),
        stride_(out.stride),
        type_(out.type),
        rest_((first_vector + kVectors) * kLanes <= dim ? 0 : dim % kLanes),
        mean_(mean),
        streaming_(rest_ == 0 && kVectors * kLanes * SizeOf(type_) % kCacheLine == 0 &&
                   ShouldStream({to_, stride_, type_, out.streaming}, kCacheLine)) {}

  HWY_INLINE void Write(Tile<kVectors> sum, int64_t ids) {
    if (HWY_UNLIKELY(mean_)) {
      const FloatVec factor =
          hn::Set(Floats(), 1.0F / static_cast<float>(std::max<int64_t>(ids, 1)));
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Mul(sum[v], factor);
    }
    FloatVec total = sum[0];
    TBE_FOR_EACH_VECTOR(v) total = v == 0 || kFiniteAlike ? total : hn::Add(total, sum[v]);
    total_ = hn::Add(total_, total);
    if (HWY_LIKELY(type_ == FloatType::kF32)) {
      WriteAs<FloatType::kF32>(sum);
    } else if (type_ == FloatType::kF16) {
      WriteAs<FloatType::kF16>(sum);
    } else {
      WriteAs<FloatType::kBf16>(sum);
    }
    to_ += stride_;
  }

  HWY_INLINE bool may_have_nan() const { return !hn::AllTrue(Floats(), hn::IsFinite(total_)); }

 private:
  template <FloatType kType>
  HWY_INLINE void WriteAs(Tile<kVectors> sum) const {
    if constexpr (kType == FloatType::kBf16) {  // where rounding can make a number of a NaN
      TBE_FOR_EACH_VECTOR(v) sum[v] = WithCanonicalNans<kType>(sum[v]);
    }
    constexpr int kBytes = kVectors * kLanes * SizeOf(kType);
    auto* to = reinterpret_cast<BitsOf<kType>*>(to_);
    if (kBytes % kCacheLine == 0 && HWY_UNLIKELY(streaming_)) {
      TBE_FOR_EACH_VECTOR(v) StreamAll<kType>(sum[v], to + v * kLanes);
      return;
    }
    // One feature's outputs are a whole sample apart, too far for the processor to foresee.
    constexpr int kBagsAhead = 4;
    if (stride_ != kBytes) {
      HWY_UNROLL(8)
      for (int at = 0; at < kBytes; at += kCacheLine) {
        __builtin_prefetch(to_ + kBagsAhead * stride_ + at);
      }
    }
    TBE_FOR_EACH_VECTOR(v) {
      if (v < kVectors - 1 || HWY_LIKELY(rest_ == 0)) {
        StoreAll<kType>(sum[v], to + v * kLanes);
      } else {
        StoreFirst<kType>(sum[v], rest_, to + v * kLanes);
      }
    }
  }

  uint8_t* to_;
  int64_t stride_;
  FloatType type_;
  int rest_;  // the columns in the last vector, or 0 if it is full
  bool mean_;
  bool streaming_;
  FloatVec total_ = hn::Zero(Floats());  // of all the sums, so not finite if any is a NaN
};

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
