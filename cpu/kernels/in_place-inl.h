// This file has faster ways for the pooled kernel to read INT4 and BF16 rows. An element is masked
// where it lies in a 32-bit word, instead of being moved to the lane of its column. Its sum may
// then be in the wrong lane, and a sum of codes is too large by a power of two. Both are put right
// once, after the last row.
//
// The power of two changes no bit as long as no sum overflows or is subnormal. This holds for fp16
// scales without weights, where every term is a multiple of 2^-24 and below 2^48.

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
#include "cpu/kernels/output-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// InPlace reads the elements of a tile by masking. Each specialization has these members:
//   kBlockVectors   is how many vectors share a load. Only the whole blocks of a tile are masked.
//   Load(bytes, v)  returns vector `v` of the tile that starts at `bytes`, as 32-bit words.
//   Convert(words)  turns those into floats.
//   Reorder(sums)   puts the sums of a block in the order of the columns.
// Those for codes have two more:
//   kLongBag        is the mean length of bags from which masking repays Reorder.
//   Unit(v)         returns what the sum of vector `v` must be multiplied by.
//
// INT8 has none. On Zen 4 it would gain 5 to 10% on bags of 200 ids on an idle core, but lose up to
// 7% on a busy one, and 20 to 30% on bags of two.
template <RowFormat kFormat>
struct InPlace;

// A BF16 value is the upper half of a float. So a mask gives the odd columns of two vectors, and a
// shift gives the even ones.
template <>
struct InPlace<RowFormat::kBf16> {
  static constexpr int kBlockVectors = 2;

  static HWY_INLINE hn::Vec<Words> Load(const uint8_t* bytes, int64_t v) {
    const auto pairs = LoadBytes(Words(), bytes + (v - v % 2) * kVectorBytes<RowFormat::kBf16>);
    return v % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(Words(), 0xFFFF0000));
  }

  static HWY_INLINE FloatVec Convert(hn::Vec<Words> words) { return hn::BitCast(Floats(), words); }

  static HWY_INLINE void Reorder(FloatVec* sums) {
    const FloatVec even = sums[0];
    sums[0] = hn::InterleaveWholeLower(Floats(), even, sums[1]);
    sums[1] = hn::InterleaveWholeUpper(Floats(), even, sums[1]);
  }
};

#if HWY_TARGET == HWY_AVX3

// With AVX-512, each lane masks the code that LoadCodes would shift, so the lanes have the
// same order as there. Sixteen codes take three instructions. On Zen 4 that is a tenth faster than
// shifting, and nearly a third faster than building the floats with bit operations.
template <>
struct InPlace<RowFormat::kInt4> {
  static constexpr int kBlockVectors = 1;
  static constexpr int64_t kLongBag = 2;

  static HWY_INLINE hn::Vec<Words> Load(const uint8_t* codes, int64_t v) {
    static constexpr uint32_t kMasks[] = {
        0xF,     0xF,     0xF0,     0xF0,     0xF00,     0xF00,     0xF000,     0xF000,
        0xF0000, 0xF0000, 0xF00000, 0xF00000, 0xF000000, 0xF000000, 0xF0000000, 0xF0000000};
    uint64_t word;
    std::memcpy(&word, codes + v * kVectorBytes<RowFormat::kInt4>, sizeof(word));
    const auto words = hn::BitCast(Words(), hn::Set(hn::Repartition<uint64_t, Words>(), word));
    return hn::And(words, hn::LoadU(Words(), kMasks));
  }

  static HWY_INLINE FloatVec Convert(hn::Vec<Words> codes) {
    return hn::ConvertTo(Floats(), codes);
  }

  static HWY_INLINE FloatVec Unit(int64_t /*v*/) {
    static constexpr float kUnits[] = {1,        1,        0x1p-4F,  0x1p-4F,  0x1p-8F,  0x1p-8F,
                                       0x1p-12F, 0x1p-12F, 0x1p-16F, 0x1p-16F, 0x1p-20F, 0x1p-20F,
                                       0x1p-24F, 0x1p-24F, 0x1p-28F, 0x1p-28F};
    return hn::LoadU(Floats(), kUnits);
  }

  static HWY_INLINE void Reorder(FloatVec* sums) { *sums = InOrder<RowFormat::kInt4>(*sums); }
};

#elif HWY_TARGET == HWY_AVX2

// With AVX2, four vectors share one load and one shift, which on Zen 4 takes a quarter less time
// than a load and a shift for each. A lane then has the codes of four neighbouring columns, one for
// each vector. Both halves of the register load the same 16 bytes. The lower half uses the low 16
// bits of each word, and the upper half uses the high 16 bits. So Reorder moves nothing between the
// halves, and no mask includes the sign bit, which AVX2 cannot convert as unsigned.
template <>
struct InPlace<RowFormat::kInt4> {
  static constexpr int kBlockVectors = 4;
  static constexpr int64_t kLongBag = 5;

  static HWY_INLINE hn::Vec<Words> Load(const uint8_t* codes, int64_t v) {
    static constexpr uint32_t kShifts[] = {0, 0, 0, 0, 16, 16, 16, 16};
    const uint8_t* bytes = codes + (v - v % kBlockVectors) * kVectorBytes<RowFormat::kInt4>;
    const auto twice = hn::LoadDup128(hn::Repartition<uint8_t, Words>(), bytes);
    const auto block = hn::Shr(hn::BitCast(Words(), twice), hn::LoadU(Words(), kShifts));
    return hn::And(block, hn::Set(Words(), 0xFU << FirstBit(v)));
  }

  static HWY_INLINE FloatVec Convert(hn::Vec<Words> codes) { return ToFloats(codes); }

  static HWY_INLINE FloatVec Unit(int64_t v) {
    return hn::Set(Floats(), 1.0F / static_cast<float>(1 << FirstBit(v)));
  }

  static HWY_INLINE void Reorder(FloatVec* sums) {
    const Tile<2> even = Interleave(sums[0], sums[2]);
    const Tile<2> odd = Interleave(sums[1], sums[3]);
    const Tile<2> first = Interleave(even[0], odd[0]);
    const Tile<2> second = Interleave(even[1], odd[1]);
    sums[0] = first[0];
    sums[1] = first[1];
    sums[2] = second[0];
    sums[3] = second[1];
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
