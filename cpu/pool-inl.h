// The pooled kernel. A row is cut into tiles of up to kMaxTileVectors vectors, and the sums of a
// tile stay in registers from the first id of a bag to its last.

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

#include "hwy/highway.h"
#include "tbe/cpu/decode-inl.h"
#include "tbe/cpu/prefetch.h"
#include "tbe/cpu/store-inl.h"
#include "tbe/summation.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Enough independent sums to hide the latency of two FMA units.
inline constexpr int kMaxTileVectors = 8;

template <int kVectors>
struct Tile {
  FloatVec vectors[kVectors];
};

// Sums the tile that starts `offset` bytes into the elements of the rows from `begin` up to `end`.
template <RowFormat kFormat, int kVectors>
HWY_INLINE Tile<kVectors> SumRun(const RowList& list, int64_t begin, int64_t end, int64_t offset) {
  constexpr int kBytes = kVectorBytes<kFormat>;
  Tile<kVectors> sum;
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors; ++v) sum.vectors[v] = hn::Zero(Floats());
  PairVec headers = hn::Zero(Pair());  // only the biases are of use
  const uint8_t* const* later_rows = list.rows + list.ahead;
  for (int64_t i = begin; i < end; ++i) {
    PrefetchRow<kHeaderBytes<kFormat> + kVectors * kBytes>(later_rows[i] + offset);
    const uint8_t* row = list.rows[i];
    FloatVec factor;
    if constexpr (IsInteger(kFormat)) {
      const PairVec header = LoadHeader<kFormat>(row);
      const PairVec weight = hn::Set(Pair(), list.weights[i]);
      factor = ScaleOf(hn::Mul(weight, header));
      headers = hn::MulAdd(weight, header, headers);
    } else {
      factor = hn::Set(Floats(), list.weights[i]);
    }
    const uint8_t* elements = row + kHeaderBytes<kFormat> + offset;
    HWY_UNROLL(8)
    for (int64_t v = 0; v < kVectors; ++v) {
      sum.vectors[v] =
          hn::MulAdd(factor, LoadStored<kFormat>(elements + v * kBytes), sum.vectors[v]);
    }
  }
  if constexpr (IsInteger(kFormat)) {
    const FloatVec biases = BiasOf(headers);
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) sum.vectors[v] = hn::Add(sum.vectors[v], biases);
  }
  return sum;
}

template <RowFormat kFormat, int kVectors>
HWY_INLINE Tile<kVectors> SumSegment(const RowList& list, int64_t begin, int64_t end,
                                     int64_t offset) {
  Tile<kVectors> sum =
      SumRun<kFormat, kVectors>(list, begin, std::min(begin + kRunLength, end), offset);
  for (begin += kRunLength; HWY_UNLIKELY(begin < end); begin += kRunLength) {
    const Tile<kVectors> run =
        SumRun<kFormat, kVectors>(list, begin, std::min(begin + kRunLength, end), offset);
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) sum.vectors[v] = hn::Add(sum.vectors[v], run.vectors[v]);
  }
  return sum;
}

// Only the last vector of a tile can pass the end of a row of `dim` columns.
template <FloatType kType, int kVectors>
HWY_INLINE void StoreTile(const Tile<kVectors>& tile, int64_t column, int dim, uint8_t* row) {
  BitsOf<kType>* to = reinterpret_cast<BitsOf<kType>*>(row) + column;
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors - 1; ++v, to += kLanes) StoreAll<kType>(tile.vectors[v], to);
  if (HWY_LIKELY(column + int64_t{kVectors} * kLanes <= dim)) {
    StoreAll<kType>(tile.vectors[kVectors - 1], to);
  } else {
    StoreFirst<kType>(tile.vectors[kVectors - 1], dim % kLanes, to);
  }
}

// The arguments are copies, which a store to the output cannot be taken to change.
template <RowFormat kFormat, int kVectors>
int32_t PoolInTiles(const RowList list, const BagList bags, const Destination out) {
  const int64_t last_tile = DivideUp(list.dim, kLanes) - kVectors;  // may overlap the one before
  const int32_t first_id = bags.offsets[0];
  uint8_t* to = out.data;
  int64_t begin = 0;
  int32_t bag = 0;
  for (; bag < bags.count && bags.offsets[bag + 1] <= bags.limit; ++bag, to += out.stride) {
    const int64_t end = bags.offsets[bag + 1] - first_id;
    for (int64_t tile = 0;; tile = std::min(tile + kVectors, last_tile)) {
      Tile<kVectors> sum =
          SumSegment<kFormat, kVectors>(list, begin, end, tile * kVectorBytes<kFormat>);
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) sum.vectors[v] = InOrder<kFormat>(sum.vectors[v]);
      if (bags.mean && begin != end) {
        const FloatVec factor = hn::Set(Floats(), 1.0F / static_cast<float>(end - begin));
        HWY_UNROLL(8)
        for (int v = 0; v < kVectors; ++v) sum.vectors[v] = hn::Mul(sum.vectors[v], factor);
      }
      if (out.type == FloatType::kF32) {
        StoreTile<FloatType::kF32>(sum, tile * kLanes, list.dim, to);
      } else if (out.type == FloatType::kF16) {
        StoreTile<FloatType::kF16>(sum, tile * kLanes, list.dim, to);
      } else {
        StoreTile<FloatType::kBf16>(sum, tile * kLanes, list.dim, to);
      }
      if (HWY_LIKELY(tile == last_tile)) break;
    }
    begin = end;
  }
  return bag;
}

// Takes the fewest tiles that cover a row, and then the narrowest.
template <RowFormat kFormat, int... kIndex>
int32_t PoolFormat(const RowList& list, const BagList& bags, const Destination& out,
                   std::integer_sequence<int, kIndex...> /*widths*/) {
  static constexpr decltype(&PoolInTiles<kFormat, 1>) kByWidth[] = {
      PoolInTiles<kFormat, kIndex + 1>...};
  const int64_t vectors = DivideUp(list.dim, kLanes);
  return kByWidth[DivideUp(vectors, DivideUp(vectors, kMaxTileVectors)) - 1](list, bags, out);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
