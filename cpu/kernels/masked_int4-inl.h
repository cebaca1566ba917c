// This file has a faster way to turn INT4 codes into floats, for bags that have several ids. A code
// is masked where it lies in a 32-bit word, and is neither widened nor shifted down. The sum of its
// column is then too large by a power of two, and may be in the wrong lane. Both are put right
// once, after the last row.
//
// That changes no bit as long as no sum overflows or is subnormal. This holds for fp16 scales
// without weights, where every term is a multiple of 2^-24 and below 2^48.

// Highway includes this file once for each target.
#if defined(TBE_CPU_MASKED_INT4_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_MASKED_INT4_INL_H_
#undef TBE_CPU_MASKED_INT4_INL_H_
#else
#define TBE_CPU_MASKED_INT4_INL_H_
#endif

#include <cstdint>
#include <cstring>

#include "cpu/kernels/decode-inl.h"
#include "cpu/kernels/output-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// This says where masking pays. For INT8 it would gain 5 to 10% on bags of 200 ids on an idle core,
// but lose up to 7% on a busy one, and 20 to 30% on bags of two.
template <RowFormat kFormat>
inline constexpr bool kCanMaskInPlace = kFormat == RowFormat::kInt4 && HWY_ARCH_X86 != 0;

// InPlaceCodes reads the codes of a tile by masking. Each specialization has these members:
//   kBlockVectors   is how many vectors share a load. A tile must be a whole number of blocks.
//   kLongBag        is the mean length of bags from which masking repays Reorder, on Zen 4.
//   Load(codes, v)  returns vector `v` of the tile that starts at `codes`.
//   Unit(v)         returns what the sum of that vector must be multiplied by.
//   Reorder(sum)    puts the sums of a tile in the order of the columns.
template <RowFormat kFormat>
struct InPlaceCodes;

using Words = LanesOf<uint32_t>;

#if HWY_TARGET == HWY_AVX3

// With AVX-512, each lane masks the code that LoadNarrowCodes would shift, so the lanes have the
// same order as there. Sixteen codes take three instructions. On Zen 4 that is a tenth faster than
// shifting, and nearly a third faster than building the floats with bit operations.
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

// With AVX2, four vectors share one load and one shift, which on Zen 4 takes a quarter less time
// than a load and a shift for each. A lane then has the codes of four neighbouring columns, one for
// each vector. Both halves of the register load the same 16 bytes. The lower half uses the low 16
// bits of each word, and the upper half uses the high 16 bits. So Reorder moves nothing between the
// halves, and no mask includes the sign bit, which AVX2 cannot convert as unsigned.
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
