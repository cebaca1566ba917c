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
    const uint8_t* elements = row + offset;
    asm("" : "+r"(elements));  // or GCC keeps each vector's offset in a register of its own
    HWY_UNROLL(8)
    for (int64_t v = 0; v < kVectors; ++v) {
      sum.vectors[v] =
          hn::MulAdd(factor, LoadStored<kFormat>(elements + kHeaderBytes<kFormat> + v * kBytes),
                     sum.vectors[v]);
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

template <int kVectors>
HWY_INLINE bool HasNan(const Tile<kVectors>& tile) {
  auto nans = hn::IsEitherNaN(tile.vectors[0], tile.vectors[kVectors - 1]);
  HWY_UNROLL(8)
  for (int v = 1; 2 * v < kVectors; ++v) {
    nans = hn::Or(nans, hn::IsEitherNaN(tile.vectors[v], tile.vectors[kVectors - 1 - v]));
  }
  return !hn::AllFalse(Floats(), nans);
}

// `rest` is the count of columns in the last vector, or 0 if it is full.
template <FloatType kType, int kVectors>
HWY_INLINE void StoreTile(Tile<kVectors> tile, int rest, const Destination& out) {
  if (HWY_UNLIKELY(HasNan(tile))) {
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) tile.vectors[v] = WithCanonicalNans<kType>(tile.vectors[v]);
  }
  constexpr int kBytes = kVectors * kLanes * SizeOf(kType);
  auto* to = reinterpret_cast<BitsOf<kType>*>(out.data);
  if constexpr (kCanStream && kBytes % kCacheLine == 0) {
    if (out.streaming) {
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v, to += kLanes) StreamAll<kType>(tile.vectors[v], to);
      return;
    }
  }
  // One feature's outputs are a whole sample apart, which is too far for the processor to foresee.
  constexpr int kBagsAhead = 4;
  HWY_UNROLL(8)
  for (int at = 0; at < kBytes; at += kCacheLine) {
    __builtin_prefetch(out.data + kBagsAhead * out.stride + at);
  }
  HWY_UNROLL(8)
  for (int v = 0; v < kVectors - 1; ++v, to += kLanes) StoreAll<kType>(tile.vectors[v], to);
  if (HWY_LIKELY(rest == 0)) {
    StoreAll<kType>(tile.vectors[kVectors - 1], to);
  } else {
    StoreFirst<kType>(tile.vectors[kVectors - 1], rest, to);
  }
}

// Pools the tile that starts at vector `first_vector` of each row.
template <RowFormat kFormat, int kVectors>
int32_t PoolTile(const RowList& given_list, const BagList& given_bags, const Destination& given_out,
                 int first_vector) {
  // Copies, which a store to the output cannot be taken to change.
  const RowList list = given_list;
  const BagList bags = given_bags;
  Destination out = given_out;
  const int64_t offset = int64_t{first_vector} * kVectorBytes<kFormat>;
  const int rest = (first_vector + kVectors) * kLanes <= list.dim ? 0 : list.dim % kLanes;
  const int32_t first_id = bags.offsets[0];
  out.data += int64_t{first_vector} * kLanes * SizeOf(out.type);
  out.streaming = rest == 0 && ShouldStream(out, kCacheLine);
  int64_t begin = 0;
  int64_t bag = 0;
  for (; bag < bags.count && bags.offsets[bag + 1] <= bags.limit; ++bag, out.data += out.stride) {
    const int64_t end = bags.offsets[bag + 1] - first_id;
    Tile<kVectors> sum = SumSegment<kFormat, kVectors>(list, begin, end, offset);
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) sum.vectors[v] = InOrder<kFormat>(sum.vectors[v]);
    if (bags.mean && begin != end) {
      const FloatVec factor = hn::Set(Floats(), 1.0F / static_cast<float>(end - begin));
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) sum.vectors[v] = hn::Mul(sum.vectors[v], factor);
    }
    if (out.type == FloatType::kF32) {
      StoreTile<FloatType::kF32>(sum, rest, out);
    } else if (out.type == FloatType::kF16) {
      StoreTile<FloatType::kF16>(sum, rest, out);
    } else {
      StoreTile<FloatType::kBf16>(sum, rest, out);
    }
    begin = end;
  }
  return static_cast<int32_t>(bag);
}

using TileKernel = int32_t (*)(const RowList&, const BagList&, const Destination&, int);

// `by_width` has the kernels for tiles of 1 to kMaxTileVectors vectors. Takes the fewest tiles that
// cover a row, and then the narrowest; the last may overlap the one before.
inline int32_t PoolInTiles(const TileKernel* by_width, RowList list, BagList bags,
                           Destination out) {
  const auto vectors = static_cast<int>(DivideUp(list.dim, kLanes));
  if (vectors <= kMaxTileVectors) return by_width[vectors - 1](list, bags, out, 0);
  const auto width = static_cast<int>(DivideUp(vectors, DivideUp(vectors, kMaxTileVectors)));
  // A few bags at a time, so that the tiles of a row are read soon after one another.
  constexpr int kGroupIds = 32;
  const int32_t count = bags.count;
  while (bags.count != 0 && bags.offsets[1] <= bags.limit) {
    BagList group = bags;
    group.limit = std::clamp(bags.offsets[0] + kGroupIds, bags.offsets[1], bags.limit);
    group.count = by_width[width - 1](list, group, out, 0);
    for (int first = width; first < vectors; first += width) {
      by_width[width - 1](list, group, out, std::min(first, vectors - width));
    }
    const int32_t ids = bags.offsets[group.count] - bags.offsets[0];
    list.rows += ids;
    list.weights += ids;
    bags.offsets += group.count;
    bags.count -= group.count;
    out.data += group.count * out.stride;
  }
  return count - bags.count;
}

template <RowFormat kFormat, int... kIndex>
int32_t PoolFormat(const RowList& list, const BagList& bags, const Destination& out,
                   std::integer_sequence<int, kIndex...> /*widths*/) {
  static constexpr TileKernel kByWidth[] = {PoolTile<kFormat, kIndex + 1>...};
  return PoolInTiles(kByWidth, list, bags, out);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
