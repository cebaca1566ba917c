// These tests write out the results of small lookups with options. They are what holds the
// reference itself to the contracts in tbe/feature.h and tbe/request.h.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tbe/remap.h"
#include "tests/conformance/plans.h"
#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Floats = std::vector<float>;

TBE_DEVICE_SUITE(KnownOptions);

constexpr Form kSequence = {Lookup::kSequence};

// Makes an fp32 table of dim 1. Its bias is -0, because adding +0 would turn a -0 into +0.
Table Column(std::string name, const Floats& values) {
  std::vector<ExactRow> rows;
  rows.reserve(values.size());
  for (const float value : values) rows.push_back({{value}, 1, -0.0F});
  return ExactTable(std::move(name), RowFormat::kFp32, rows);
}

// Row i is 10 to the power of i, so the digits of a sum count the ids of its bag.
Table Digits(std::string name = "d") { return Column(std::move(name), {1, 10, 100, 1000, 10000}); }

Harness HarnessOf(Device device, std::vector<Table> tables, const std::vector<Feature>& features) {
  return {device, Must(Model::FromTables(std::move(tables))), features, kSmallContext};
}

std::vector<uint32_t> BitsOf(const Outcome& outcome) {
  std::vector<uint32_t> bits(outcome.output.size() / sizeof(uint32_t));
  std::copy(outcome.output.begin(), outcome.output.end(), reinterpret_cast<uint8_t*>(bits.data()));
  return bits;
}

TEST_P(KnownOptions, MaxTakesEachColumnByItself) {
  for (const RowFormat format : {RowFormat::kInt4, RowFormat::kInt8F32, RowFormat::kBf16}) {
    // The scale of the second row is negative, so its greatest code is its least value.
    const Table table = ExactTable("a", format, {{{0, 7, 15}, 1, -20}, {{0, 7, 15}, -2, -1}});
    Harness harness = HarnessOf(GetParam(), {table}, {{"a", Pooling::kMax}});
    EXPECT_EQ(harness.RunValid({1, {0, 1, 1, 0, -1}, {2, 1, 0, 2}}).floats(),
              (Floats{-1, -13, -5, -1, -15, -31, 0, 0, 0, 0, 0, 0}));
  }
}

TEST_P(KnownOptions, MaxKeepsANanAndPrefersPlusZeroInAnyOrder) {
  constexpr uint32_t kMinusZero = 0x80000000;
  constexpr uint32_t kMinusInfinity = 0xFF800000;
  Harness harness = HarnessOf(GetParam(), {Column("a", {0, -0.0F, -NAN, INFINITY, -INFINITY, -1})},
                              {{"a", Pooling::kMax}});
  const auto max = [&](const Ints& ids) {
    return BitsOf(harness.RunValid({1, ids, {static_cast<int64_t>(ids.size())}}))[0];
  };
  EXPECT_EQ(max({0, 1}), 0U);
  EXPECT_EQ(max({1, 0}), 0U);
  EXPECT_EQ(max({1, kPrunedId}), 0U);
  EXPECT_EQ(max({5, 1, 1}), kMinusZero);
  EXPECT_EQ(max({4, 4}), kMinusInfinity);
  EXPECT_EQ(max({2}), kNanBits32);
  EXPECT_EQ(max({2, 3}), kNanBits32);
  EXPECT_EQ(max({3, 2, 0}), kNanBits32);
  EXPECT_EQ(max({}), 0U);
  for (const int position : {0, 40, 1099}) {
    Ints ids(1100, 4);
    EXPECT_EQ(max(ids), kMinusInfinity);
    ids[position] = 1;
    EXPECT_EQ(max(ids), kMinusZero);
    ids[600] = 0;
    EXPECT_EQ(max(ids), 0U);
    ids[position] = 2;
    EXPECT_EQ(max(ids), kNanBits32);
  }
}

