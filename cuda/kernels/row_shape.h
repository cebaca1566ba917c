// This file has the descriptions of features and of their rows that the host prepares and the
// kernels read. They are plain data.
#pragma once

#include <cstdint>

#include "cuda/kernels/tuning.h"
#include "quant/octets.h"
#include "tbe/internal/lookup/divisor.h"
#include "tbe/internal/lookup/id_rule.h"
#include "tbe/layout.h"

namespace tbe::cuda {

// Returns whether every octet of the table, even the last of a row, can be read with aligned loads
// that stay inside the table. Other tables take more loads, and shifts.
inline bool HasWholeOctets(const TableLayout& table) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(table.data) | table.stride;
  return bits % LoadAlignment(table.format) == 0 &&
         table.stride >= WholeOctetStride(table.format, table.dim);
}

// A RowShape says how to read the rows of a table, once their addresses are known.
struct alignas(16) RowShape {
  // An unaligned load reaches fewer than this many bytes beyond a row's octets.
  static constexpr int kMargin = 8;

  Divisor by_octets;  // This divides by the count of octets in a row.
  int32_t row_bytes;
  int16_t dim;
  RowFormat format;
  bool whole_octets;
  // These three keep unaligned loads inside the table, and are unused if it has whole octets. A row
  // is far enough from both ends if it begins within `inner_bytes` after `begin + kMargin`.
  const uint8_t* begin;
  const uint8_t* end;
  uint64_t inner_bytes;
  bool may_take_two_octets;  // A lane of the pooled kernel can read two octets of a row at once.

  static RowShape Of(const TableLayout& table) {
    const int64_t inner =
        table.bytes() - WholeOctetStride(table.format, table.dim) - int64_t{2} * kMargin;
    return {Divisor(OctetCount(table.dim)),
            table.row_bytes(),
            static_cast<int16_t>(table.dim),
            table.format,
            HasWholeOctets(table),
            table.data,
            table.data + table.bytes(),
            inner > 0 ? static_cast<uint64_t>(inner) : 0,
            tuning::MayTakeTwoOctets(table.format, HasWholeOctets(table))};
  }

  // Returns whether the rows that `other` describes can be read with this shape too.
  bool Covers(const RowShape& other) const {
    return format == other.format && dim == other.dim && whole_octets == other.whole_octets &&
           (whole_octets || (begin == other.begin && end == other.end));
  }
};

// A DeviceFeature is all that the kernels know of a feature and its table. Each context keeps an
// array of them at a fixed address, so a swap can rewrite it without changing a captured graph.
struct DeviceFeature {
  RowShape shape;
  TableLayout table;
  // The ids below this are plain, which means that they are their own row numbers. It is below
  // 2^31, and it is 0 if the table has a remap, if its rows are fetched, or if `rule` does
  // anything.
  uint32_t plain_rows;
  int32_t span;          // Consecutive features that can share a RowShape have the same span.
  uint32_t fetched_tag;  // FetchedPlace::TagOf its table, or 0 if the rows are on the GPU
  bool has_position_weights;
  bool fetches_position_weights;  // If so, only the id_limit() of their layout is of use.
  bool has_other_format;          // A swap has given the table another format than the plan has.
  IdRule rule;
  TableLayout position_weights;
};

// A FetchedPlace says where the row of one id is among the rows that were fetched for a lookup. Its
// tag names the row's table, because bad offsets can give the id to a feature whose rows have
// another size.
struct FetchedPlace {
  static constexpr int kOffsetBits = 44;

  TBE_HOST_DEVICE static constexpr uint32_t TagOf(int table) { return table + 1; }
  TBE_HOST_DEVICE static FetchedPlace Of(uint32_t tag, uint64_t offset) {
    return {uint64_t{tag} << kOffsetBits | offset};
  }
  TBE_HOST_DEVICE uint32_t tag() const { return bits >> kOffsetBits; }
  TBE_HOST_DEVICE uint64_t offset() const { return bits & ((uint64_t{1} << kOffsetBits) - 1); }

  uint64_t bits;  // 0 if the id has no row
};

}  // namespace tbe::cuda
