// This file has the Worker, which does one thread's share of a lookup on the CPU.
#pragma once

#include <cstdint>

#include "cpu/lookup.h"

namespace tbe::cpu {

class RowWindow;

// An IdRange is a part of a request: the ids at the positions from `begin` up to `end`.
struct IdRange {
  int32_t feature;  // that of the first id, or an earlier one
  int32_t begin;
  int32_t end;
  int64_t output_offset;  // of the first id's row in a sequence, in bytes
};

// A Worker runs the pieces of a lookup that one thread takes from the Schedule. It turns ids into
// addresses with a RowWindow, calls the kernels, and adds up the parts of long bags. Its thread
// must hold a ScopedIeeeFloats.
class Worker {
 public:
  // Returns how many floats one partial sum takes.
  static int64_t SumFloats(int dim) { return RoundUp(dim, kMaxLanes); }
  // Returns how many floats of scratch a worker needs for itself.
  static int64_t ScratchFloats(int max_dim);

  Worker(const Lookup& lookup, float* scratch) : lookup_(lookup), scratch_(scratch) {}

  // Writes the outputs of the bags from `first_bag` up to `end_bag`.
  void PoolBags(int32_t first_bag, int32_t end_bag);

  // Here and below, a sum is a maximum instead if that is the feature's pooling.
  //
  // Writes to `sum` the sum of the ids from `begin` up to `end`. They must be a whole subtree of
  // the summation tree of `bag`.
  void SumSubtree(int32_t bag, int32_t begin, int32_t end, float* sum);

  // Writes the output of a bag from the sums of its subtrees, which have `subtree_ids` ids each
  // and lie `sum_stride` floats apart.
  void JoinSubtrees(int32_t bag, int64_t subtree_ids, const float* sums, int64_t sum_stride);

  // Writes an output row for each id of a Sequence or a GatherPacked.
  void WriteRows(const IdRange& range);

  const BadIdCount& bad_ids() const { return bad_ids_; }

 private:
  // A Bag is a bag of the request, with the feature that it belongs to.
  struct Bag {
    int32_t feature;
    int32_t number;  // in the request
  };

  // These three write some bags from `bag` on and before `end`, and return how many.
  int32_t PoolShortBags(Bag bag, int32_t end, RowWindow& window) const;
  int32_t PoolOneBag(Bag bag, RowWindow& window) const;
  int32_t CopyBags(Bag bag, int32_t end, RowWindow& window) const;

  void CopyRows(const BoundFeature& feature, int32_t begin, int32_t end, RowWindow& window,
                uint8_t* to) const;
  Destination PlaceOf(Bag bag) const;
  void WriteSum(Bag bag, float* sum) const;

  const Lookup& lookup_;
  float* scratch_;
  BadIdCount bad_ids_;
};

// Decodes the rows of `table` from `begin` up to `end`. `out.data` is where row 0 would go.
void ExpandRows(const Kernels& kernels, const TableLayout& table, int64_t begin, int64_t end,
                const Destination& out);

}  // namespace tbe::cpu
