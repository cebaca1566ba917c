// One checked request, as all of its workers see it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "tbe/internal/lookup/bag_map.h"
#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe::cpu {

// Kernels read whole vectors, which in a table's last rows would pass its end. They are given a
// padded copy of those rows instead.
struct TableTail {
  int64_t first_row;
  uint8_t* copy;

  // The room that the copy needs, at any stride.
  static int64_t Bytes(const Kernels& kernels, const TableLayout& table) {
    return int64_t{2} * kernels.ReadBytes(table);
  }
};

struct BoundFeature {
  TableLayout table;
  TableTail tail;
  bool mean;
  int32_t column;  // its first in a pooled output
  Prefetching prefetching;
  bool is_remote = false;                   // its rows are Lookup::remote_rows
  std::atomic<int64_t>* bad_ids = nullptr;  // the running count of its table
};

// For `table`, among tables of `all_bytes`.
inline Prefetching PrefetchingFor(const TableLayout& table, int64_t all_bytes) {
  constexpr int64_t kCachedBytes = 512 << 10;  // half of a server core's second-level cache
  const bool from_memory = all_bytes > kCachedBytes;
  const int bytes_in_flight = from_memory ? 8192 : 2048;
  return {std::clamp(bytes_in_flight / (table.row_bytes() + kCacheLine), 4, kMaxAhead),
          from_memory};
}

enum class Operation : uint8_t { kPooled, kSequence, kGatherPacked };

struct Lookup {
  const Kernels* kernels;
  Operation operation;
  const BoundFeature* features;
  int32_t feature_count;
  BagMap bags;  // It has at least one sample.
  IndexSpan indices;
  const int32_t* offsets;
  const float* weights;
  Destination out;                              // the stride is that of a pooled output
  const uint8_t* const* remote_rows = nullptr;  // by position. Null for an id without a row

  // The position of a feature's first id. Past the last feature, the count of ids.
  int32_t Start(int32_t feature) const { return offsets[bags.FirstBag(feature)]; }

  // The feature that has an id at `position`, which is `from` or a later one.
  int32_t FeatureAt(int32_t position, int32_t from = 0) const {
    while (Start(from + 1) <= position) ++from;
    return from;
  }

  // The bytes that one id or bag of `feature` takes in the output.
  int64_t OutputRowBytes(const BoundFeature& feature) const {
    if (operation == Operation::kGatherPacked) return feature.table.row_bytes();
    return int64_t{feature.table.dim} * SizeOf(out.type);
  }
};

struct BadIdTally {
  int64_t count = 0;
  int32_t first_position = INT32_MAX;

  void Add(const BadIdTally& other) {
    count += other.count;
    first_position = std::min(first_position, other.first_position);
  }
};

}  // namespace tbe::cpu
