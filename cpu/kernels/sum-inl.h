// The sums of one tile, in the order that tbe/internal/lookup/summation.h sets.

// Highway includes this file once for each target.
#if defined(TBE_CPU_SUM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_SUM_INL_H_
#undef TBE_CPU_SUM_INL_H_
#else
#define TBE_CPU_SUM_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "cpu/kernels/decode-inl.h"
#include "cpu/kernels/masked_int4-inl.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/tile-inl.h"
#include "hwy/highway.h"
#include "tbe/internal/lookup/summation.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// With `kInPlace`, rows are read by InPlaceCodes instead of LoadStored.
template <RowFormat kFormat, int kVectors, bool kWeighted, bool kInPlace>
class TileSummer {
 public:
  // A code times an fp16 scale is exact, and no sum of such products overflows.
  static constexpr bool kExactTerms = !kWeighted && kHeaderBytes<kFormat> == 2 * sizeof(uint16_t);
  static_assert(kExactTerms || !kInPlace);

  TileSummer(const RowList& list, int first_vector)
      : rows_(list.rows),
        later_rows_(list.rows + list.prefetching.ahead),
        weights_(list.weights),
        offset_(int64_t{first_vector} * kVectorBytes<kFormat>),
        from_memory_(list.prefetching.from_memory) {}

  // Of the rows from `begin` up to `end`, which are at most kSegmentLength.
  HWY_INLINE Tile<kVectors> Segment(int64_t begin, int64_t end) const {
    Tile<kVectors> sum;
    if (HWY_LIKELY(end - begin <= kRunLength)) {
      sum = Run(begin, end);
    } else {
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Set(Floats(), -0.0F);  // which changes no term
      for (; begin < end; begin += kRunLength) {
        const Tile<kVectors> run = Run(begin, std::min(begin + kRunLength, end));
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Add(sum[v], run[v]);
      }
    }
    if constexpr (kInPlace) {
      InPlaceCodes<kFormat>::Reorder(sum);
    } else {
      TBE_FOR_EACH_VECTOR(v) sum[v] = InOrder<kFormat>(sum[v]);
    }
    return sum;
  }

  // The same as Segment(i, i + 1), in fewer steps.
  HWY_INLINE Tile<kVectors> OneRow(int64_t i) const {
    static_assert(!kInPlace);
    Tile<kVectors> sum;
    if constexpr (kExactTerms) {
      // One rounding does for both sums. They start from +0, which shows in the sign of a zero.
      Prefetch(i);
      const PairVec header = hn::Add(LoadHeader<kFormat>(rows_[i]), hn::Zero(Pair()));
      const uint8_t* tile = TileOf(i);
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(ScaleOf(header), Stored(tile, v), BiasOf(header));
    } else {
      sum = AddRows</*kPrefetch=*/true>(i, i + 1);
    }
    TBE_FOR_EACH_VECTOR(v) sum[v] = InOrder<kFormat>(sum[v]);
    return sum;
  }

 private:
  // A core walks the page tables only for the prefetches in its window of instructions. Where a
  // cache line takes many instructions that is too few, and the prefetches get a loop of their own.
  // On Zen 4 this gains a fifth on large INT4 tables, and would lose a tenth on INT8.
  static constexpr bool kPrefetchApart = TraitsOf(kFormat).bits < 8 && kVectors > 4;

  // Prefetching rows that are in the cache already is free beside the arithmetic, except where
  // there is little of that. On Zen 4 it would cost FP32 a fifth.
  static constexpr bool kPrefetchCosts =
      kFormat == RowFormat::kFp32 || (TraitsOf(kFormat).bits >= 8 && kVectors <= 2);

  HWY_INLINE Tile<kVectors> Run(int64_t begin, int64_t end) const {
    if constexpr (kPrefetchApart) {
      if (from_memory_) {
        for (int64_t i = begin; i < end; ++i) Prefetch(i);
        return AddRows</*kPrefetch=*/false>(begin, end);
      }
    } else if constexpr (kPrefetchCosts) {
      if (!from_memory_) return AddRows</*kPrefetch=*/false>(begin, end);
    }
    return AddRows</*kPrefetch=*/true>(begin, end);
  }

  template <bool kPrefetch>
  HWY_INLINE Tile<kVectors> AddRows(int64_t begin, int64_t end) const {
    Tile<kVectors> sum;
    TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Zero(Floats());
    PairVec headers = hn::Zero(Pair());  // only the biases are of use
    for (int64_t i = begin; i < end; ++i) {
      if constexpr (kPrefetch) Prefetch(i);
      const uint8_t* tile = TileOf(i);
      if constexpr (IsInteger(kFormat)) {
        PairVec header = LoadHeader<kFormat>(rows_[i]);
        if constexpr (kWeighted) {
          const PairVec weight = hn::Set(Pair(), weights_[i]);
          headers = hn::MulAdd(weight, header, headers);
          header = hn::Mul(weight, header);
        } else {
          headers = hn::Add(headers, header);
        }
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(ScaleOf(header), Stored(tile, v), sum[v]);
      } else if constexpr (kWeighted) {
        const FloatVec weight = hn::Set(Floats(), weights_[i]);
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(weight, Stored(tile, v), sum[v]);
      } else {
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Add(sum[v], Stored(tile, v));
      }
    }
    if constexpr (kInPlace) {
      TBE_FOR_EACH_VECTOR(v) {
        sum[v] = hn::MulAdd(sum[v], InPlaceCodes<kFormat>::Unit(v), BiasOf(headers));
      }
    } else if constexpr (IsInteger(kFormat)) {
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Add(sum[v], BiasOf(headers));
    }
    return sum;
  }

  HWY_INLINE void Prefetch(int64_t i) const {
    constexpr int kBytes = kHeaderBytes<kFormat> + kVectors * kVectorBytes<kFormat>;
    PrefetchBytes<kBytes>(later_rows_[i] + offset_);
  }

  HWY_INLINE const uint8_t* TileOf(int64_t i) const {
    const uint8_t* tile = rows_[i] + offset_;
    asm("" : "+r"(tile));  // or GCC keeps each vector's offset in a register of its own
    return tile;
  }

  static HWY_INLINE FloatVec Stored(const uint8_t* tile, int64_t v) {
    if constexpr (kInPlace) {
      return InPlaceCodes<kFormat>::Load(tile + kHeaderBytes<kFormat>, v);
    } else {
      return LoadStored<kFormat>(tile + kHeaderBytes<kFormat> + v * kVectorBytes<kFormat>);
    }
  }

  const uint8_t* const* rows_;
  const uint8_t* const* later_rows_;
  const float* weights_;
  int64_t offset_;  // of the tile, in bytes
  bool from_memory_;
};

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
