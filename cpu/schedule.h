// Cuts a lookup into pieces of about equal cost, which its threads take one after another. A piece
// may end inside a feature, and inside a long bag at the edge of a subtree of the summation tree.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/lookup.h"
#include "cpu/worker.h"

namespace tbe::cpu {

// How many threads a job is worth, from 1 to `most`. Costs are in rough cycles.
int WorkersFor(int64_t cost, int most);

// The cost of reading a row of `table`, and that of writing one to the output.
int64_t ReadCost(const TableLayout& table);
int64_t WriteCost(int64_t bytes);

class Schedule {
 public:
  // Enough that a thread that starts late, or draws slow rows, delays the others little.
  static constexpr int kPiecesPerWorker = 16;

  // The floats of scratch that hold the sums of subtrees.
  static int64_t ScratchFloats(int max_workers, int max_dim);

  Schedule(int max_workers, int max_dim, float* scratch);

  // Returns how many workers the lookup is worth. Allocates nothing.
  int Cut(const Lookup& lookup);

  int piece_count() const { return static_cast<int>(pieces_.size()); }

  // Different pieces may run at once. Finish follows them all.
  void RunPiece(int number, Worker& worker) const;
  void Finish(Worker& worker) const;

 private:
  struct Piece {
    enum class Kind : uint8_t { kBags, kSubtree, kRows };

    Kind kind;
    int32_t bag;      // kBags, kSubtree
    int32_t end_bag;  // kBags
    IdRange ids;      // kSubtree, kRows
    float* sum;       // kSubtree
  };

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
