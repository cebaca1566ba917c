// A quicker way from codes to floats, for long bags: a code is masked where it lies in a 32-bit
// word, and is neither widened nor shifted. Its column's sum is then too large by a power of two,
// and in another lane than its own. Both are put right after the last row.
//
// That changes no bit as long as no sum overflows or is subnormal, which holds for fp16 scales
// without weights: every term is a multiple of 2^-24, and below 2^48.

// Highway includes this file once for each target.
#if defined(TBE_CPU_IN_PLACE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_IN_PLACE_INL_H_
#undef TBE_CPU_IN_PLACE_INL_H_
#else
#define TBE_CPU_IN_PLACE_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "cpu/kernels/decode-inl.h"
#include "cpu/kernels/tile-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Where it pays. For INT8 it gains on an idle core, and loses on a shared one.
template <RowFormat kFormat>
inline constexpr bool kCanMaskInPlace = kFormat == RowFormat::kInt4 && HWY_ARCH_X86 != 0;

// Each specialization has:
//   kBlockVectors   how many vectors share a load; a tile must be whole blocks
//   kLongBag        the mean length from which bags repay Reorder, as measured on Zen 4
//   Load(codes, v)  vector `v` of the tile that starts at `codes`
//   Unit(v)         what that vector has to be multiplied by
//   Reorder(sum)    puts a tile in the order of the columns
template <RowFormat kFormat>
struct InPlaceCodes;

using Words = LanesOf<uint32_t>;

#if HWY_TARGET == HWY_AVX3

// Each lane masks the code that LoadNarrowCodes would shift, so the order is the same as there.
template <>
struct InPlaceCodes<RowFormat::kInt4> {
  static constexpr int kBlockVectors = 1;
  static constexpr int64_t kLongBag = 2;

  static HWY_INLINE FloatVec Load(const uint8_t* codes, int64_t v) {
    static constexpr uint32_t kMasks[] = {
        0xF,     0xF,     0xF0,     0xF0,     0xF00,     0xF00,     0xF000,     0xF000,
        0xF0000, 0xF0000, 0xF00000, 0xF00000, 0xF000000, 0xF000000, 0xF0000000, 0xF0000000};
    uint64_t word;
    std::memcpy(&word, codes + v * kVectorBytes<RowFormat::kInt4>, sizeof(word));
    const auto words = hn::BitCast(Words(), hn::Set(hn::Repartition<uint64_t, Words>(), word));
    return hn::ConvertTo(Floats(), hn::And(words, hn::LoadU(Words(), kMasks)));
  }

  static HWY_INLINE FloatVec Unit(int64_t /*v*/) {
    static constexpr float kUnits[] = {1,        1,        0x1p-4F,  0x1p-4F,  0x1p-8F,  0x1p-8F,
                                       0x1p-12F, 0x1p-12F, 0x1p-16F, 0x1p-16F, 0x1p-20F, 0x1p-20F,
                                       0x1p-24F, 0x1p-24F, 0x1p-28F, 0x1p-28F};
    return hn::LoadU(Floats(), kUnits);
  }

  template <int kVectors>
  static HWY_INLINE void Reorder(Tile<kVectors>& sum) {
    TBE_FOR_EACH_VECTOR(v) sum[v] = InOrder<RowFormat::kInt4>(sum[v]);
  }
};

#elif HWY_TARGET == HWY_AVX2

// A lane of a block has the codes of four neighbouring columns, one for each vector. Both halves of
// a vector load the whole block, and take turns at its fours. Reorder then moves nothing between
// the halves, and no mask has the sign bit, which AVX2 cannot convert.
template <>
struct InPlaceCodes<RowFormat::kInt4> {
  static constexpr int kBlockVectors = 4;
  static constexpr int64_t kLongBag = 5;

  static HWY_INLINE FloatVec Load(const uint8_t* codes, int64_t v) {
    static constexpr uint32_t kShifts[] = {0, 0, 0, 0, 16, 16, 16, 16};
    const uint8_t* bytes = codes + (v - v % kBlockVectors) * kVectorBytes<RowFormat::kInt4>;
    const auto twice = hn::LoadDup128(hn::Repartition<uint8_t, Words>(), bytes);
    const auto block = hn::Shr(hn::BitCast(Words(), twice), hn::LoadU(Words(), kShifts));
    const auto masked = hn::And(block, hn::Set(Words(), 0xFU << FirstBit(v)));
    return hn::ConvertTo(Floats(), hn::BitCast(LanesOf<int32_t>(), masked));
  }

  static HWY_INLINE FloatVec Unit(int64_t v) {
    return hn::Set(Floats(), 1.0F / static_cast<float>(1 << FirstBit(v)));
  }

  template <int kVectors>
  static HWY_INLINE void Reorder(Tile<kVectors>& sum) {
    HWY_UNROLL(2)
    for (int64_t v = 0; v < kVectors; v += kBlockVectors) {
      const Tile<2> even = Interleave(sum[v], sum[v + 2]);
      const Tile<2> odd = Interleave(sum[v + 1], sum[v + 3]);
      const Tile<2> first = Interleave(even[0], odd[0]);
      const Tile<2> second = Interleave(even[1], odd[1]);
      sum[v] = first[0];
      sum[v + 1] = first[1];
      sum[v + 2] = second[0];
      sum[v + 3] = second[1];
    }
  }

 private:
  static constexpr int64_t FirstBit(int64_t v) { return v % kBlockVectors * 4; }

  static HWY_INLINE Tile<2> Interleave(FloatVec a, FloatVec b) {
    return {{hn::InterleaveLower(Floats(), a, b), hn::InterleaveUpper(Floats(), a, b)}};
  }
};

#endif

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
