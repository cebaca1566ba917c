// The inner loops of a lookup, as one table of functions for each instruction set.
//
// A kernel sees no ids, only the addresses of rows, and has no branch for a missing row or for the
// end of a row: a missing row is ZeroRow(), and a row is read in whole vectors. RowWindow makes
// both safe. The caller holds a ScopedIeeeFloats.
#pragma once

#include <cstdint>
#include <vector>

#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe::cpu {

inline constexpr int kCacheLine = 64;
inline constexpr int kMaxLanes = 16;  // floats in a vector
inline constexpr int kMaxAhead = 64;

constexpr int64_t DivideUp(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return DivideUp(value, unit) * unit; }

// A row of zeros in every format and dim.
const uint8_t* ZeroRow();

struct Prefetching {
  int ahead = 0;  // rows between a prefetch and its use, up to kMaxAhead
  bool from_memory = false;
};

// Rows of one table, in the order of their ids.
struct RowList {
  const uint8_t* const* rows;  // followed by kMaxAhead more, which are only prefetched
  const float* weights;        // one for each row, or null
  RowFormat format;
  int dim;
  Prefetching prefetching = {};
};

struct Destination {
  uint8_t* data;
  int64_t stride;  // bytes from one output row to the next
  FloatType type;
  bool streaming = false;  // may bypass the cache; the caller then calls FlushStream
};

// Bags that follow one another in a RowList, which starts at `offsets[0]`.
struct BagList {
  const int32_t* offsets;
  int32_t count;
  int32_t limit;  // the RowList ends at this offset, at most kSegmentLength after its start
  bool mean;
};

// What Kernels::find_rows left to its caller.
struct Misses {
  bool any = false;         // some id may have no row
  bool not_pruned = false;  // some id that has no row is not kPrunedId
};

struct Kernels {
  const char* name;
  int lanes;  // a row is read as if its dim were rounded up to a multiple of this

  // Whether `offsets[0]` to `offsets[count]` never fall.
  bool (*never_fall)(const int32_t* offsets, int32_t count);

  // Writes the address of each id's row, or ZeroRow() if the id is not from 0 to `table.rows - 1`.
  // Ignores the remap.
  Misses (*find_rows)(const TableLayout& table, const IndexSpan& ids, const uint8_t** rows);

  // Pools bags up to the first that passes the limit, and returns how many that were.
  int32_t (*pool)(const RowList& list, const BagList& bags, const Destination& out);

  // Both write `count` rows: as floats, and as they are.
  void (*expand)(const RowList& list, int32_t count, const Destination& out);
  void (*gather)(const RowList& list, int32_t count, const Destination& out);

  // How many rows from the start of `table` can be read in whole vectors without passing its end.
  int64_t SafeRows(const TableLayout& table) const {
    const int64_t excess = ReadBytes(table) - table.stride;
    if (excess <= 0) return table.rows;
    const int64_t unsafe = DivideUp(excess, table.stride);
    return unsafe < table.rows ? table.rows - unsafe : 0;
  }

  int ReadBytes(const TableLayout& table) const {
    return RowBytes(table.format, static_cast<int>(RoundUp(table.dim, lanes)));
  }
};

// Those that this processor can run, best first. The last is ScalarKernels().
std::vector<const Kernels*> UsableKernels();

// One element at a time, with the reference's arithmetic.
const Kernels& ScalarKernels();

}  // namespace tbe::cpu
