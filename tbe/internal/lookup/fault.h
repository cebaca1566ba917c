// A fault is an error in the contents of a request, such as a bad id. This file describes faults as
// plain data that a kernel can record. Both engines use its tests, so they find the same fault.
#pragma once

#include <cstdint>

#include "tbe/internal/lookup/bag_map.h"
#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe {

enum class Operation : uint8_t { kPooled, kSequence, kGatherPacked };

// If a request has several faults, the one of the first kind is reported, at its lowest position.
enum class FaultKind : uint8_t {
  kOffset,       // `value` is offsets[position]
  kLength,       // `value` is lengths[position]
  kLengthSum,    // `value` is the sum of the lengths, or kLengthSumCap if that is less
  kFormat,       // A swap has changed the format of `feature`, whose rows GatherPacked would copy.
  kShortOutput,  // `value` is the size needed, in the output's own unit
  kId,           // `value` is indices[position]
  kPosition,     // This ranks with kId. `value` is the place in its bag of the id at `position`.
  kInverse,      // `value` is inverse_indices[position]
};

// Returns whether the fault counts as a bad id, which leaves the rest of the output right.
TBE_HOST_DEVICE constexpr bool CountsAsBadId(FaultKind kind) { return kind >= FaultKind::kId; }

inline constexpr int64_t kLengthSumCap = UINT32_MAX;

struct Fault {
  FaultKind kind;
  int32_t feature;  // that of the position
  int64_t position;
  int64_t value;

  // For kId and kPosition, these two describe the table that was too short, in the version that the
  // lookup saw. For kInverse, the limit is the feature's count of bags.
  Remap::Kind remap = Remap::Kind::kNone;
  uint64_t id_limit = 0;

  TBE_HOST_DEVICE static Fault OfId(int32_t feature, const TableLayout& table, int64_t position,
                                    int64_t id) {
    return {FaultKind::kId, feature, position, id, table.remap.kind, table.id_limit()};
  }
  TBE_HOST_DEVICE static Fault OfPosition(int32_t feature, uint64_t weights, int64_t position,
                                          int64_t place_in_bag) {
    return {FaultKind::kPosition, feature, position, place_in_bag, Remap::Kind::kNone, weights};
  }
  TBE_HOST_DEVICE static Fault OfInverse(int32_t feature, uint64_t bags, int64_t position,
                                         int64_t index) {
    return {FaultKind::kInverse, feature, position, index, Remap::Kind::kNone, bags};
  }
};

// These are the sizes of a request, once they have been checked.
struct RequestShape {
  // Returns whether a pooled lookup must copy the feature's results to the samples that take them.
  // Otherwise each bag has the output row of its own number.
  TBE_HOST_DEVICE bool Spreads(int32_t feature) const {
    return expands && (has_inverse || map.BagsOf(feature) != samples);
  }

  // Returns the bag that a sample takes, for a feature that Spreads. It has not been checked.
  TBE_HOST_DEVICE int64_t BagOfSample(const IndexSpan& inverse_indices, int32_t feature,
                                      int32_t sample) const {
    return has_inverse ? inverse_indices[int64_t{feature} * samples + sample] : 0;
  }

  BagMap map;
  int32_t bags;
  int32_t ids;  // indices.size
  bool ids_are_capacity;
  bool expands;  // The lookup is pooled, and its output has a row for each of the `samples`.
  bool has_inverse;
  int32_t samples;
};

// This is the part of an output that a lookup might write. After any fault but a bad id the lookup
// fills it with NaN, so that a caller who misses the error cannot take an earlier result for this
// one.
struct OutputRegion {
  // One of `threads` threads calls it with each `thread` from 0 on.
  TBE_HOST_DEVICE void FillWithNan(int thread = 0, int threads = 1) const {
    if (element_bytes == 4) return Fill<uint32_t>(thread, threads);
    element_bytes == 2 ? Fill<uint16_t>(thread, threads) : Fill<uint8_t>(thread, threads);
  }

  template <typename Element>
  TBE_HOST_DEVICE void Fill(int thread, int threads) const {
    const auto value = static_cast<Element>(nan_bits);
    for (int64_t row = 0; row < rows; ++row) {
      Element* first = static_cast<Element*>(data) + row * stride;
      for (int64_t column = thread; column < columns; column += threads) first[column] = value;
    }
  }

  void* data;
  int64_t columns;
  int32_t rows;
  int32_t stride;  // in elements
  int32_t element_bytes;
  uint32_t nan_bits;  // For packed rows this is 0xFF, which makes their scale or values NaN.
};

// Tells whether the last offset, or the sum of the lengths, can be `count`.
TBE_HOST_DEVICE constexpr bool IsIdCount(const RequestShape& shape, int64_t count) {
  return shape.ids_are_capacity ? count <= shape.ids : count == shape.ids;
}

// `previous` is the offset before it, or 0 at position 0.
TBE_HOST_DEVICE constexpr bool IsBadOffset(const RequestShape& shape, int64_t position,
                                           int64_t previous, int64_t offset) {
  return offset < previous || offset > shape.ids || (position == 0 && offset != 0) ||
         (position == shape.bags && !IsIdCount(shape, offset));
}

TBE_HOST_DEVICE constexpr bool IsBadInverse(int64_t index, int32_t bags) {
  return index < kPrunedId || index >= bags;
}

TBE_HOST_DEVICE constexpr bool IsBadLength(const RequestShape& shape, int64_t length) {
  return length < 0 || length > shape.ids;
}

}  // namespace tbe
