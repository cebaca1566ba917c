// A Feature is one input of a request, such as the items that a user has clicked. It names the
// table that its ids look up, and says what a lookup does with them. Everything here is plain data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tbe {

inline constexpr int kMaxFeatures = 1 << 16;

// This says what a pooled lookup makes of the rows of a bag. An id without a row, such as -1,
// counts as a row of zeros. An empty bag gives zeros.
enum class Pooling : uint8_t {
  kSum,
  kMean,  // The sum is divided by the count of the bag's ids.

  // Each column is the greatest of the rows' values. It is NaN if any of them is NaN, and +0 counts
  // as greater than -0. So the order of the ids does not matter.
  kMax,

  // The rows stand side by side, and zeros follow them up to `max_length` rows. So the result has
  // `max_length` times the table's dim in columns.
  kPadded,

  // The feature has a row for each id, as in a sequence lookup. This needs a request whose `expand`
  // is false (tbe/request.h).
  kNone,
};

// This has the name of each Pooling, in the order of their values.
inline constexpr const char* kPoolingNames[] = {"sum", "mean", "max", "padded", "none"};

// Returns whether the pooling adds rows up. Only those poolings use weights.
constexpr bool AddsRows(Pooling pooling) {
  return pooling == Pooling::kSum || pooling == Pooling::kMean;
}

// The options apply in the order of their fields: `max_length` first picks the ids of a bag,
// `padding_id` is compared with the ids as they were given, and `modulo` then maps the others.
//
// An id that `max_length` or `padding_id` leaves out is never bad. Where the output has a place for
// that id's row, as a sequence has, the place gets zeros.
struct Feature {
  std::string table;
  Pooling pooling = Pooling::kSum;  // A sequence lookup ignores this and `position_weights`.

  // If this is not 0, only the last so many ids of each bag count. kPadded requires it.
  int32_t max_length = 0;

  // This id is left out, also from a mean's count and from a maximum, as PyTorch's `padding_idx`
  // is. It may be any number, including -1.
  std::optional<int64_t> padding_id = std::nullopt;

  // If this is set, an id is read as a signed 64-bit number and maps to row `id % rows` as in
  // Python, where the remainder is never negative. For an id whose top bit is set, an unsigned
  // remainder would give another row. The id -1 stays a pruned row. With an array remap
  // (tbe/remap.h), the divisor is the size of the remap. A keyed table is refused.
  bool modulo = false;

  // If this is not empty, it names a table of dim 1 that is not keyed. Row k of that table is the
  // weight of a bag's id number k, counted from 0 among those that `max_length` keeps. It
  // multiplies the request's weight, if there is one. An id other than -1 whose position is past
  // the end of that table is a bad id. Only kSum and kMean take position weights.
  std::string position_weights = {};
};

bool operator==(const Feature& a, const Feature& b);
inline bool operator!=(const Feature& a, const Feature& b) { return !(a == b); }

// Returns the pooling whose name in kPoolingNames is exactly `name`, or nothing if there is none.
std::optional<Pooling> PoolingNamed(std::string_view name);

}  // namespace tbe
