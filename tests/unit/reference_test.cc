// The reference is the definition for the engines. Here it is held to exact arithmetic.
#include "tbe/internal/lookup/reference.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "quant/scalar.h"
#include "tests/support/batch.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Floats = std::vector<float>;

Floats Pool(const Plan& plan, const Batch& batch) {
  Floats out(batch.samples * plan.width());
  const float* weights = batch.weights.empty() ? nullptr : batch.weights.data();
  Must(reference::Pooled(plan, {batch.ids, batch.offsets, {}, weights}, out));
  return out;
}

TEST(Reference, RefusesRowsThatAreNotInHostMemory) {
  Table streamed = SmallTable();
  streamed.layout.data = nullptr;
  streamed.read = [](int64_t, int64_t, uint8_t*) { return absl::OkStatus(); };
  Table on_gpu = SmallTable();
  on_gpu.gpu = 0;
  const Batch batch(1, {1}, {1});
  Floats out(4);
  for (const Table& table : {streamed, on_gpu}) {
    const Plan plan = Must(Plan::Create(Must(Model::FromTables({table}))));
    EXPECT_TRUE(IsInvalid(reference::Pooled(plan, {batch.ids, batch.offsets}, out), "host memory"));
    EXPECT_TRUE(
        IsInvalid(reference::Sequence(plan, {batch.ids, batch.offsets}, out), "host memory"));
  }
}

// The bound of docs/numerics.md, in units of 2^-24 times the sum of the terms' magnitudes.
int64_t Roundings(int64_t length, Pooling pooling) {
  int levels = 0;
  for (int64_t covered = 32; covered < length; covered *= 16) ++levels;
  return std::min<int64_t>(length, 32) + 2 + 15 * levels + (pooling == Pooling::kMean ? 3 : 0);
}

// `batch` is one bag.
void ExpectWithinTheBound(const Plan& plan, const Batch& batch) {
  const PlannedFeature& feature = plan.features()[0];
  const TableLayout& table = feature.layout;
  const int64_t length = batch.lengths[0];
  const Floats out = Pool(plan, batch);
  for (int column = 0; column < table.dim; ++column) {
    double sum = 0;
    double magnitudes = 0;
    for (int64_t i = 0; i < length; ++i) {
      if (batch.ids[i] == kPrunedId) continue;
      const uint8_t* row = table.row(batch.ids[i]);
      const RowHeader header =
          IsInteger(table.format) ? LoadHeader(table.format, row) : RowHeader{1, 0};
      const double scaled = double{header.scale} * LoadStored(table.format, row, column);
      const double weight = batch.weights.empty() ? 1 : batch.weights[i];
      sum += weight * (scaled + header.bias);
      magnitudes += std::abs(weight) * (std::abs(scaled) + std::abs(header.bias));
    }
    const double factor = feature.pooling == Pooling::kMean ? 1.0 / length : 1;
    ASSERT_NEAR(out[column], sum * factor,
                Roundings(length, feature.pooling) * 0x1p-24 * magnitudes * factor)
        << TraitsOf(table.format).name << ", " << length << " ids, column " << column;
  }
}

TEST(Reference, StaysWithinTheBoundOfFloat64Sums) {
  Random random(1);
  for (const RowFormat format : kRowFormats) {
    for (const Pooling pooling : {Pooling::kSum, Pooling::kMean}) {
      // With one row, the errors do not cancel.
      for (const int rows : {1, 500}) {
        const Plan plan =
            Must(Plan::Create(RandomModel({{format, 3, rows}}, random), {{"t0000", pooling}}));
        for (const int length : {1, 2, 3, 7, 31, 32, 33, 512, 513, 8192, 8193, 20000}) {
          const Batch batch = RandomBatch(plan, {length}, random);
          ExpectWithinTheBound(plan, batch);
          ExpectWithinTheBound(plan, Weighted(batch, random));
        }
      }
    }
  }
}

// Id 0 is 1, and id 1 is half its last place: added to 1 alone it is lost, but two together count.
class Order : public testing::Test {
 protected:
  float Sum(int64_t length, const Ints& positions_of_halves) const {
    Ints ids(length, kPrunedId);
    ids[0] = 0;
    for (const int64_t position : positions_of_halves) ids[position] = 1;
    return Pool(plan, {1, ids, {length}})[0];
  }

  Plan plan = Must(Plan::Create(
      Must(Model::FromTables({ExactTable("a", RowFormat::kFp32, {{{1}}, {{0x1p-24}}})}))));
};

TEST_F(Order, RunsAndNodesAreCutByPosition) {
  constexpr float kBothCount = 1 + 0x1p-23F;
  EXPECT_EQ(Sum(64, {30, 31}), 1);
  for (const int64_t child : {32, 512, 8192, 131072}) {
    SCOPED_TRACE(child);
    EXPECT_EQ(Sum(3 * child, {child - 1, child}), 1);
    EXPECT_EQ(Sum(3 * child, {child, 2 * child - 1}), kBothCount);
    EXPECT_EQ(Sum(3 * child, {2 * child - 1, 2 * child}), 1);
  }
}

// The worst case: every addition on the way from the first id to the root loses half a place.
TEST_F(Order, ComesCloseToTheBound) {
  constexpr int64_t kLength = 8192;
  Ints positions;
  for (int64_t i = 1; i < kLength; i += i < 32 ? 1 : i < 512 ? 32 : 512) positions.push_back(i);
  EXPECT_EQ(Sum(kLength, positions), 1);
  EXPECT_EQ(static_cast<int64_t>(positions.size()), Roundings(kLength, Pooling::kSum) - 3);
}

TEST(Reference, AMeanMultipliesByTheRoundedReciprocal) {
  const Model model = Must(Model::FromTables({ExactTable("a", RowFormat::kFp32, {{{5}}})}));
  const Plan plan = Must(Plan::Create(model, {{"a", Pooling::kMean}}));
  const float mean = Pool(plan, {1, {0, -1, -1}, {3}})[0];
  EXPECT_EQ(mean, 5 * (1.0F / 3));
  EXPECT_NE(mean, 5.0F / 3);
}

}  // namespace
}  // namespace tbe::test
