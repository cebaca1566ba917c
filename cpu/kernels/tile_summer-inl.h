// This file has the inner loop of the CPU's pooled kernel. It adds up some neighbouring columns of
// a bag's rows in registers, in the order that tbe/internal/lookup/summation.h sets.

// Highway includes this file once for each target.
#if defined(TBE_CPU_TILE_SUMMER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_TILE_SUMMER_INL_H_
#undef TBE_CPU_TILE_SUMMER_INL_H_
#else
#define TBE_CPU_TILE_SUMMER_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "cpu/kernels/in_place-inl.h"
#include "cpu/kernels/output-inl.h"
#include "cpu/kernels/prefetch.h"
#include "hwy/highway.h"
#include "tbe/internal/lookup/summation.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// A Method says how a TileSummer adds up rows. It is a set of the flags below, which all give the
// same bits.
using Method = int;

// The rows have weights.
inline constexpr Method kWeighted = 1;

// The rows are read with InPlace, as far as its blocks fit in the tile.
inline constexpr Method kInPlace = 2;

// The codes are not converted to floats. The bits of an integer below 2^23 are already a float,
// namely that integer times 2^-149, so the FMA can take them as they are. That saves one of three
// instructions, but suits only processors that multiply subnormals at full speed.
//
// The scale is first multiplied by 2^100, so that neither a product nor a sum is subnormal, and
// each rounds as it otherwise would. The sum of a run is then multiplied by the remaining 2^49.
inline constexpr Method kSubnormal = 4;

// A TileSummer adds up one tile of the rows in a RowList. The biases of integer rows are summed
// apart and added once for each run, which saves an instruction for each vector of each row.
template <RowFormat kFormat, int kVectors, Method kMethod>
class TileSummer {
  static constexpr bool Uses(Method flags) { return (kMethod & flags) != 0; }

 public:
  // A code times an fp16 scale is exact in fp32, and no sum of such products overflows.
  static constexpr bool kExactTerms =
      !Uses(kWeighted) && TraitsOf(kFormat).scale == ScaleType::kFp16;

  // If this is set, the sums of a run are off by a power of two until the run ends.
  static constexpr bool kRescales = IsInteger(kFormat) && Uses(kInPlace | kSubnormal);
  static_assert(kExactTerms || !kRescales);
  static_assert(!Uses(kSubnormal) || HWY_TARGET == HWY_AVX2, "AVX-512 masks codes above 2^23");

  explicit TileSummer(const RowList& list)
      : rows_(list.rows),
        later_rows_(list.rows + list.prefetching.ahead),
        weights_(list.weights),
        from_memory_(list.prefetching.from_memory) {}

  // Chooses the tile that starts at vector `first` of each row.
  HWY_INLINE void MoveTo(int64_t first) { offset_ = first * kVectorBytes<kFormat>; }

  // Returns the sum of the rows from `begin` up to `end`, of which there are at most
  // kSegmentLength.
  HWY_INLINE Tile<kVectors> Segment(int64_t begin, int64_t end) const {
    Tile<kVectors> sum;
    if (HWY_LIKELY(end - begin <= kRunLength)) {
      sum = Run(begin, end);
    } else {
      Tile<kVectors> room;
      FloatVec* runs = room.vectors;
      // AVX2 has too few registers for two wide tiles. Hiding the address keeps this one in memory.
      // GCC would otherwise put part of `sum` there, even for short bags.
      if constexpr (HWY_TARGET == HWY_AVX2 && kVectors > 4) asm("" : "+r"(runs));
      TBE_FOR_EACH_VECTOR(v) runs[v] = hn::Set(Floats(), -0.0F);  // Adding to -0 changes no term.
      for (; begin < end; begin += kRunLength) {
        const Tile<kVectors> run = Run(begin, std::min(begin + kRunLength, end));
        TBE_FOR_EACH_VECTOR(v) runs[v] = hn::Add(runs[v], run[v]);
      }
      TBE_FOR_EACH_VECTOR(v) sum[v] = runs[v];
    }
    Reorder(sum);
    return sum;
  }

  // Returns the same as Segment(i, i + 1), in fewer steps.
  HWY_INLINE Tile<kVectors> OneRow(int64_t i) const {
    static_assert(!kRescales);
    Tile<kVectors> sum;
    if constexpr (kExactTerms) {
      // The product is exact, so one FMA rounds as the two separate sums would. Those start from
      // +0, and adding +0 to the header gives a zero the same sign as there.
      Prefetch<Lines::kAll>(i);
      const PairVec header = hn::Add(LoadHeader<kFormat>(rows_[i]), hn::Zero(Pair()));
      const uint8_t* tile = TileOf(i);
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(ScaleOf(header), Stored(tile, v), BiasOf(header));
    } else {
      sum = AddRows<Lines::kAll>(i, i + 1);
    }
    Reorder(sum);
    return sum;
  }

 private:
  // This says which cache lines of a tile are prefetched.
  enum class Lines : uint8_t { kNone, kEveryOther, kAll };

  // A core walks the page tables only for the prefetches that are in its window of instructions.
  // Where a cache line of codes takes many instructions, that window holds too few, so the
  // prefetches get a loop of their own. On Zen 4 this gains a fifth on large INT4 tables, and would
  // lose a tenth on INT8.
  static constexpr bool kPrefetchApart = TraitsOf(kFormat).bits < 8 && kVectors > 4;