TEST_P(KnownOptions, MaxLengthKeepsTheLastIds) {
  Harness harness =
      HarnessOf(GetParam(), {Digits()}, {{"d", Pooling::kSum, 2}, {"d", Pooling::kMean, 2}});
  // The id 99 is outside the table, but is dropped before it could be bad.
  const Batch batch(2, {99, 0, 1, 2, 3, 4, 0, 1}, {4, 1, 0, 3});
  EXPECT_EQ(harness.RunValid(batch).floats(), (Floats{110, 0, 1000, 5.5}));
  EXPECT_EQ(harness.RunValid(batch, kSequence).floats(), (Floats{0, 0, 10, 100, 1000, 0, 1, 10}));
  Batch weighted = batch;
  weighted.weights = {NAN, NAN, 2, 3, 4, NAN, 6, 8};
  const Outcome outcome = harness.RunValid(weighted);
  EXPECT_EQ(outcome.floats(), (Floats{320, 0, 4000, 43}));
  EXPECT_EQ(outcome.counts[0].ids, 5);
}

// Runs are cut from the first id that is kept. If the dropped id counted, the two halves of a last
// place would fall into different runs, and each would be lost in the addition to 1.
TEST_P(KnownOptions, ATruncatedBagIsSummedAsItsKeptIdsAlone) {
  Harness harness = HarnessOf(GetParam(), {Column("a", {1, 0x1p-24F})}, {{"a", Pooling::kSum, 64}});
  Ints ids(65, kPrunedId);
  ids[0] = ids[1] = 0;
  ids[33] = ids[64] = 1;
  EXPECT_EQ(harness.RunValid({1, ids, {65}}).floats(), Floats{1 + 0x1p-23F});
}

TEST_P(KnownOptions, PaddedRowsStandSideBySideBeforeZeros) {
  const Table table = ExactTable("a", RowFormat::kInt4, {{{1, 2}}, {{3, 4}}, {{5, 6}}});
  Harness harness =
      HarnessOf(GetParam(), {table, Digits()}, {{"a", Pooling::kPadded, 3, 2}, {"d"}});
  // The second bag is too long, and the third has a pruned id and the padding id.
  const Batch batch(2, {1, 1, 0, 1, 0, -1, 2, 1, 0, 1, 2}, {1, 4, 3, 1, 1, 1}, Floats(11, 2));
  EXPECT_EQ(harness.RunValid(batch).floats(), (Floats{3, 4, 0, 0, 0, 0, 2,   //
                                                      1, 2, 3, 4, 1, 2, 20,  //
                                                      0, 0, 0, 0, 3, 4, 200}));
}

TEST_P(KnownOptions, APaddingIdIsLeftOutOfEachPooling) {
  const Table table = Column("a", {-2, -4, 100});
  const auto pool = [&](Pooling pooling, int64_t padding_id, int32_t max_length = 0) {
    const int64_t p = padding_id;
    return HarnessOf(GetParam(), {table}, {{"a", pooling, max_length, padding_id}})
        .RunValid({1, {0, p, 1, p, p, 1, -1, p}, {3, 2, 3}})
        .floats();
  };
  for (const int64_t padding_id : {int64_t{2}, int64_t{-7}, INT64_MIN}) {
    SCOPED_TRACE(padding_id);
    EXPECT_EQ(pool(Pooling::kSum, padding_id), (Floats{-6, 0, -4}));
    EXPECT_EQ(pool(Pooling::kMean, padding_id), (Floats{-3, 0, -2}));
    EXPECT_EQ(pool(Pooling::kMax, padding_id), (Floats{-2, 0, 0}));
  }
  // As a padding id, -1 no longer counts as a row of zeros.
  EXPECT_EQ(pool(Pooling::kMean, kPrunedId), (Floats{-3, 0, -4}));
  EXPECT_EQ(pool(Pooling::kMax, kPrunedId), (Floats{-2, 0, -4}));
  // A padding id takes up one of the places that max_length keeps.
  EXPECT_EQ(pool(Pooling::kMean, 2, 2), (Floats{-4, 0, 0}));
}

