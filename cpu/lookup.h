// A Lookup is one checked request, in the form in which all its worker threads read it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "tbe/internal/lookup/fault.h"
#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe::cpu {

// Kernels read whole vectors, which in a table's last rows would pass its end. They are given a
// padded copy of those rows instead.
struct TableTail {
  int64_t first_row;
  uint8_t* copy;

  // Returns the room that the copy needs, at any stride.
  static int64_t Bytes(const Kernels& kernels, const TableLayout& table) {
    return int64_t{2} * kernels.ReadBytes(table);
  }
};

// This is a feature with the addresses of its table in one snapshot.
struct BoundFeature {
  TableLayout table;
  TableTail tail;
  bool mean;
  int32_t column;  // Its result begins at this column of a pooled output.
  Prefetching prefetching;
  bool is_remote = false;                   // If so, its rows are in Lookup::remote_rows.
  std::atomic<int64_t>* bad_ids = nullptr;  // The workers add the feature's bad ids to this.
};

// Chooses how far ahead to prefetch the rows of `table`, if all the tables together have
// `all_bytes`.
inline Prefetching PrefetchingFor(const TableLayout& table, int64_t all_bytes) {
  constexpr int64_t kCachedBytes = 512 << 10;  // half of a server core's second-level cache
  const bool from_memory = all_bytes > kCachedBytes;
  const int bytes_in_flight = from_memory ? 8192 : 2048;
  return {std::clamp(bytes_in_flight / (table.row_bytes() + kCacheLine), 4, kMaxAhead),
          from_memory};
}

struct Lookup {
  const Kernels* kernels;
  Operation operation;
  const BoundFeature* features;
  int32_t feature_count;
  BagMap bags;  // It has at least one sample.
  IndexSpan indices;
  const int32_t* offsets;
  const float* weights;
  Destination out;                              // Its stride is that of a pooled output.
  const uint8_t* const* remote_rows = nullptr;  // It has each id's row, or null.

  // Returns the position of a feature's first id. Past the last feature, that is the count of ids.
  int32_t Start(int32_t feature) const { return offsets[bags.FirstBag(feature)]; }

  // Returns the feature that has an id at `position`, which is `from` or a later one.
  int32_t FeatureAt(int32_t position, int32_t from = 0) const {
    while (Start(from + 1) <= position) ++from;
    return from;
  }

  // Returns the bytes that one id or bag of `feature` takes in the output.
  int64_t OutputRowBytes(const BoundFeature& feature) const {
    if (operation == Operation::kGatherPacked) return feature.table.row_bytes();
    return int64_t{feature.table.dim} * SizeOf(out.type);
  }
};

struct BadIdCount {
  int64_t count = 0;
  int32_t first_position = INT32_MAX;

  void Add(const BadIdCount& other) {
    count += other.count;
    first_position = std::min(first_position, other.first_position);
  }
};

}  // namespace tbe::cpu
