// The state that the host and the kernels of one context share. Plain data.
#pragma once

#include <cstdint>

#include "tbe/fault.h"
#include "tbe/layout.h"

namespace tbe::cuda {

// Kernels read and write rows in octets: eight consecutive elements.
inline constexpr int kOctet = 8;

TBE_HOST_DEVICE constexpr int OctetCount(int dim) { return (dim + kOctet - 1) / kOctet; }
TBE_HOST_DEVICE constexpr int OctetBytes(RowFormat format) { return TraitsOf(format).bits; }

// The widest load of an octet. A header keeps the codes of an integer row to 4 bytes.
TBE_HOST_DEVICE constexpr int LoadAlignment(RowFormat format) {
  return IsInteger(format) ? 4 : OctetBytes(format) < 16 ? OctetBytes(format) : 16;
}

// The least stride at which a table HasWholeOctets.
constexpr int WholeOctetStride(RowFormat format, int dim) {
  const int alignment = LoadAlignment(format);
  return (RowBytes(format, OctetCount(dim) * kOctet) + alignment - 1) / alignment * alignment;
}

// Whether every octet, the last one too, can be read with aligned loads that stay inside the
// table. Other tables take more loads, and shifts.
inline bool HasWholeOctets(const TableLayout& table) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(table.data) | table.stride;
  return bits % LoadAlignment(table.format) == 0 &&
         table.stride >= WholeOctetStride(table.format, table.dim);
}

// Division by a number that is fixed for many operations, for dividends below 2^31.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t divisor) : multiplier_(0), shift_(0) {
    while ((uint64_t{1} << shift_) < divisor) ++shift_;
    if (divisor > 1) multiplier_ = (((uint64_t{1} << shift_) - divisor) << 32) / divisor + 1;
  }

  TBE_HOST_DEVICE int Divide(uint32_t dividend) const {
    return static_cast<int>(
        (static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> 32) + dividend) >> shift_);
  }

 private:
  // Without initializers, which shared memory cannot have.
  uint32_t multiplier_;
  uint32_t shift_;
};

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
  uint32_t plain_rows;  // ids below this are their own row numbers. Below 2^31, and 0 if none are
  int32_t column;       // its first in the pooled output
  int32_t span;         // the same for consecutive features of the same shape
  uint32_t staged_tag;  // 0 if the rows are on the GPU, or else see StagedPlace
  bool mean;
};

// Where the row of one id is among those staged for a lookup. It says which table it is of, as bad
// offsets can give the id to a feature with other rows.
struct StagedPlace {
  static constexpr int kOffsetBits = 44;

  TBE_HOST_DEVICE static constexpr uint32_t TagOf(int table) { return table + 1; }
  TBE_HOST_DEVICE static StagedPlace Of(uint32_t tag, uint64_t offset) {
    return {uint64_t{tag} << kOffsetBits | offset};
  }
  TBE_HOST_DEVICE uint32_t tag() const { return bits >> kOffsetBits; }
  TBE_HOST_DEVICE uint64_t offset() const { return bits & ((uint64_t{1} << kOffsetBits) - 1); }

  uint64_t bits;  // 0: the id has no row
};

// A context has one for each feature, and a last one whose `ids` counts the requests.
struct Tally {
  using Count = unsigned long long;  // NOLINT(google-runtime-int): CUDA's atomic type

  Count ids;
  Count bad_ids;
  Count cache_hits;
};

// Where the host finds the verdicts. It is in pinned host memory, and only a lookup that meets bad
// input touches it.
struct Mailbox {
  // The GPU fills in the next three fields and then sets this. The host reads them and clears it.
  uint32_t full;
  Fault fault;
  RequestShape shape;
  uint64_t call;

  uint64_t failed_calls;  // all so far, whether they found the mailbox empty or not
  uint64_t bad_ids;
};

// The progress of an update that runs between the replays of graphs. See refresh.cu.
struct UpdateProgress {
  using Count = unsigned long long;  // NOLINT(google-runtime-int): CUDA's atomic type

  Count blocks;  // that have started
  Count gates_are_closed;
  Count pieces_taken;
  Count pieces_written;
};

// What the blocks of a lookup have found so far. The block that posts the verdict clears it for the
// next lookup.
struct Ledger {
  static constexpr uint64_t kNoFault = ~uint64_t{0};

  uint32_t bad_ids = 0;
  unsigned long long first_fault = kNoFault;  // NOLINT(google-runtime-int): CUDA's atomic type

  // These three are never cleared.
  unsigned long long calls = 0;  // NOLINT(google-runtime-int)
  uint64_t failed_calls = 0;
  uint64_t all_bad_ids = 0;

  // See graph_gate.cuh. Every block uses it, so it has a cache line of its own.
  alignas(128) unsigned long long gate = 0;  // NOLINT(google-runtime-int)

  alignas(128) UpdateProgress update = {};
};

}  // namespace tbe::cuda