TEST_P(KnownOptions, APaddingIdIsNotCutToThirtyTwoBits) {
  Harness harness =
      HarnessOf(GetParam(), {Digits()}, {{"d", Pooling::kSum, 0, (int64_t{1} << 32) + 1}});
  EXPECT_EQ(harness.RunValid({1, {1, 2}, {2}}).floats(), Floats{110});
}

TEST_P(KnownOptions, ModuloIsPythons) {
  const Table table = Column("a", {10, 11, 12, 13, 14, 15, 16});
  Harness harness = HarnessOf(GetParam(), {table}, {{"a", Pooling::kSum, 0, 9, true}});
  const auto rows = [&](const Ints& ids) {
    const Batch batch(1, ids, Ints(ids.size(), 1));
    const Floats pooled = harness.RunValid(batch).floats();
    EXPECT_EQ(harness.RunValid(batch, kSequence).floats(), pooled);
    return pooled;
  };
  // The padding id 9 is left out, although 2 and 16 have the same remainder.
  EXPECT_EQ(rows({0, 6, 7, -1, -2, -7, -8, 9, 2, 16, INT32_MAX, INT32_MIN}),
            (Floats{10, 16, 10, 0, 15, 10, 16, 0, 12, 12, 11, 15}));
  EXPECT_EQ(rows({INT64_MAX, INT64_MIN, INT64_MIN + 1, UINT32_MAX, -(int64_t{1} << 32)}),
            (Floats{10, 16, 10, 13, 13}));
}

TEST_P(KnownOptions, ModuloDividesByTheSizeOfAnArrayRemap) {
  const Ints rows = {4, -1, 0};
  Harness harness = HarnessOf(GetParam(), {Must(WithArrayRemap(Digits(), rows))},
                              {{"d", Pooling::kSum, 0, {}, true}});
  EXPECT_EQ(harness.RunValid({1, {3, 4, 5, -3, -4}, {5}}, kSequence).floats(),
            (Floats{10000, 0, 1, 10000, 1}));
}

TEST_P(KnownOptions, PositionWeightsCountFromTheFirstKeptId) {
  const std::vector<Table> tables = {Digits(), Column("w", {2, 3, 4})};
  Harness sum = HarnessOf(GetParam(), tables, {{"d", Pooling::kSum, 3, 4, false, "w"}});
  // The pruned id and the padding id 4 keep their positions.
  Batch batch(1, {0, 1, 3, 0, 1, 2, -1, 4, 2}, {2, 4, 3});
  EXPECT_EQ(sum.RunValid(batch).floats(), (Floats{32, 432, 400}));
  EXPECT_EQ(sum.RunValid(batch, kSequence).floats(), (Floats{1, 10, 0, 1, 10, 100, 0, 0, 100}));
  batch.weights = {2, 3, 9, 1, 2, 0.5, 9, 9, -1};
  EXPECT_EQ(sum.RunValid(batch).floats(), (Floats{94, 262, -400}));
  Harness mean = HarnessOf(GetParam(), tables, {{"d", Pooling::kMean, 0, {}, false, "w"}});
  EXPECT_EQ(mean.RunValid({1, {0, 1}, {2}}).floats(), Floats{16});
}

TEST_P(KnownOptions, AnIdPastThePositionWeightsIsBad) {
  Harness harness = HarnessOf(GetParam(), {Digits(), Column("w", {2, 3})},
                              {{"d", Pooling::kSum, 0, 4, false, "w"}});
  const Batch batch(1, {0, 0, 1, -1, 4, 2, 3}, {1, 6});
  const Outcome outcome = harness.Run(batch);
  EXPECT_TRUE(IsOutOfRange(outcome.status,
                           "the id at position 5 is number 4 of its bag, but there are only 2"));
  EXPECT_EQ(outcome.floats(), (Floats{2, 32}));
  EXPECT_EQ(outcome.bad_ids, 2);
  harness.RunValid(batch, kSequence);
}

