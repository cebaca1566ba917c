// The state that the host and the kernels of one context share. Plain data.
#pragma once

#include <cstdint>

#include "quant/octets.h"
#include "tbe/internal/lookup/divisor.h"
#include "tbe/layout.h"

namespace tbe::cuda {

// Whether every octet, the last one too, can be read with aligned loads that stay inside the
// table. Other tables take more loads, and shifts.
inline bool HasWholeOctets(const TableLayout& table) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(table.data) | table.stride;
  return bits % LoadAlignment(table.format) == 0 &&
         table.stride >= WholeOctetStride(table.format, table.dim);
}

// How to read a table's rows, once their addresses are known.
struct alignas(16) RowShape {
  static constexpr int kMargin = 8;  // more than unaligned loads reach beyond a row's octets

  Divisor by_octets;
  int32_t row_bytes;
  int16_t dim;
  RowFormat format;
  bool whole_octets;
  const uint8_t* begin;  // of the table. Needed only without whole octets
  const uint8_t* end;
  uint64_t
      inner_bytes;  // after the first margin, in which a row may begin to be clear of both ends

  static RowShape Of(const TableLayout& table) {
    const int64_t inner =
        table.bytes() - WholeOctetStride(table.format, table.dim) - int64_t{2} * kMargin;
    return {Divisor(OctetCount(table.dim)),  table.row_bytes(),
            static_cast<int16_t>(table.dim), table.format,
            HasWholeOctets(table),           table.data,
            table.data + table.bytes(),      inner > 0 ? static_cast<uint64_t>(inner) : 0};
  }

  // Whether it serves for the rows of that table too.
  bool Covers(const RowShape& other) const {
    return format == other.format && dim == other.dim && whole_octets == other.whole_octets &&
           (whole_octets || (begin == other.begin && end == other.end));
  }
};

// How a group of lanes shares a row in the pooled kernel. A wide row is summed slice by slice.
struct GroupShape {
  int32_t row_octets;
  int16_t slices;
  int8_t lanes_log2;
  int8_t octets_per_lane;
};

// Kernels find the rows only through these. Each context has its own, at a fixed address.
struct DeviceFeature {
  RowShape shape;
  GroupShape group;
  GroupShape small_request_group;
  TableLayout table;
  uint32_t plain_rows;   // ids below this are their own row numbers. Below 2^31, and 0 if none are
  int32_t column;        // its first in the pooled output
  int32_t span;          // the same for consecutive features of the same shape
  uint32_t fetched_tag;  // 0 if the rows are on the GPU, or else see FetchedPlace
  bool mean;
};

// Where the row of one id is among those staged for a lookup. It says which table it is of, as bad
// offsets can give the id to a feature with other rows.
struct FetchedPlace {
  static constexpr int kOffsetBits = 44;

  TBE_HOST_DEVICE static constexpr uint32_t TagOf(int table) { return table + 1; }
  TBE_HOST_DEVICE static FetchedPlace Of(uint32_t tag, uint64_t offset) {
    return {uint64_t{tag} << kOffsetBits | offset};
  }
  TBE_HOST_DEVICE uint32_t tag() const { return bits >> kOffsetBits; }
  TBE_HOST_DEVICE uint64_t offset() const { return bits & ((uint64_t{1} << kOffsetBits) - 1); }

  uint64_t bits;  // 0: the id has no row
};

}  // namespace tbe::cuda
