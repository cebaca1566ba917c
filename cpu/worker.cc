#include "cpu/worker.h"

#include <algorithm>
#include <cstring>

#include "cpu/row_window.h"
#include "quant/recipe.h"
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

void KeepGreater(float* most, const float* other, int64_t floats) {
  const auto order = [](float value) { return MaxOrderOf(BitCast<int32_t>(value)); };
  for (int64_t i = 0; i < floats; ++i) {
    if (order(other[i]) > order(most[i])) most[i] = other[i];
  }
}

// Sums the ids from `begin` up to `end` into `sum`, in the order of the summation tree. It walks
// down to the nodes of at most `leaf_ids` ids, and calls `sum_leaf` for each of them from left to
// right. `spare` has room for one sum on each level below.
template <typename SumLeaf>
void SumTree(Pooling pooling, int64_t begin, int64_t end, int64_t leaf_ids, const SumLeaf& sum_leaf,
             int64_t floats, float* sum, float* spare) {
  if (end - begin <= leaf_ids) {
    return sum_leaf(static_cast<int32_t>(begin), static_cast<int32_t>(end), sum);
  }
  int64_t child = leaf_ids;
  while (child * kTreeFanOut < end - begin) child *= kTreeFanOut;
  SumTree(pooling, begin, begin + child, leaf_ids, sum_leaf, floats, sum, spare);
  for (int64_t at = begin + child; at < end; at += child) {
    SumTree(pooling, at, std::min(at + child, end), leaf_ids, sum_leaf, floats, spare,
            spare + floats);
    (pooling == Pooling::kMax ? KeepGreater : AddTo)(sum, spare, floats);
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
    const RowList rows = window.Rows(feature, first, last);
    if (feature.pooling == Pooling::kMax) return kernels.max(rows, last - first, to);
    kernels.pool(rows, {offsets, 1, last, false},
                 {reinterpret_cast<uint8_t*>(to), 0, FloatType::kF32});
  };
  SumTree(feature.pooling, begin, end, kSegmentLength, sum_segment, floats, sum, spare);
}

}  // namespace

int64_t Worker::ScratchFloats(int max_dim) { return kTreeLevels * SumFloats(max_dim); }

void Worker::PoolBags(int32_t first_bag, int32_t end_bag) {
  const int32_t* offsets = lookup_.offsets;
  Bag bag = {lookup_.bags.FeatureOf(first_bag), first_bag};
  RowWindow window(lookup_, bag.feature, offsets[first_bag], offsets[end_bag], bad_ids_);
  for (; bag.number < end_bag; ++bag.feature) {
    const int32_t end = std::min(end_bag, lookup_.bags.FirstBag(bag.feature + 1));
    const BoundFeature& feature = lookup_.features[bag.feature];
    const bool copies = feature.pooling == Pooling::kPadded || feature.pooling == Pooling::kNone;
    // The pooled kernel divides by the length of a bag, which includes any padding ids.
    const bool suits_kernel = lookup_.out.type != FloatType::kF8 &&
                              (feature.pooling == Pooling::kSum ||
                               (feature.pooling == Pooling::kMean && !feature.rule.has_padding()));
    while (bag.number < end) {
      const int32_t done = copies         ? CopyBags(bag, end, window)
                           : suits_kernel ? PoolShortBags(bag, end, window)
                                          : 0;
      bag.number += done != 0 ? done : PoolOneBag(bag, window);
    }
  }
}

// The kernel writes the bags straight to consecutive rows. It takes none if the first is too long,
// or has no row.
int32_t Worker::PoolShortBags(Bag bag, int32_t end, RowWindow& window) const {
  const int32_t* offsets = lookup_.offsets + bag.number;
  const Destination out = PlaceOf(bag);
  if (offsets[1] - offsets[0] > kSegmentLength || out.data == nullptr) return 0;
  int32_t count = end - bag.number;
  if (const int32_t* rows = lookup_.outputs[bag.feature].rows) {
    rows += bag.number - lookup_.bags.FirstBag(bag.feature);
    const int32_t most = std::min(count, kSegmentLength);
    for (count = 1; count < most && rows[count] == rows[0] + count;) ++count;
  }
  const BoundFeature& feature = lookup_.features[bag.feature];
  const RowList rows = window.Rows(feature, offsets[0], offsets[1]);
  return lookup_.kernels->pool(
      rows, {offsets, count, window.limit(), feature.pooling == Pooling::kMean}, out);
}

int32_t Worker::PoolOneBag(Bag bag, RowWindow& window) const {
  const BoundFeature& feature = lookup_.features[bag.feature];
  SumSegments(*lookup_.kernels, feature, window, lookup_.offsets[bag.number],
              lookup_.offsets[bag.number + 1], scratch_, scratch_ + SumFloats(feature.table.dim));
  WriteSum(bag, scratch_);
  return 1;
}

