// This file has the CPU's pooled kernel. It cuts a row into tiles of up to eight vectors. For each
// tile, it goes through the bags and adds up their rows in registers, in the order that
// tbe/internal/lookup/summation.h sets.

// Highway includes this file once for each target.
#if defined(TBE_CPU_POOL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_POOL_INL_H_
#undef TBE_CPU_POOL_INL_H_
#else
#define TBE_CPU_POOL_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cpu/kernels/masked_int4-inl.h"
#include "cpu/kernels/output-inl.h"
#include "cpu/kernels/prefetch.h"
#include "hwy/highway.h"
#include "tbe/internal/lookup/summation.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// A TileSummer adds up one tile of the rows in a RowList. The biases of integer rows are summed
// apart and added once for each run, which saves an instruction for each vector of each row. With
// `kInPlace`, it reads the rows with InPlaceCodes instead of LoadStored.
template <RowFormat kFormat, int kVectors, bool kWeighted, bool kInPlace>
class TileSummer {
 public:
  // A code times an fp16 scale is exact in fp32, and no sum of such products overflows.
  static constexpr bool kExactTerms = !kWeighted && TraitsOf(kFormat).scale == ScaleType::kFp16;
  static_assert(kExactTerms || !kInPlace);

  TileSummer(const RowList& list, int first_vector)
      : rows_(list.rows),
        later_rows_(list.rows + list.prefetching.ahead),
        weights_(list.weights),
        offset_(int64_t{first_vector} * kVectorBytes<kFormat>),
        from_memory_(list.prefetching.from_memory) {}

