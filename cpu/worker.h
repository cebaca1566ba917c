// What one thread does with its share of a lookup. The caller holds a ScopedIeeeFloats.
#pragma once

#include <cstdint>

#include "cpu/lookup.h"

namespace tbe::cpu {

// A stretch of a sequence lookup: the ids from `begin` up to `end`.
struct IdRange {
  int32_t feature;  // no later than that of the first id
  int32_t begin;
  int32_t end;
  int64_t output_offset;  // in bytes
};

class Worker {
 public:
  // The floats that one partial sum takes, and those that a worker needs for itself.
  static int64_t SumFloats(int dim) { return RoundUp(dim, kMaxLanes); }
  static int64_t ScratchFloats(int max_dim);

  Worker(const Lookup& lookup, float* scratch) : lookup_(lookup), scratch_(scratch) {}

  void PoolBags(int32_t first_bag, int32_t end_bag);

  // Sums the ids from `begin` up to `end`, which are a whole subtree of `bag`.
  void SumSubtree(int32_t bag, int32_t begin, int32_t end, float* sum);

  // Writes the output of a bag from the sums of its subtrees, which have `subtree_ids` ids each
  // and lie `sum_stride` floats apart.
  void JoinSubtrees(int32_t bag, int64_t subtree_ids, const float* sums, int64_t sum_stride);

  // Sequence and GatherPacked.
  void WriteRows(const IdRange& range);

  const BadIdTally& bad_ids() const { return bad_ids_; }

 private:
  Destination PlaceOf(int32_t bag) const;
  void WriteSum(int32_t bag, float* sum) const;

  const Lookup& lookup_;
  float* scratch_;
  BadIdTally bad_ids_;
};

// Expands the rows of `table` from `begin` up to `end`. Row 0 belongs at `out.data`.
void ExpandRows(const Kernels& kernels, const TableLayout& table, int64_t begin, int64_t end,
                const Destination& out);

}  // namespace tbe::cpu
