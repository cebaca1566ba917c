// The pooled kernel: the loops over the tiles of a row, and over bags.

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
#include "cpu/kernels/sum-inl.h"
#include "cpu/kernels/tile-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Whether each of the first `count` bags has one id, as many features have in every sample.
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
    uint8_t* tile = out.data + first * SizeOf(out.type);
    for (int32_t bag = 0; bag < result.bags; ++bag, tile += out.stride) {
      if (out.type == FloatType::kF32) MakeNansCanonical<FloatType::kF32>(tile, columns);
      if (out.type == FloatType::kF16) MakeNansCanonical<FloatType::kF16>(tile, columns);
    }
  }
  return result.bags;
}

// `by_width` has the kernels for tiles of 1 to kMaxTileVectors vectors. Takes the fewest tiles that
// cover a row, and then the narrowest; the last may overlap the one before.
inline int32_t PoolInTiles(const TileKernel* by_width, const RowList& all_rows, const BagList& bags,
                           const Destination& all_out) {
  const auto vectors = static_cast<int>(DivideUp(all_rows.dim, kLanes));
  if (vectors <= kMaxTileVectors) {
    return RunTile(by_width[vectors - 1], vectors, all_rows, bags, 0, all_out);
  }
  const auto width = static_cast<int>(DivideUp(vectors, DivideUp(vectors, kMaxTileVectors)));
  int32_t bag = 0;
  while (bag < bags.count && bags.offsets[bag + 1] <= bags.limit) {
    // A few bags at a time, so that the tiles of a row are read soon after one another.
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
