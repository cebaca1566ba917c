// This file shares the work of one lookup among the CPU's threads.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/lookup.h"
#include "cpu/worker.h"

namespace tbe::cpu {

// Returns how many threads a job of this cost is worth, from 1 to `most`. A cost is a rough count
// of cycles.
int WorkersFor(int64_t cost, int most);

// These two return the cost of reading a row of `table`, and of writing a row of `bytes` bytes.
int64_t ReadCost(const TableLayout& table);
int64_t WriteCost(int64_t bytes);

// A Schedule cuts a lookup into pieces of about equal cost, which the threads then take one after
// another. A piece may end inside a feature. It may also end inside a long bag, but only at the
// edge of a subtree of the summation tree, so that the cut changes no bit of the result.
class Schedule {
 public:
  // With this many pieces for each, a thread that starts late or meets slow rows delays the others
  // little.
  static constexpr int kPiecesPerWorker = 16;

  // Returns how many floats of scratch a schedule needs for the sums of subtrees.
  static int64_t ScratchFloats(int max_workers, int max_dim);

  Schedule(int max_workers, int max_dim, float* scratch);

  // Makes the pieces of `lookup`, and returns how many workers it is worth. It allocates nothing.
  int Cut(const Lookup& lookup);

  int piece_count() const { return static_cast<int>(pieces_.size()); }

  // Different pieces may run at once. When all have run, one thread calls Finish, which writes the
  // outputs of the bags that were split.
  void RunPiece(int number, Worker& worker) const;
  void Finish(Worker& worker) const;

 private:
  // A Piece is some whole bags, one subtree of a long bag, or some ids of a sequence. Each field
  // names the kinds that use it.
  struct Piece {
    enum class Kind : uint8_t { kBags, kSubtree, kRows };

    Kind kind;
    int32_t bag;      // kBags, kSubtree
    int32_t end_bag;  // kBags
    IdRange ids;      // kSubtree, kRows
    float* sum;       // kSubtree
  };

  // A SplitBag is a long bag whose subtrees, of `subtree_ids` ids each, are separate pieces.
  struct SplitBag {
    int32_t bag;
    int64_t subtree_ids;
    const float* sums;
  };

  void CutBags(const Lookup& lookup, int64_t budget);
  void CutRows(const Lookup& lookup, int64_t budget);
  void AddBags(int32_t first_bag, int32_t end_bag);
  void AddSubtrees(const Lookup& lookup, int32_t bag, int64_t subtree_ids);
  int64_t SubtreeIds(int64_t length, int64_t ids_in_budget) const;

  int max_workers_;
  int64_t sum_floats_;
  float* sums_;
  int64_t max_sums_;
  int64_t used_sums_ = 0;
  std::vector<Piece> pieces_;
  std::vector<SplitBag> split_bags_;
};

}  // namespace tbe::cpu
