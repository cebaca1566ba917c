// A Lookup is one checked request, in the form in which all its worker threads read it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "cpu/kernels/kernels.h"
#include "tbe/feature.h"
#include "tbe/internal/lookup/fault.h"
#include "tbe/internal/lookup/id_rule.h"
#include "tbe/layout.h"
#include "tbe/request.h"

namespace tbe::cpu {

// Kernels read whole vectors, which in a table's last rows would pass its end. They are given a
// padded copy of those rows instead.
struct TableTail {
  int64_t first_row;
  uint8_t* copy;

  // Returns the room that the copy needs, at any stride and in any format that a swap may bring.
  static int64_t Bytes(const Kernels& kernels, TableLayout table) {
    int bytes = 0;
    for (const RowFormat format : kRowFormats) {
      table.format = format;
      bytes = std::max(bytes, kernels.ReadBytes(table));
    }
    return int64_t{2} * bytes;
  }
};

// This is a feature with the addresses of its table in one snapshot.
struct BoundFeature {
  TableLayout table;
  TableTail tail;
  Pooling pooling;
  Prefetching prefetching;
  IdRule rule = {};
  std::optional<TableLayout> position_weights = std::nullopt;
  bool is_remote = false;  // If so, its rows are in Lookup::remote_rows.

  // The workers add to these counts of the feature.
  std::atomic<int64_t>* bad_ids = nullptr;
  std::atomic<int64_t>* missing_keys = nullptr;
};

// A FeatureOutput says where one feature's results go in a pooled lookup.
struct FeatureOutput {
  static constexpr int32_t kNoSample = -1;

  uint8_t* data;      // This is the place of its row 0.
  int64_t stride;     // in bytes
  int64_t row_bytes;  // of one bag's result, or of one id's with Pooling::kNone

  // If this is not null, it has the row to which each of the feature's bags is written, which is
  // that of a sample that takes the bag, or kNoSample. Otherwise bag b goes to row b.
  const int32_t* rows = nullptr;
};

// A Stretch is some ids that are consecutive both in the lookup's positions and in the request.
struct Stretch {
  int32_t position;
  int32_t count;
  int32_t given;  // This is where the first of them is in the request's arrays.

  // This is the first id's place among the ids of its bag that are kept, and is negative if it is
  // not one of them. It is meaningful only for a feature with max_length or position weights.
  int32_t place;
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

// A lookup numbers the ids that it works on, and calls those numbers positions. They are the same
// as in the request, except that they skip the ids that max_length drops from a pooled bag. So the
// kernels always see bags that follow one another, and the schedule counts only real work.
struct Lookup {
  const Kernels* kernels;
  Operation operation;
  const BoundFeature* features;
  int32_t feature_count;
  BagMap bags;
  IndexSpan indices;
  const int32_t* given_offsets;  // These are the request's.
  const int32_t* offsets;        // These are in positions.
  const float* weights;
  Destination out;                              // Its stride is not used.
  const FeatureOutput* outputs = nullptr;       // A pooled lookup has one for each feature.
  const uint8_t* const* remote_rows = nullptr;  // It has each position's row, or null.

  // Returns the position of a feature's first id. Past the last feature, that is the count of ids.
  int32_t Start(int32_t feature) const { return offsets[bags.FirstBag(feature)]; }

  // Returns the feature that has an id at `position`, which is `from` or a later one.
  int32_t FeatureAt(int32_t position, int32_t from = 0) const {
    while (Start(from + 1) <= position) ++from;
    return from;
  }

  // Returns the pooling that applies to a feature, which is kNone in any lookup but a pooled one.
  Pooling PoolingOf(const BoundFeature& feature) const {
    return operation == Operation::kPooled ? feature.pooling : Pooling::kNone;
  }

  // Returns the position weights that apply to a feature, or null.
  const TableLayout* PositionWeightsOf(const BoundFeature& feature) const {
    const bool apply = operation == Operation::kPooled && feature.position_weights;
    return apply ? &*feature.position_weights : nullptr;
  }

  bool HasWeights(const BoundFeature& feature) const {
    return weights != nullptr ? AddsRows(feature.pooling) : PositionWeightsOf(feature) != nullptr;
  }

  // Returns the bytes that one row of `feature` takes in the output.
  int64_t OutputRowBytes(const BoundFeature& feature) const {
    if (operation == Operation::kGatherPacked) return feature.table.row_bytes();
    return int64_t{feature.table.dim} * SizeOf(out.type);
  }

  // Cuts the positions from `begin` up to `end`, which belong to feature `number`, into stretches,
  // and calls `visit` with each.
  template <typename Visit>
  void ForEachStretch(int32_t number, int32_t begin, int32_t end, const Visit& visit) const {
    const BoundFeature& feature = features[number];
    int32_t bag = bags.FirstBag(number);
    if (!feature.rule.truncates() && !feature.position_weights) {
      return visit(Stretch{begin, end - begin, begin - offsets[bag] + given_offsets[bag], 0});
    }
    const int32_t* last = offsets + bags.FirstBag(number + 1);
    bag = static_cast<int32_t>(std::upper_bound(offsets + bag, last, begin) - offsets) - 1;
    for (; begin < end; ++bag) {
      const int32_t left = offsets[bag + 1] - begin;
      const int32_t kept = feature.rule.Kept(given_offsets[bag + 1] - given_offsets[bag]);
      const int32_t count = std::min(left, end - begin);
      visit(Stretch{begin, count, given_offsets[bag + 1] - left, kept - left});
      begin += count;
    }
  }

  // Finds the row of id number `i` of a stretch.
  FoundRow Find(const BoundFeature& feature, const Stretch& stretch, int32_t i) const {
    const int64_t place = stretch.place + i;
    const TableLayout* by_place = PositionWeightsOf(feature);
    return Resolve(feature.table,
                   place < 0 ? kPrunedId : feature.rule.Apply(indices[stretch.given + i]),
                   by_place != nullptr && IsBadId(*by_place, place));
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