TEST_P(KnownOptions, KeysMayBeNegativeAndMissingOnesAreCounted) {
  const Ints keys = {INT64_MIN, -2, 0, INT64_MAX, UINT32_MAX};
  Harness harness = HarnessOf(GetParam(),
                              {Must(WithKeys(Digits("a"), keys)),
                               Must(WithDefaultRow(Must(WithKeys(Digits("b"), keys)), 2))},
                              {{"a"}, {"b", Pooling::kSum, 0, 8}});
  const Batch batch(2, {INT64_MIN, -2, UINT32_MAX, -3, -1, 8, INT64_MAX, -3, 7, -1, 8, 0}, {6, 6});
  const Outcome outcome = harness.RunValid(batch, kSequence);
  EXPECT_EQ(outcome.floats(), (Floats{1, 10, 10000, 0, 0, 0, 1000, 100, 100, 0, 0, 100}));
  EXPECT_EQ(outcome.counts[0].missing_keys, 2);
  EXPECT_EQ(outcome.counts[1].missing_keys, 2);
  EXPECT_EQ(harness.RunValid(batch).floats(), (Floats{10011, 1300}));
}

TEST_P(KnownOptions, AFeatureWithOneBagIsWrittenToEverySample) {
  Harness harness = HarnessOf(GetParam(), {Digits()}, {{"d"}, {"d"}, {"d", Pooling::kPadded, 2}});
  const Batch batch = SizedBatch({0, 1, 2, 3, 3, 4}, {{2}, {1, 0, 2}, {1}});
  const Outcome outcome = harness.RunValid(batch);
  EXPECT_EQ(outcome.floats(), (Floats{11, 100, 10000, 0, 11, 0, 10000, 0, 11, 2000, 10000, 0}));
  EXPECT_EQ(outcome.counts[0].ids, 2);
  EXPECT_EQ(harness.RunValid(batch, Compact()).floats(), (Floats{11, 100, 0, 2000, 10000, 0}));
}

TEST_P(KnownOptions, InverseIndicesCountAmongEachFeaturesOwnBags) {
  Harness harness = HarnessOf(GetParam(), {Digits()}, {{"d"}, {"d"}});
  const Batch batch =
      Indexed(SizedBatch({0, 1, 1, 2, 3, 4}, {{1, 2}, {1, 1, 1}}), {1, 1, 0, -1, 2, 0, 2, 0});
  EXPECT_EQ(harness.RunValid(batch).floats(), (Floats{20, 10000, 20, 100, 1, 10000, 0, 100}));
  EXPECT_EQ(harness.RunValid(batch, Compact()).floats(), (Floats{1, 20, 100, 1000, 10000}));

  const Outcome bad = harness.Run(Indexed(batch, {1, 2, -2, 2}));
  EXPECT_EQ(bad.status,
            absl::OutOfRangeError(
                R"(feature 0 (table "d"): inverse_indices[1] is 2, but the feature has 2 bags)"));
  EXPECT_EQ(bad.floats(), (Floats{20, 0, 0, 10000}));
  EXPECT_EQ(bad.counts[0].bad_ids, 1);
  EXPECT_EQ(bad.counts[1].bad_ids, 1);
}

TEST_P(KnownOptions, UnpooledFeaturesComeLast) {
  Harness harness =
      HarnessOf(GetParam(), {SmallTable("a"), Digits()},
                {{"d", Pooling::kNone, 2}, {"d"}, {"a", Pooling::kNone}, {"d", Pooling::kMax}});
  const Batch batch = SizedBatch({0, 1, 2, 3, 0, 1, 1, 2, 3}, {{3, 1}, {2}, {0, 1}, {2, 0}},
                                 {9, 9, 9, 9, 2, 3, 9, 9, 9});
  EXPECT_EQ(harness.RunValid(batch, Compact()).floats(),
            (Floats{32, 1000, 0, 0, 10, 100, 1000, 15, 0, 3, 4}));
}

