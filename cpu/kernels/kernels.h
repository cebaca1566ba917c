// This file declares the CPU's kernels, which are the inner loops of a lookup. There is one table
// of them for each instruction set.
//
// The kernels that read rows see no ids, only the addresses of rows. They have no branch for a
// missing row or for the end of a row: a missing row is ZeroRow(), and every row is read in whole
// vectors. RowWindow prepares the addresses so that both are safe. The caller of a kernel must hold
// a ScopedIeeeFloats.
#pragma once

#include <cstdint>
#include <vector>

#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe::cpu {

inline constexpr int kCacheLine = 64;
inline constexpr int kMaxLanes = 16;  // floats in the widest vector
inline constexpr int kMaxAhead = 64;  // the most rows by which a prefetch may run ahead

constexpr int64_t DivideUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return DivideUp(value, unit) * unit; }

// Returns zero bytes, which are a row of zeros in every format and dim.
const uint8_t* ZeroRow();

// Returns another row of zeros, which Kernels::max leaves out.
inline const uint8_t* SkippedRow() { return ZeroRow() + kCacheLine; }

// Returns a number that orders floats as Pooling::kMax does, given their bits. The bits of a NaN
// must be kNanBits32. The function is its own inverse.
constexpr int32_t MaxOrderOf(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

// Prefetching says how a kernel asks for rows before it reads them.
struct Prefetching {
  int ahead = 0;             // rows between a prefetch and its use, up to kMaxAhead
  bool from_memory = false;  // The tables are too large to stay in the cache.
};

// A RowList holds the addresses of rows of one table, in the order of their ids.
struct RowList {
  const uint8_t* const* rows;  // followed by kMaxAhead more, which are only prefetched
  const float* weights;        // one for each row, or null
  RowFormat format;
  int dim;
  Prefetching prefetching = {};
};

// A Destination says where a kernel writes its output rows.
struct Destination {
  uint8_t* data;
  int64_t stride;  // bytes from one output row to the next
  FloatType type;
  // If this is set, the stores may bypass the cache, which suits an output too large to stay there.
  // The caller must then call hwy::FlushStream.
  bool streaming = false;
};

// A BagList describes consecutive bags. The first row of their RowList is that of the id at
// position `offsets[0]`.
struct BagList {
  const int32_t* offsets;
  int32_t count;
  int32_t limit;  // the RowList ends at this offset
  bool mean;

  // Returns whether the bags have at least `length` ids on average.
  bool MeanLengthReaches(int64_t length) const {
    return offsets[count] - offsets[0] >= length * count;
  }
};

// Misses tells the caller of Kernels::find_rows whether it has to look at the ids again.
struct Misses {
  bool any = false;         // Some id may have no row.
  bool not_pruned = false;  // Some id other than kPrunedId has no row.
};

// Kernels is the table of inner loops for one instruction set.
struct Kernels {
  const char* name;
  int lanes;  // A row is read as if its dim were rounded up to a multiple of this.

  // Returns whether no value from `offsets[0]` to `offsets[count]` is less than the one before it.
  bool (*never_fall)(const int32_t* offsets, int32_t count);

  // Writes the address of each id's row, or ZeroRow() if the id is not from 0 to `table.rows - 1`.
  // It ignores the table's remap.
  Misses (*find_rows)(const TableLayout& table, const IndexSpan& ids, const uint8_t** rows);

  // Pools bags, and returns how many it has pooled. It stops at the first that ends after
  // `bags.limit` or has more than kSegmentLength ids. The output's type must not be FP8.
  int32_t (*pool)(const RowList& list, const BagList& bags, const Destination& out);

  // Writes each column's greatest value among `count` rows, or minus infinity if there is none.
  // `out` has room for the dim rounded up to whole vectors.
  void (*max)(const RowList& list, int32_t count, float* out);

  // These two write `count` output rows. `expand` decodes the rows to floats, and `gather` copies
  // their bytes.
  void (*expand)(const RowList& list, int32_t count, const Destination& out);
  void (*gather)(const RowList& list, int32_t count, const Destination& out);

  // Returns how many rows from the start of `table` can be read in whole vectors without passing
  // the table's end.
  int64_t SafeRows(const TableLayout& table) const {
    const int64_t excess = ReadBytes(table) - table.stride;
    if (excess <= 0) return table.rows;
    const int64_t unsafe = DivideUp(excess, table.stride);
    return unsafe < table.rows ? table.rows - unsafe : 0;
  }

  // Returns how many bytes the kernels read of each row.
  int ReadBytes(const TableLayout& table) const {
    return RowBytes(table.format, static_cast<int>(RoundUp(table.dim, lanes)));
  }
};

// Returns the kernels that this processor can run, the fastest first. The last is ScalarKernels().
std::vector<const Kernels*> UsableKernels();

// Returns kernels that take one element at a time, with the same functions as the reference.
const Kernels& ScalarKernels();

}  // namespace tbe::cpu