  // Returns the sum of the rows from `begin` up to `end`, of which there are at most
  // kSegmentLength.
  HWY_INLINE Tile<kVectors> Segment(int64_t begin, int64_t end) const {
    Tile<kVectors> sum;
    if (HWY_LIKELY(end - begin <= kRunLength)) {
      sum = Run(begin, end);
    } else {
      TBE_FOR_EACH_VECTOR(v) sum[v] = hn::Set(Floats(), -0.0F);  // Adding to -0 changes no term.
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

  // Returns the same as Segment(i, i + 1), in fewer steps.
  HWY_INLINE Tile<kVectors> OneRow(int64_t i) const {
    static_assert(!kInPlace);
    Tile<kVectors> sum;
    if constexpr (kExactTerms) {
      // The product is exact, so one FMA rounds as the two separate sums would. Those start from
      // +0, and adding +0 to the header gives a zero the same sign as there.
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
  // A core walks the page tables only for the prefetches that are in its window of instructions.
  // Where a cache line of codes takes many instructions, that window holds too few, so the
  // prefetches get a loop of their own. On Zen 4 this gains a fifth on large INT4 tables, and would
  // lose a tenth on INT8.
  static constexpr bool kPrefetchApart = TraitsOf(kFormat).bits < 8 && kVectors > 4;

  // Prefetching rows that are in the cache already costs next to nothing, unless there is little
  // arithmetic to hide it. On Zen 4 it would cost FP32 a fifth. Leaving it out changes the speed of
  // wider FP16 tiles by at most 4%.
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
    PairVec headers = hn::Zero(Pair());  // Only the sum of the biases is used.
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
    // Without this, GCC keeps each vector's offset in a register of its own.
    asm("" : "+r"(tile));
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

// Returns whether each of the first `count` bags has exactly one id, as is true of many features.
// It says no if there are too few bags to fill a vector.
inline bool IsOneHot(const int32_t* offsets, int32_t count) {
  if (count < kLanes || offsets[count] - offsets[0] != count) return false;
  const LanesOf<int32_t> d;
  auto empty = hn::MaskFalse(d);
  for (int32_t next = 0; next < count; next += kLanes) {
    const int32_t* at = offsets + std::min(next, count - kLanes);
    empty = hn::Or(empty, hn::Eq(hn::LoadU(d, at), hn::LoadU(d, at + 1)));
  }
  return hn::AllFalse(d, empty);
}

// A TileResult says how many bags PoolTile has pooled, and whether it may have written a NaN.
struct TileResult {
  int32_t bags;
  bool may_have_nan;
};

// Pools the tile that starts at vector `first_vector` of each row.
template <RowFormat kFormat, int kVectors, bool kWeighted, bool kInPlace = false>
TileResult PoolTile(const RowList& list, const BagList& bags, int first_vector,
                    const Destination& out) {
  using Summer = TileSummer<kFormat, kVectors, kWeighted, kInPlace>;
  const Summer summer(list, first_vector);
  TileWriter<kVectors, Summer::kExactTerms> writer(out, list.dim, first_vector, bags.mean);
  const int32_t first_id = bags.offsets[0];
  const int32_t limit = bags.limit - first_id;
  if constexpr (!kWeighted && !kInPlace) {
    if (const int32_t count = std::min(bags.count, limit); IsOneHot(bags.offsets, count)) {
      for (int64_t i = 0; i < count; ++i) writer.Write(summer.OneRow(i), 1);
      return {count, writer.may_have_nan()};
    }
  }
  const int32_t* const ends = bags.offsets + 1;
  const int32_t* const stop = ends + bags.count;
  const int32_t* next = ends;
  for (int64_t begin = 0; next != stop && *next - first_id <= limit; ++next) {
    const int64_t end = *next - first_id;
    writer.Write(summer.Segment(begin, end), end - begin);
    begin = end;
  }
  return {static_cast<int32_t>(next - ends), writer.may_have_nan()};
}

using TileKernel = TileResult (*)(const RowList&, const BagList&, int, const Destination&);

inline int32_t RunTile(TileKernel kernel, int vectors, const RowList& list, const BagList& bags,
                       int first_vector, const Destination& out) {
  const TileResult result = kernel(list, bags, first_vector, out);
  if (HWY_UNLIKELY(result.may_have_nan)) {
    const int64_t first = int64_t{first_vector} * kLanes;
    const int columns = std::min(vectors * kLanes, static_cast<int>(list.dim - first));
    MakeNansCanonical(out, result.bags, first, columns);
  }
  return result.bags;
}

// Pools the bags tile by tile, and returns how many it has pooled. `by_width` has the kernels for
// tiles of 1 to kMaxTileVectors vectors. It takes the fewest tiles that cover a row, and makes them
// as narrow as it can. The last tile may overlap the one before.
inline int32_t PoolInTiles(const TileKernel* by_width, const RowList& all_rows, const BagList& bags,
                           const Destination& all_out) {
  const auto vectors = static_cast<int>(DivideUp(all_rows.dim, kLanes));
  if (vectors <= kMaxTileVectors) {
    return RunTile(by_width[vectors - 1], vectors, all_rows, bags, 0, all_out);
  }
  const auto width = static_cast<int>(DivideUp(vectors, DivideUp(vectors, kMaxTileVectors)));
  int32_t bag = 0;
  while (bag < bags.count && bags.offsets[bag + 1] <= bags.limit) {
    // It takes a few bags at a time, so that a row is still in the cache when its next tile is
    // read.
    constexpr int kGroupIds = 64;
    const int32_t* offsets = bags.offsets + bag;
    BagList group = {offsets, bags.count - bag,
                     std::clamp(offsets[0] + kGroupIds, offsets[1], bags.limit), bags.mean};
    RowList list = all_rows;
    list.rows += offsets[0] - bags.offsets[0];
    if (list.weights != nullptr) list.weights += offsets[0] - bags.offsets[0];
    Destination out = all_out;
    out.data += bag * out.stride;
    for (int first = 0; first < vectors; first += width) {
      group.count =
          RunTile(by_width[width - 1], width, list, group, std::min(first, vectors - width), out);
    }
    bag += group.count;
  }
  return bag;
}

// This is Kernels::pool for one format. It chooses among the weighted, the unweighted and the
// masking kernels.
template <RowFormat kFormat, int... kIndex>
int32_t PoolFormat(const RowList& list, const BagList& bags, const Destination& out,
                   std::integer_sequence<int, kIndex...> /*widths*/) {
  static constexpr TileKernel kUnweighted[] = {PoolTile<kFormat, kIndex + 1, false>...};
  static constexpr TileKernel kWeighted[] = {PoolTile<kFormat, kIndex + 1, true>...};
  if constexpr (kCanMaskInPlace<kFormat>) {
    using Codes = InPlaceCodes<kFormat>;
    static constexpr TileKernel kLongBags[] = {
        PoolTile<kFormat, kIndex + 1, false, (kIndex + 1) % Codes::kBlockVectors == 0>...};
    const int64_t ids = bags.offsets[bags.count] - bags.offsets[0];
    if (list.weights == nullptr && ids >= Codes::kLongBag * bags.count) {
      return PoolInTiles(kLongBags, list, bags, out);
    }
  }
  return PoolInTiles(list.weights != nullptr ? kWeighted : kUnweighted, list, bags, out);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
