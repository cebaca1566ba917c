// This file says how the lanes of the pooled kernel share the rows of a feature. A context settles
// all of it when it is made, and no swap changes it.
#pragma once

#include <cstdint>

#include "cuda/kernels/tuning.h"
#include "quant/octets.h"
#include "tbe/feature.h"
#include "tbe/internal/lookup/summation.h"

namespace tbe::cuda {

// A wide row is cut into slices, which different tiles take. A slice begins at a multiple of
// kSliceAlignment octets. It has at most this many, or twice as many if its bags are even and
// short, and each lane takes two octets.
inline constexpr int kMaxSliceOctets = 32;
inline constexpr int kSliceAlignment = 4;

// The sums of all the runs of a segment fit in shared memory only if the slice is at most this
// wide.
inline constexpr int kNarrowSliceOctets = 16;

// Only the last slice of a row may be narrower than this. With one octet for each lane, a block
// then has a group of lanes for each run of a segment.
inline constexpr int kLeastSliceOctets = tuning::kThreads / kTreeFanOut;

// A block is divided into groups of lanes, each of which takes one slice of one row at a time. A
// lane takes one octet or two. Lanes with two come in pairs, in which one has octets 0 and 2 of
// four, and the other has 1 and 3. So a group's first load touches the whole slice, and each store
// of a pair fills a 32-byte sector of memory.
inline constexpr int kToSecondOctet = 2;
inline constexpr int kLeastOctetsForTwo = 4;

TBE_HOST_DEVICE constexpr int LanesOfGroup(int octets, int octets_per_lane) {
  return octets_per_lane == 2 ? (octets + 3) / 4 * 2 : octets;
}

// Returns the first octet of a lane of a group. With two octets for each lane, the last four of a
// slice may overlap those before them. Two lanes then compute and write the same values.
TBE_HOST_DEVICE constexpr int FirstOctetOfLane(int lane, int octets, int octets_per_lane) {
  if (octets_per_lane == 1) return lane;
  const int quad = (lane & -2) * 2;
  return (quad < octets - 4 ? quad : octets - 4) + (lane & 1);
}

// Bit n - 1 of this says whether a slice of n octets takes fewer instructions with two for each
// lane.
inline constexpr uint32_t kSlicesThatSuitTwoOctets = [] {
  uint32_t bits = 0;
  for (int octets = kLeastOctetsForTwo; octets <= kMaxSliceOctets; ++octets) {
    const bool suits = tuning::kThreads / LanesOfGroup(octets, 2) * tuning::InstructionsPerRow(1) >
                       tuning::kThreads / LanesOfGroup(octets, 1) * tuning::InstructionsPerRow(2);
    bits |= (suits ? 1U : 0U) << (octets - 1);
  }
  return bits;
}();

// A FeatureShape is what the pooled kernel needs to know of a feature to share out its work.
struct alignas(16) FeatureShape {
  // Returns how many octets a lane should take of a slice, if throughput is all that matters.
  TBE_HOST_DEVICE int OctetsPerLane(int slice_octets) const {
    if (slice_octets > kMaxSliceOctets) return 2;
    return may_take_two_octets && (kSlicesThatSuitTwoOctets >> (slice_octets - 1) & 1) != 0 ? 2 : 1;
  }

  int32_t column;      // its first column in an expanded output
  int32_t max_length;  // INT32_MAX if it has none
  int32_t dim;
  Pooling pooling;
  bool may_take_two_octets;  // This only guides the tiling. The RowShape has the last word.
  bool has_options;          // Some option changes, drops or weighs its ids.
  bool counts_padding;       // Its result depends on how many of a bag's ids are the padding id.
};

// Returns PlannedFeature::columns.
TBE_HOST_DEVICE inline int32_t ColumnsOf(const FeatureShape& shape) {
  return shape.dim * (shape.pooling == Pooling::kPadded ? shape.max_length : 1);
}

}  // namespace tbe::cuda
