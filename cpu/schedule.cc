#include "cpu/schedule.h"

#include <algorithm>

#include "tbe/internal/lookup/summation.h"

namespace tbe::cpu {
namespace {

// A thread finishes less work than this before another could start to help. So a lookup of less
// than about 20 microseconds stays on the calling thread.
constexpr int64_t kMinWorkerCost = 40'000;

// Smaller pieces do not pay, because each piece begins with rows that nothing has prefetched.
constexpr int64_t kMinPieceCost = 10'000;

// This limits the scratch for the sums of subtrees. If they would need more, long bags are cut more
// coarsely.
constexpr int64_t kMaxSumBytes = 4 << 20;

struct FeatureCost {
  int64_t per_id;
  int64_t per_bag;
};

FeatureCost CostOf(const Lookup& lookup, int32_t number) {
  const BoundFeature& feature = lookup.features[number];
  const int64_t read = ReadCost(feature.table);
  const int64_t write = WriteCost(lookup.OutputRowBytes(feature));
  if (lookup.PoolingOf(feature) == Pooling::kNone) return {read + write, 0};
  return {read, WriteCost(lookup.outputs[number].row_bytes)};
}

int64_t CostOfBags(const Lookup& lookup, const FeatureCost& cost, int32_t first, int32_t end) {
  return (lookup.offsets[end] - lookup.offsets[first]) * cost.per_id + (end - first) * cost.per_bag;
}

int64_t TotalCost(const Lookup& lookup) {
  int64_t total = 0;
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    total +=
        CostOfBags(lookup, CostOf(lookup, f), lookup.bags.FirstBag(f), lookup.bags.FirstBag(f + 1));
  }
  return total;
}

}  // namespace

int WorkersFor(int64_t cost, int most) {
  return static_cast<int>(std::clamp<int64_t>(cost / kMinWorkerCost, 1, most));
}

int64_t ReadCost(const TableLayout& table) { return 8 + table.row_bytes() / 8 + table.dim / 16; }

int64_t WriteCost(int64_t bytes) { return 4 + bytes / 8; }

int64_t Schedule::ScratchFloats(int max_workers, int max_dim) {
  if (max_workers == 1) return 0;
  const int64_t floats = Worker::SumFloats(max_dim);
  const int64_t wanted = int64_t{max_workers} * kPiecesPerWorker * (kTreeFanOut + 1);
  return std::min(wanted, kMaxSumBytes / SizeOf(FloatType::kF32) / floats) * floats;
}

Schedule::Schedule(int max_workers, int max_dim, float* scratch)
    : max_workers_(max_workers),
      sum_floats_(Worker::SumFloats(max_dim)),
      sums_(scratch),
      max_sums_(ScratchFloats(max_workers, max_dim) / sum_floats_) {
  // A budget is the cost at which Cut closes a piece. Every piece but the last uses up a budget, is
  // a subtree, or ends before a bag that uses one up. So Cut never needs more room than this.
  const int64_t budgets = int64_t{max_workers} * kPiecesPerWorker;
  pieces_.reserve(budgets + max_sums_ + 1);
  split_bags_.reserve(budgets);
}

int Schedule::Cut(const Lookup& lookup) {
  pieces_.clear();
  split_bags_.clear();
  used_sums_ = 0;
  const int64_t cost = max_workers_ == 1 ? 0 : TotalCost(lookup);
  const int workers = WorkersFor(cost, max_workers_);
  const int64_t budget =
      workers == 1 ? INT64_MAX
                   : std::max(DivideUp(cost, int64_t{workers} * kPiecesPerWorker), kMinPieceCost);
  if (lookup.operation == Operation::kPooled) {
    CutBags(lookup, budget);
  } else {
    CutRows(lookup, budget);
  }
  return std::clamp(piece_count(), 1, workers);
}