// This serves the poolings that write each id's row as it is.
int32_t Worker::CopyBags(Bag bag, int32_t end, RowWindow& window) const {
  const BoundFeature& feature = lookup_.features[bag.feature];
  const FeatureOutput& output = lookup_.outputs[bag.feature];
  const int32_t begin = lookup_.offsets[bag.number];
  if (feature.pooling == Pooling::kNone) {
    uint8_t* to = output.data + (begin - lookup_.Start(bag.feature)) * output.stride;
    CopyRows(feature, begin, lookup_.offsets[end], window, to);
    return end - bag.number;
  }
  const int32_t length = lookup_.offsets[bag.number + 1] - begin;
  uint8_t* to = PlaceOf(bag).data;
  CopyRows(feature, begin, begin + length, window, to);
  const int64_t filled = length * lookup_.OutputRowBytes(feature);
  if (to != nullptr) std::memset(to + filled, 0, output.row_bytes - filled);
  return 1;
}

// Writes the rows of the positions from `begin` up to `end` one after another. If `to` is null, it
// only checks their ids.
void Worker::CopyRows(const BoundFeature& feature, int32_t begin, int32_t end, RowWindow& window,
                      uint8_t* to) const {
  const Kernels& kernels = *lookup_.kernels;
  const auto write =
      lookup_.operation == Operation::kGatherPacked ? kernels.gather : kernels.expand;
  Destination out = lookup_.out;
  out.stride = lookup_.OutputRowBytes(feature);
  for (int32_t at = begin; at < end;) {
    const RowList rows = window.Rows(feature, at, at + 1);
    const int32_t count = std::min(end, window.limit()) - at;
    if (to != nullptr) {
      out.data = to + (at - begin) * out.stride;
      write(rows, count, out);
    }
    at += count;
  }
}

void Worker::SumSubtree(int32_t bag, int32_t begin, int32_t end, float* sum) {
  const int32_t feature = lookup_.bags.FeatureOf(bag);
  RowWindow window(lookup_, feature, begin, end, bad_ids_);
  SumSegments(*lookup_.kernels, lookup_.features[feature], window, begin, end, sum, scratch_);
}

void Worker::JoinSubtrees(int32_t bag, int64_t subtree_ids, const float* sums, int64_t sum_stride) {
  const int32_t number = lookup_.bags.FeatureOf(bag);
  const BoundFeature& feature = lookup_.features[number];
  const int64_t floats = SumFloats(feature.table.dim);
  const int32_t begin = lookup_.offsets[bag];
  const auto copy_sum = [&](int32_t first, int32_t /*last*/, float* to) {
    std::copy_n(sums + (first - begin) / subtree_ids * sum_stride, floats, to);
  };
  SumTree(feature.pooling, begin, lookup_.offsets[bag + 1], subtree_ids, copy_sum, floats, scratch_,
          scratch_ + floats);
  WriteSum({number, bag}, scratch_);
}

void Worker::WriteRows(const IdRange& range) {
  RowWindow window(lookup_, range.feature, range.begin, range.end, bad_ids_);
  uint8_t* to = lookup_.out.data + range.output_offset;
  for (int32_t at = range.begin, number = range.feature; at < range.end;) {
    number = lookup_.FeatureAt(at, number);
    const BoundFeature& feature = lookup_.features[number];
    const int32_t end = std::min(range.end, lookup_.Start(number + 1));
    CopyRows(feature, at, end, window, to);
    to += (end - at) * lookup_.OutputRowBytes(feature);
    at = end;
  }
}

// The result's `data` is null if no sample takes the bag.
Destination Worker::PlaceOf(Bag bag) const {
  const FeatureOutput& output = lookup_.outputs[bag.feature];
  const int32_t own = bag.number - lookup_.bags.FirstBag(bag.feature);
  const int32_t row = output.rows != nullptr ? output.rows[own] : own;
  return {row != FeatureOutput::kNoSample ? output.data + row * output.stride : nullptr,
          output.stride, lookup_.out.type, lookup_.out.streaming};
}

void Worker::WriteSum(Bag bag, float* sum) const {
  Destination out = PlaceOf(bag);
  if (out.data == nullptr) return;
  const BoundFeature& feature = lookup_.features[bag.feature];
  const int dim = feature.table.dim;
  int32_t count = lookup_.offsets[bag.number + 1] - lookup_.offsets[bag.number];
  if (feature.rule.has_padding() && feature.pooling != Pooling::kSum) {
    const int32_t end = lookup_.given_offsets[bag.number + 1];
    for (int32_t i = end - count; i < end; ++i) {
      count -= feature.rule.IsPadding(lookup_.indices[i]) ? 1 : 0;
    }
  }
  if (count == 0) {
    std::fill_n(sum, dim, 0.0F);
  } else if (feature.pooling == Pooling::kMean) {
    const float factor = 1.0F / static_cast<float>(count);
    for (int column = 0; column < dim; ++column) sum[column] *= factor;
  }
  // The sum is an FP32 row, so expanding it rounds it to the output's type.
  const auto* row = reinterpret_cast<const uint8_t*>(sum);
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