  // Returns the lines to prefetch if the tables fit in the cache, where a prefetch pays only if
  // there is arithmetic to hide it. With AVX2 on Zen 3, short bags are up to a fifth slower without
  // any, but float rows are a tenth faster with half. With AVX-512 on Zen 4, prefetching would cost
  // FP32 a fifth.
  static constexpr Lines LinesInCache() {
    constexpr int kBits = TraitsOf(kFormat).bits;
    if (HWY_TARGET == HWY_AVX2)
      return kBits >= 16 || kVectors <= 2 ? Lines::kEveryOther : Lines::kAll;
    return kBits == 32 || (kBits >= 8 && kVectors <= 2) ? Lines::kNone : Lines::kAll;
  }

  // Returns whether vector `v` of the tile is read with InPlace.
  static constexpr bool IsInPlace(int64_t v) {
    if constexpr (Uses(kInPlace)) return v < kVectors - kVectors % InPlace<kFormat>::kBlockVectors;
    return false;
  }

  HWY_INLINE Tile<kVectors> Run(int64_t begin, int64_t end) const {
    if constexpr (kPrefetchApart || LinesInCache() != Lines::kAll) {
      if (!from_memory_) return AddRows<LinesInCache()>(begin, end);
    }
    if constexpr (kPrefetchApart) {
      for (int64_t i = begin; i < end; ++i) Prefetch<Lines::kAll>(i);
    }
    return AddRows<kPrefetchApart ? Lines::kNone : Lines::kAll>(begin, end);
  }

  template <Lines kLines>
  HWY_INLINE Tile<kVectors> AddRows(int64_t begin, int64_t end) const {
    Tile<kVectors> sum;
    TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Zero(Floats());
    PairVec headers = hn::Zero(Pair());  // Only the sum of the biases is used.
    for (int64_t i = begin; i < end; ++i) {
      Prefetch<kLines>(i);
      const uint8_t* tile = TileOf(i);
      if constexpr (IsInteger(kFormat)) {
        PairVec header = LoadHeader<kFormat>(rows_[i]);
        if constexpr (Uses(kWeighted)) {
          const PairVec weight = hn::Set(Pair(), weights_[i]);
          headers = hn::MulAdd(weight, header, headers);
          header = hn::Mul(weight, header);
        } else {
          headers = hn::Add(headers, header);
          if constexpr (Uses(kSubnormal)) header = hn::Mul(header, hn::Set(Pair(), 0x1p100F));
        }
#if HWY_TARGET == HWY_AVX2
        // If registers run out, this makes GCC give up a constant's and not this sum's.
        asm("" : "+x"(headers.raw));
#endif
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(ScaleOf(header), Stored(tile, v), sum[v]);
      } else if constexpr (Uses(kWeighted)) {
        const FloatVec weight = hn::Set(Floats(), weights_[i]);
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(weight, Stored(tile, v), sum[v]);
      } else {
        TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Add(sum[v], Stored(tile, v));
      }
    }
    if constexpr (kRescales) {
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::MulAdd(sum[v], Unit(v), BiasOf(headers));
    } else if constexpr (IsInteger(kFormat)) {
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Add(sum[v], BiasOf(headers));
    }
    return sum;
  }

  template <Lines kLines>
  HWY_INLINE void Prefetch(int64_t i) const {
    constexpr int kBytes = kHeaderBytes<kFormat> + kVectors * kVectorBytes<kFormat>;
    if constexpr (kLines == Lines::kAll) {
      PrefetchBytes<kBytes>(later_rows_[i] + offset_);
    } else if constexpr (kLines == Lines::kEveryOther) {
      const uint8_t* tile = later_rows_[i] + offset_;
      HWY_UNROLL(4)
      for (int at = 0; at < kBytes; at += 2 * kCacheLine) PrefetchLine(tile + at);
    }
  }

  HWY_INLINE const uint8_t* TileOf(int64_t i) const {
    const uint8_t* tile = rows_[i] + offset_;
    // Without this, GCC keeps each vector's offset in a register of its own.
    asm("" : "+r"(tile));
    return tile;
  }

  static HWY_INLINE FloatVec Stored(const uint8_t* tile, int64_t v) {
    const uint8_t* bytes = tile + kHeaderBytes<kFormat>;
    if constexpr (Uses(kInPlace)) {
      if (IsInPlace(v)) {
        const auto words = InPlace<kFormat>::Load(bytes, v);
        return Uses(kSubnormal) ? hn::BitCast(Floats(), words) : InPlace<kFormat>::Convert(words);
      }
    }
    bytes += v * kVectorBytes<kFormat>;
    if constexpr (Uses(kSubnormal)) {
      return hn::BitCast(Floats(), LoadCodes<TraitsOf(kFormat).bits>(bytes));
    } else {
      return LoadStored<kFormat>(bytes);
    }
  }

  // Returns what a run's sum of vector `v` must be multiplied by.
  static HWY_INLINE FloatVec Unit(int64_t v) {
    const FloatVec unit = hn::Set(Floats(), Uses(kSubnormal) ? 0x1p49F : 1.0F);
    if constexpr (Uses(kInPlace)) {
      if (IsInPlace(v)) return hn::Mul(unit, InPlace<kFormat>::Unit(v));
    }
    return unit;
  }

  // Puts the sums in the order of the columns.
  static HWY_INLINE void Reorder(Tile<kVectors>& sum) {
    TBE_FOR_EACH_VECTOR(v) {
      if (!IsInPlace(v)) {
        sum[v] = InOrder<kFormat>(sum[v]);
      } else if constexpr (Uses(kInPlace)) {
        if (v % InPlace<kFormat>::kBlockVectors == 0) InPlace<kFormat>::Reorder(&sum[v]);
      }
    }
  }

  const uint8_t* const* rows_;
  const uint8_t* const* later_rows_;
  const float* weights_;
  int64_t offset_ = 0;  // of the tile, in bytes
  bool from_memory_;
};

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