void Schedule::CutBags(const Lookup& lookup, int64_t budget) {
  int32_t first_bag = 0;  // of the piece being filled
  int64_t room = budget;
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    const FeatureCost cost = CostOf(lookup, f);
    const int32_t end = lookup.bags.FirstBag(f + 1);
    int32_t from = lookup.bags.FirstBag(f);
    while (CostOfBags(lookup, cost, from, end) >= room) {
      const int32_t* last = std::partition_point(
          lookup.offsets + from, lookup.offsets + end, [&](const int32_t& offset) {
            const auto bag = static_cast<int32_t>(&offset - lookup.offsets);
            return CostOfBags(lookup, cost, from, bag + 1) < room;
          });
      const auto bag = static_cast<int32_t>(last - lookup.offsets);  // the one that fills the piece
      const int64_t length = last[1] - last[0];
      const Pooling pooling = lookup.features[f].pooling;
      const bool has_tree = AddsRows(pooling) || pooling == Pooling::kMax;
      const int64_t subtree_ids = has_tree ? SubtreeIds(length, budget / cost.per_id) : length;
      if (subtree_ids < length) {
        AddBags(first_bag, bag);
        AddSubtrees(lookup, bag, subtree_ids);
      } else {
        AddBags(first_bag, bag + 1);
      }
      first_bag = from = bag + 1;
      room = budget;
    }
    room -= CostOfBags(lookup, cost, from, end);
  }
  AddBags(first_bag, lookup.bags.FirstBag(lookup.feature_count));
}

void Schedule::CutRows(const Lookup& lookup, int64_t budget) {
  IdRange ids = {};  // of the piece being filled
  const auto close_at = [&](int32_t end) {
    ids.end = end;
    if (ids.begin != end) pieces_.push_back({Piece::Kind::kRows, 0, 0, ids, nullptr});
  };
  int64_t room = budget;
  int64_t output_offset = 0;  // of the feature
  for (int32_t f = 0; f < lookup.feature_count; ++f) {
    const int64_t per_id = CostOf(lookup, f).per_id;
    const int64_t row_bytes = lookup.OutputRowBytes(lookup.features[f]);
    const int32_t begin = lookup.Start(f);
    const int32_t end = lookup.Start(f + 1);
    int32_t from = begin;
    while ((end - from) * per_id >= room) {
      from += static_cast<int32_t>(DivideUp(room, per_id));
      close_at(from);
      ids = {f, from, from, output_offset + (from - begin) * row_bytes};
      room = budget;
    }
    room -= (end - from) * per_id;
    output_offset += (end - begin) * row_bytes;
  }
  close_at(lookup.Start(lookup.feature_count));
}

void Schedule::AddBags(int32_t first_bag, int32_t end_bag) {
  if (first_bag != end_bag)
    pieces_.push_back({Piece::Kind::kBags, first_bag, end_bag, {}, nullptr});
}

void Schedule::AddSubtrees(const Lookup& lookup, int32_t bag, int64_t subtree_ids) {
  split_bags_.push_back({bag, subtree_ids, sums_ + used_sums_ * sum_floats_});
  const int64_t end = lookup.offsets[bag + 1];
  for (int64_t at = lookup.offsets[bag]; at < end; at += subtree_ids) {
    const IdRange ids = {0, static_cast<int32_t>(at),
                         static_cast<int32_t>(std::min(at + subtree_ids, end)), 0};
    pieces_.push_back({Piece::Kind::kSubtree, bag, 0, ids, sums_ + used_sums_++ * sum_floats_});
  }
}

// Returns the size of the subtrees into which a bag of `length` ids is split. They are the largest
// that are within the budget, or larger ones if there is too little room for their sums. A result
// of `length` or more leaves the bag whole.
int64_t Schedule::SubtreeIds(int64_t length, int64_t ids_in_budget) const {
  if (length <= ids_in_budget) return length;
  int64_t ids = kSegmentLength;
  while (ids < length &&
         (ids * kTreeFanOut <= ids_in_budget || DivideUp(length, ids) > max_sums_ - used_sums_)) {
    ids *= kTreeFanOut;
  }
  return ids;
}

void Schedule::RunPiece(int number, Worker& worker) const {
  const Piece& piece = pieces_[number];
  switch (piece.kind) {
    case Piece::Kind::kBags:
      return worker.PoolBags(piece.bag, piece.end_bag);
    case Piece::Kind::kSubtree:
      return worker.SumSubtree(piece.bag, piece.ids.begin, piece.ids.end, piece.sum);
    case Piece::Kind::kRows:
      return worker.WriteRows(piece.ids);
  }
}

void Schedule::Finish(Worker& worker) const {
  for (const SplitBag& split : split_bags_) {
    worker.JoinSubtrees(split.bag, split.subtree_ids, split.sums, sum_floats_);
  }
}

}  // namespace tbe::cpu
