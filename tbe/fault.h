// What can be wrong with the contents of a request, as plain data that a kernel can record. Both
// engines use these tests, so they find the same fault.
#pragma once

#include <cstdint>

#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe {

// Of two faults the one of the lower kind is reported, and then the one at the lower position.
enum class FaultKind : uint8_t {
  kOffset,       // `value` is offsets[position]
  kLength,       // `value` is lengths[position]
  kLengthSum,    // `value` is the sum of the lengths, or kLengthSumCap if that is less
  kShortOutput,  // `value` is the size needed, in the output's own unit
  kId,           // `value` is indices[position], an id of `feature`
};

inline constexpr int64_t kLengthSumCap = UINT32_MAX;

struct Fault {
  FaultKind kind;
  int32_t feature;
  int64_t position;
  int64_t value;

  // For kId: those of the table in the version that the lookup saw.
  Remap::Kind remap = Remap::Kind::kNone;
  uint64_t id_limit = 0;

  TBE_HOST_DEVICE static Fault OfId(int32_t feature, const TableLayout& table, int64_t position,
                                    int64_t id) {
    return {FaultKind::kId, feature, position, id, table.remap.kind, table.id_limit()};
  }
};

// The sizes of a request whose shape is in order.
struct RequestShape {
  int32_t batch;
  int32_t bags;
  int32_t ids;  // indices.size
  bool ids_are_capacity;
};

// Whether the last offset, or the sum of the lengths, can be `count`.
TBE_HOST_DEVICE constexpr bool IsIdCount(const RequestShape& shape, int64_t count) {
  return shape.ids_are_capacity ? count <= shape.ids : count == shape.ids;
}

// `previous` is the offset before it, or 0 at position 0.
TBE_HOST_DEVICE constexpr bool IsBadOffset(const RequestShape& shape, int64_t position,
                                           int64_t previous, int64_t offset) {
  return offset < previous || offset > shape.ids || (position == 0 && offset != 0) ||
         (position == shape.bags && !IsIdCount(shape, offset));
}

TBE_HOST_DEVICE constexpr bool IsBadLength(const RequestShape& shape, int64_t length) {
  return length < 0 || length > shape.ids;
}

}  // namespace tbe
