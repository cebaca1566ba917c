// A tile plan says which tile each block of the pooled kernel takes. Each context keeps one in GPU
// memory, where only the kernel reads and writes it. pooled_plan.cuh explains how it is made.
#pragma once

#include <cstdint>

namespace tbe::cuda {

// Each path suits one shape of bags. pooled.cu describes them.
enum class Path : uint8_t { kEven, kRagged, kPadded, kUnpooled };

// An Assignment gives one block its tile. It has two halves of 16 bytes, each with the generation of its
// plan, because a block may read it while a new plan replaces it.
struct alignas(16) Assignment {
  // These are the bits of `flags`.
  static constexpr int kHasOptions = 1;  // See FeatureShape.
  static constexpr int kHasLongBags = 2;
  static constexpr int kIsSmall = 4;  // The request is, so latency matters more than throughput.

  static constexpr int kNoGeneration = 0;  // Plans have the generations from 1 to 255 in turn.

  uint16_t feature;
  uint16_t first_octet;  // of the tile's slice
  uint8_t octets;        // It is 0 if the block has no tile.
  uint8_t flags;
  Path path;
  uint8_t generation;
  int32_t max_length;  // as in FeatureShape
  int32_t length;      // An even bag has this many ids. A ragged tile has about this many bags.

  // The tile goes from `low` up to `high`, in a feature that the plan takes to end at `end`. On the even
  // path these count bags, on the ragged path work (see WorkBefore), and on the others ids. If the feature
  // goes further, all its tiles grow alike.
  uint32_t low;
  uint32_t high;
  uint32_t end;
  uint32_t generation_again;
};

// FeatureBounds says which requests the plan suits, as far as one feature goes. Its size, which is
// `bags + per_id * ids`, must be from `least` to `most`.
struct alignas(16) FeatureBounds {
  uint32_t per_id;  // It is 0 if max_length decides how many ids count.
  uint32_t least;
  uint32_t most;
};

// A TilePlanState describes the plan as a whole. It is all zeros before the first pooled lookup.
struct alignas(16) TilePlanState {
  uint32_t workers;  // It has an assignment for each. Later assignments have no generation.
  int32_t generation;
  bool is_general;  // See PooledShape.
  bool is_usable;   // It was not made for bad offsets.
};

// This has the addresses of a context's plan.
struct TilePlan {
  Assignment* assignments;
  FeatureBounds* bounds;
  TilePlanState* state;
};

}  // namespace tbe::cuda
