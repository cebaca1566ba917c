#include "cpu/worker.h"

#include <algorithm>

#include "cpu/row_window.h"
#include "tbe/internal/lookup/summation.h"

namespace tbe::cpu {
namespace {

// The longest bag holds this many partial sums at once, one for each level from a segment up.
constexpr int kTreeLevels = [] {
  int levels = 1;
  for (int64_t ids = kSegmentLength; ids < kMaxIds; ids *= kTreeFanOut) ++levels;
  return levels;
}();

// The fixed count of the inner loop is what lets the compiler vectorize it.
void AddTo(float* __restrict sum, const float* __restrict term, int64_t floats) {
  for (int64_t i = 0; i < floats; i += kMaxLanes) {
    for (int lane = 0; lane < kMaxLanes; ++lane) sum[i + lane] += term[i + lane];
  }
}

// Sums the ids from `begin` up to `end` into `sum`, in the order of the summation tree. It walks
// down to the nodes of at most `leaf_ids` ids, and calls `sum_leaf` for each of them from left to
// right. `spare` has room for one sum on each level below.
template <typename SumLeaf>
void SumTree(int64_t begin, int64_t end, int64_t leaf_ids, const SumLeaf& sum_leaf, int64_t floats,
             float* sum, float* spare) {
  if (end - begin <= leaf_ids) {
    return sum_leaf(static_cast<int32_t>(begin), static_cast<int32_t>(end), sum);
  }
  int64_t child = leaf_ids;
  while (child * kTreeFanOut < end - begin) child *= kTreeFanOut;
  SumTree(begin, begin + child, leaf_ids, sum_leaf, floats, sum, spare);
  for (int64_t at = begin + child; at < end; at += child) {
    SumTree(at, std::min(at + child, end), leaf_ids, sum_leaf, floats, spare, spare + floats);
    AddTo(sum, spare, floats);
  }
}

// Sums a subtree that may have several segments, with one call of the pooled kernel for each.
void SumSegments(const Kernels& kernels, const BoundFeature& feature, RowWindow& window,
                 int32_t begin, int32_t end, float* sum, float* spare) {
  const int dim = feature.table.dim;
  const int64_t floats = Worker::SumFloats(dim);
  const auto sum_segment = [&](int32_t first, int32_t last, float* to) {
    const int32_t offsets[] = {first, last};
    std::fill(to + dim, to + floats, 0.0F);
    kernels.pool(window.Rows(feature, first, last), {offsets, 1, last, false},
                 {reinterpret_cast<uint8_t*>(to), 0, FloatType::kF32});
  };
  SumTree(begin, end, kSegmentLength, sum_segment, floats, sum, spare);
}

}  // namespace

int64_t Worker::ScratchFloats(int max_dim) { return kTreeLevels * SumFloats(max_dim); }

void Worker::PoolBags(int32_t first_bag, int32_t end_bag) {
  const int32_t* offsets = lookup_.offsets;
  RowWindow window(lookup_, lookup_.bags.FeatureOf(first_bag), offsets[first_bag], offsets[end_bag],
                   bad_ids_);
  for (int32_t bag = first_bag; bag < end_bag;) {
    const int32_t number = lookup_.bags.FeatureOf(bag);
    const BoundFeature& feature = lookup_.features[number];
    if (offsets[bag + 1] - offsets[bag] > kSegmentLength) {
      SumSegments(*lookup_.kernels, feature, window, offsets[bag], offsets[bag + 1], scratch_,
                  scratch_ + SumFloats(feature.table.dim));
      WriteSum(bag++, scratch_);
    } else {
      const RowList rows = window.Rows(feature, offsets[bag], offsets[bag + 1]);
      const int32_t count = std::min(end_bag, lookup_.bags.FirstBag(number + 1)) - bag;
      bag += lookup_.kernels->pool(rows, {offsets + bag, count, window.limit(), feature.mean},
                                   PlaceOf(bag));
    }
  }
}

void Worker::SumSubtree(int32_t bag, int32_t begin, int32_t end, float* sum) {
  const int32_t feature = lookup_.bags.FeatureOf(bag);
  RowWindow window(lookup_, feature, begin, end, bad_ids_);
  SumSegments(*lookup_.kernels, lookup_.features[feature], window, begin, end, sum, scratch_);
}

void Worker::JoinSubtrees(int32_t bag, int64_t subtree_ids, const float* sums, int64_t sum_stride) {
  const int64_t floats = SumFloats(lookup_.features[lookup_.bags.FeatureOf(bag)].table.dim);
  const int32_t begin = lookup_.offsets[bag];
  const auto copy_sum = [&](int32_t first, int32_t /*last*/, float* to) {
    std::copy_n(sums + (first - begin) / subtree_ids * sum_stride, floats, to);
  };
  SumTree(begin, lookup_.offsets[bag + 1], subtree_ids, copy_sum, floats, scratch_,
          scratch_ + floats);
  WriteSum(bag, scratch_);
}

void Worker::WriteRows(const IdRange& range) {
  const Kernels& kernels = *lookup_.kernels;
  const auto write = lookup_.operation == Operation::kSequence ? kernels.expand : kernels.gather;
  RowWindow window(lookup_, range.feature, range.begin, range.end, bad_ids_);
  Destination out = lookup_.out;
  out.data += range.output_offset;
  for (int32_t at = range.begin, number = range.feature; at < range.end;) {
    number = lookup_.FeatureAt(at, number);
    const BoundFeature& feature = lookup_.features[number];
    const RowList rows = window.Rows(feature, at, at + 1);
    const int32_t count = std::min({range.end, lookup_.Start(number + 1), window.limit()}) - at;
    out.stride = lookup_.OutputRowBytes(feature);
    write(rows, count, out);
    out.data += count * out.stride;
    at += count;
  }
}

Destination Worker::PlaceOf(int32_t bag) const {
  Destination out = lookup_.out;
  const int32_t feature = lookup_.bags.FeatureOf(bag);
  out.data += lookup_.bags.OutputRow(bag, feature) * out.stride +
              int64_t{lookup_.features[feature].column} * SizeOf(out.type);
  return out;
}

void Worker::WriteSum(int32_t bag, float* sum) const {
  const BoundFeature& feature = lookup_.features[lookup_.bags.FeatureOf(bag)];
  const int dim = feature.table.dim;
  if (feature.mean) {
    const float factor = 1.0F / static_cast<float>(lookup_.offsets[bag + 1] - lookup_.offsets[bag]);
    for (int column = 0; column < dim; ++column) sum[column] *= factor;
  }
  // The sum is an FP32 row, so expanding it rounds it to the output's type.
  const auto* row = reinterpret_cast<const uint8_t*>(sum);
  Destination out = PlaceOf(bag);
  out.streaming = false;
  lookup_.kernels->expand({&row, nullptr, RowFormat::kFp32, dim}, 1, out);
}

void ExpandRows(const Kernels& kernels, const TableLayout& table, int64_t begin, int64_t end,
                const Destination& out) {
  constexpr int kRowsAtOnce = 256;
  const int64_t safe_rows = kernels.SafeRows(table);
  const uint8_t* rows[kRowsAtOnce];
  while (begin < end) {
    const bool safe = begin < safe_rows;
    const int64_t stop = std::min({begin + kRowsAtOnce, end, safe ? safe_rows : end});
    for (int64_t i = begin; i < stop; ++i) rows[i - begin] = table.row(static_cast<uint32_t>(i));
    Destination place = out;
    place.data += begin * out.stride;
    // The processor prefetches consecutive rows by itself.
    (safe ? kernels : ScalarKernels())
        .expand({rows, nullptr, table.format, table.dim}, static_cast<int32_t>(stop - begin),
                place);
    begin = stop;
  }
}

}  // namespace tbe::cpu