// Returns the value of an E4M3 code from 0 to 0x7E.
double ValueOfE4m3(int code) {
  return code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, code / 8 - 10);
}

// This tries each code in turn, so it shares no arithmetic with the library.
uint8_t NearestE4m3(float value) {
  if (std::isnan(value)) return 0x7F;
  const double magnitude = std::fmin(std::fabs(value), 1e6);
  int best = 0;
  for (int code = 1; code <= 0x7E; ++code) {
    const double gain =
        std::fabs(ValueOfE4m3(best) - magnitude) - std::fabs(ValueOfE4m3(code) - magnitude);
    if (gain > 0 || (gain == 0 && code % 2 == 0)) best = code;
  }
  return best | (std::signbit(value) ? 0x80 : 0);
}

// Returns each value of E4M3, each tie, the floats beside those, and the extremes of fp32.
Floats ValuesAroundEachE4m3() {
  using Limits = std::numeric_limits<float>;
  Floats values = {NAN, INFINITY, Limits::max(), Limits::min(), 464, 465, 480, 512, 65536};
  for (int code = 0; code <= 0x7E; ++code) {
    for (const double exact :
         {ValueOfE4m3(code), (ValueOfE4m3(code) + ValueOfE4m3(code + 1)) / 2}) {
      const auto value = static_cast<float>(exact);
      values.insert(values.end(),
                    {std::nextafter(value, 0.0F), value, std::nextafter(value, INFINITY)});
    }
  }
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return values;
}

TEST_P(KnownOptions, Fp8IsTheNearestValueWithTiesToEven) {
  for (const int dim : {32, 7}) {
    Floats values = ValuesAroundEachE4m3();
    const auto rows = static_cast<int32_t>(values.size() / dim + 1);
    values.resize(int64_t{rows} * dim);
    Bytes nearest;
    Bytes nearest_to_sum;  // A sum starts from +0, so it is never -0.
    for (const float value : values) {
      nearest.push_back(NearestE4m3(value));
      nearest_to_sum.push_back(value == 0 ? 0 : nearest.back());
    }
    const Table table = {
        "a", {reinterpret_cast<uint8_t*>(values.data()), rows, dim, dim * 4, RowFormat::kFp32}};
    Ints ids(rows);
    std::iota(ids.begin(), ids.end(), 0);
    const Batch batch(1, ids, Ints(rows, 1));
    const Form sequence = {Lookup::kSequence, FloatType::kF8};
    for (const Pooling pooling : {Pooling::kSum, Pooling::kMax, Pooling::kPadded, Pooling::kNone}) {
      Harness harness = HarnessOf(GetParam(), {table}, {{"a", pooling, 1}});
      EXPECT_EQ(harness.RunValid(batch, Compact({Lookup::kPooled, FloatType::kF8})).output,
                pooling == Pooling::kSum ? nearest_to_sum : nearest);
    }
    Harness harness = HarnessOf(GetParam(), {table}, {});
    EXPECT_EQ(harness.RunValid(batch, sequence).output, nearest);
    harness.ExpectDequantized({values.data(), rows, dim, RowFormat::kFp32}, sequence, nearest);
  }
}

// Rounded by way of fp16, the first sum would become a tie and go down to 1.
TEST_P(KnownOptions, Fp8IsRoundedOnceFromTheSum) {
  Harness harness = HarnessOf(GetParam(), {Column("a", {1.0625, 0x1p-20F, 400, -400})}, {});
  EXPECT_EQ(
      harness
          .RunValid({1, {0, 1, 0, 2, 2, 2, 2, 3}, {2, 1, 2, 3}}, {Lookup::kPooled, FloatType::kF8})
          .output,
      (Bytes{0x39, 0x38, 0x7E, 0x7C}));
}

}  // namespace
}  // namespace tbe::test
