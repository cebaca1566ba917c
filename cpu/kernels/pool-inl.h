// This file has the CPU's pooled kernel. It cuts a row into tiles, each of which is as many vectors
// as the registers can hold. For each bag, it adds up one tile after another and writes it.

// Highway includes this file once for each target.
#if defined(TBE_CPU_POOL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TBE_CPU_POOL_INL_H_
#undef TBE_CPU_POOL_INL_H_
#else
#define TBE_CPU_POOL_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "cpu/kernels/output-inl.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/tile_summer-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tbe::cpu::HWY_NAMESPACE {

// Eight independent sums are enough to hide the latency of two FMA units.
inline constexpr int kTileVectors = 8;

// Returns the most vectors that a tile may have. Each tile of a row costs another pass over the
// bag, which matters most with the short vectors of AVX2. So there the formats that need few
// registers for decoding get wider tiles. Doing that for all formats would take too long to
// compile.
constexpr int MaxTileVectors(RowFormat format, Method method) {
  constexpr int kWideTileVectors = 13;  // of the 16 registers
  const bool decodes_simply = TraitsOf(format).bits >= 8 && format != RowFormat::kFp8;
  const bool is_wide = HWY_TARGET == HWY_AVX2 && decodes_simply && (method & kWeighted) == 0;
  return is_wide ? kWideTileVectors : kTileVectors;
}

// Returns how many vectors the tiles of a row have, which is at most `most`. Unless tiles of the
// usual width fit exactly, it takes the fewest that cover the row, and makes them as narrow as it
// can. The last tile may then overlap the one before.
inline int TileVectorsFor(int dim, int most) {
  const int vectors = (dim + kLanes - 1) / kLanes;
  if (vectors <= most) return vectors;
  if (vectors % kTileVectors == 0) return kTileVectors;
  const int tiles = (vectors + most - 1) / most;
  return (vectors + tiles - 1) / tiles;
}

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

// Returns `bags`, after correcting any NaNs that the writer has stored for that many bags.
template <typename Writer>
HWY_INLINE int32_t Finish(const Writer& writer, int32_t bags, int dim, const Destination& out) {
  if (HWY_UNLIKELY(writer.may_have_nan())) MakeNansCanonical(out, bags, dim);
  return bags;
}

// This is Kernels::pool for tiles of `kVectors` vectors. It finishes a bag before it starts the
// next. So the output is written in order, and the processor can predict where the bag ends once it
// has seen the first tile.
template <RowFormat kFormat, int kVectors, Method kMethod>
int32_t PoolTiles(const RowList& list, const BagList& bags, const Destination& out) {
  using Summer = TileSummer<kFormat, kVectors, kMethod>;
  Summer summer(list);
  TileWriter<kVectors, Summer::kExactTerms> writer(out, list.dim, bags.mean);
  constexpr bool kIsOnlyTile = 2 * kVectors <= MaxTileVectors(kFormat, kMethod);
  const int64_t last = kIsOnlyTile ? 0 : DivideUp(list.dim, kLanes) - kVectors;
  const int32_t first_id = bags.offsets[0];
  const int32_t limit = bags.limit - first_id;
  // A RowStartPrefetcher pays for rows that take many instructions for each cache line.
  const bool prefetches_starts =
      IsInteger(kFormat) && kVectors > 4 && (TraitsOf(kFormat).bits < 8 || last != 0);
  RowStartPrefetcher starts(list, bags);
  if constexpr ((kMethod & kWeighted) == 0 && !Summer::kRescales) {
    if (const int32_t count = std::min(bags.count, limit); IsOneHot(bags.offsets, count)) {
      for (int64_t i = 0; i < count; ++i) {
        if (prefetches_starts) starts.Reach(i);
        for (int64_t first = 0;; first = std::min(first + kVectors, last)) {
          summer.MoveTo(first);
          writer.Write(summer.OneRow(i), first, first == last, 1);
          if (first == last) break;
        }
      }
      return Finish(writer, count, list.dim, out);
    }
  }
  const int32_t* const ends = bags.offsets + 1;
  const int32_t* const stop = ends + bags.count;
  const int32_t* next = ends;
  for (int64_t begin = 0; next != stop && *next - first_id <= limit; ++next) {
    const int64_t end = *next - first_id;
    if (HWY_UNLIKELY(end - begin > kSegmentLength)) break;
    if (prefetches_starts) starts.Reach(begin);
    for (int64_t first = 0;; first = std::min(first + kVectors, last)) {
      summer.MoveTo(first);
      writer.Write(summer.Segment(begin, end), first, first == last, end - begin);
      if (first == last) break;
    }
    begin = end;
  }
  return Finish(writer, static_cast<int32_t>(next - ends), list.dim, out);
}

template <RowFormat kFormat, Method kMethod, int... kIndex>
constexpr auto KernelsByWidth(std::integer_sequence<int, kIndex...> /*widths*/) {
  return std::array{&PoolTiles<kFormat, kIndex + 1, kMethod>...};
}

template <RowFormat kFormat, Method kMethod>
int32_t PoolWith(const RowList& list, const BagList& bags, const Destination& out) {
  constexpr int kMost = MaxTileVectors(kFormat, kMethod);
  static constexpr auto kByWidth =
      KernelsByWidth<kFormat, kMethod>(std::make_integer_sequence<int, kMost>());
  return kByWidth[TileVectorsFor(list.dim, kMost) - 1](list, bags, out);
}

// This is Kernels::pool for one format. It chooses a Method by the mean length of the bags.
// `kAllowed` is kSubnormal if the processor suits that method, and otherwise 0.
template <RowFormat kFormat, Method kAllowed>
int32_t PoolFormat(const RowList& list, const BagList& bags, const Destination& out) {
  constexpr Method kPlain = kFormat == RowFormat::kBf16 ? kInPlace : 0;
  if (list.weights != nullptr) return PoolWith<kFormat, kPlain | kWeighted>(list, bags, out);
  if constexpr (kFormat == RowFormat::kInt4 && HWY_ARCH_X86 != 0) {
    if (bags.MeanLengthReaches(InPlace<kFormat>::kLongBag)) {
      return PoolWith<kFormat, kInPlace | kAllowed>(list, bags, out);
    }
  }
  if constexpr (kFormat == RowFormat::kInt4 || kFormat == RowFormat::kInt8) {
    if (bags.MeanLengthReaches(2)) return PoolWith<kFormat, kAllowed>(list, bags, out);
  }
  return PoolWith<kFormat, kPlain>(list, bags, out);
}

}  // namespace tbe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
