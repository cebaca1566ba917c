// A tile plan says which tile each block of the pooled kernel takes. Each context keeps several in
// GPU memory, where only the kernel reads and writes them. pooled_plan.cuh explains how one is
// made.
#pragma once

#include <cstdint>

namespace tbe::cuda {

// A context has a plan for each of this many sizes of request. So a server whose requests vary in
// size does not make a new plan for each of them.
inline constexpr int kTilePlans = 16;

// Each path suits one shape of bags. pooled.cu describes them.
enum class Path : int32_t { kEven, kRagged, kPadded, kUnpooled };

// FeatureTiles says how one feature is cut into tiles. The feature is cut lengthwise into windows,
// and its rows into slices. Each slice of each window is a tile, and consecutive blocks take them.
//
// A block may read this while a new plan replaces it. So it is small enough for a single load, and
// has the generation of its plan.
struct alignas(16) FeatureTiles {
  // These are the bits of `flags`.
  static constexpr int kHasOptions = 1;  // See FeatureShape.
  static constexpr int kHasLongBags = 2;
  static constexpr int kTakesTwoOctets = 4;  // A lane does, if the RowShape allows it.
  static constexpr int kPrefetchesRows = 8;

  static constexpr uint32_t kMaxWindows = (1 << 24) - 1;
  static constexpr uint32_t kMaxSize = (1 << 22) - 1;
  static constexpr int kNoGeneration = 0;  // Plans have the generations from 1 to 255 in turn.

  uint32_t first_worker;
  uint32_t windows : 24;
  uint32_t generation : 8;
  // A window has this many bags on the even path, this much work on the ragged path (see
  // WorkBefore), and this many ids on the others. If the feature needs more, all grow alike.
  uint32_t size : 22;
  // An even bag is expected to have this many ids. A ragged one counts for this much work beside
  // its ids.
  uint32_t length : 10;
  uint16_t row_octets;
  uint8_t octets;  // of each slice but the last
  uint8_t path : 2;
  uint8_t flags : 6;
};
static_assert(sizeof(FeatureTiles) == 16);

// FeatureBounds says which requests a plan suits, as far as one feature goes.
struct alignas(16) FeatureBounds {
  // The feature's size must be from `least` to `most`. It is the count of its bags and its ids.
  uint32_t least;
  uint32_t most;
  uint32_t even_length;  // This is the length of its bags on the even path, and 0 on the others.
  bool counts_ids;       // The size leaves out the ids if max_length decides how many are read.
  bool lengths_vary;     // An earlier plan wrongly took the feature for even.
};

// A TilePlanState describes a plan as a whole. It is all zeros until the plan is first made.
struct alignas(16) TilePlanState {
  uint32_t tiles;
  int32_t generation;
  int32_t max_ids;  // A task has room for this many. It differs between the two pooled kernels.
};

// This has the addresses of a plan. A context's plans follow one another, so Number finds any of
// them from the first.
struct TilePlan {
  TilePlan Number(int64_t number, int features) const {
    return {tiles + number * features, bounds + number * features, state + number};
  }

  // These two have a value for each feature.
  FeatureTiles* tiles;
  FeatureBounds* bounds;
  TilePlanState* state;
};

}  // namespace tbe::cuda
