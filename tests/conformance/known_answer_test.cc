// Small lookups whose results are written out, each for a fault that other libraries have had.
#include <cmath>
#include <vector>

#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Floats = std::vector<float>;

TBE_DEVICE_SUITE(KnownAnswers);

constexpr RowFormat kFormats[] = {RowFormat::kInt4, RowFormat::kInt8, RowFormat::kFp16};
constexpr Form kSequence = {Lookup::kSequence};

Model ModelOf(Table table) { return Must(Model::FromTables({std::move(table)})); }

TEST_P(KnownAnswers, AnOddDimKeepsEachRowsOwnScale) {
  Harness harness(GetParam(), ModelOf(ExactTable("a", RowFormat::kInt4,
                                                 {{{0, 1, 15}}, {{0, 15, 14}, 2, -30}})));
  EXPECT_EQ(harness.RunValid({1, {1, 0}, {2}}, kSequence).floats(), (Floats{-30, 0, -2, 0, 1, 15}));
}

TEST_P(KnownAnswers, DimsFromOneToNine) {
  for (const RowFormat format : kFormats) {
    for (int dim = 1; dim <= 9; ++dim) {
      const Table table = ExactTable("a", format, {{Floats(dim, 2)}, {Floats(dim, 1), 1, -4}});
      EXPECT_EQ(Harness(GetParam(), ModelOf(table), {}, {2, 1}).RunValid({1, {0, 1}, {2}}).floats(),
                Floats(dim, -1));
    }
  }
}

TEST_P(KnownAnswers, Fp32HeadersAtAnOddAddress) {
  const Table table = ExactTable("a", RowFormat::kInt8F32,
                                 {{{0, 1, 255}, 0.5, 1}, {{4, 0, 2}, -2, 0.25}}, Placement::kOdd);
  ASSERT_EQ(table.layout.stride, 11);
  Harness harness(GetParam(), ModelOf(table));
  EXPECT_EQ(harness.RunValid({1, {1, 0}, {2}}, kSequence).floats(),
            (Floats{-7.75, 0.25, -3.75, 1, 1.5, 128.5}));
  EXPECT_EQ(harness.RunValid({1, {1, 0}, {2}}).floats(), (Floats{-6.75, 1.75, 124.75}));
}

TEST_P(KnownAnswers, NoIdsAndEmptyBags) {
  for (const RowFormat format : kFormats) {
    Harness harness(GetParam(), ModelOf(SmallTable("a", format)), {{"a", Pooling::kMean}});
    EXPECT_EQ(harness.RunValid({1, {}, {0, 0}}).output, Bytes(8 * sizeof(float), 0));
    Form roomy = kSequence;
    roomy.spare_output = 4;
    EXPECT_EQ(harness.RunValid({1, {}, {0, 0}}, roomy).output, Bytes(16, kSentinel));
    for (const Lookup lookup : kLookups) harness.RunValid({1, {}, {}}, {lookup});
    EXPECT_EQ(harness.RunValid({1, {0, 1}, {0, 2, 0}}).floats(),
              (Floats{0, 0, 0, 0, 7.5, 0.5, 2.5, 9.5, 0, 0, 0, 0}));
  }
}

TEST_P(KnownAnswers, APrunedIdCountsInAMean) {
  Harness harness(GetParam(), ModelOf(SmallTable()), {{"a", Pooling::kMean}});
  EXPECT_EQ(harness.RunValid({1, {1, -1}, {2}}).floats(), (Floats{7.5, 0, 1.5, 2}));
  EXPECT_EQ(harness.RunValid({1, {1, -1}, {2}, {3, NAN}}).floats(), (Floats{22.5, 0, 4.5, 6}));
}

TEST_P(KnownAnswers, WeightsLeaveNoTraceInLaterLookups) {
  for (const RowFormat format : kFormats) {
    const Model model = ModelOf(SmallTable("a", format));
    const Plan plan = Must(Plan::Create(model));
    const Call poison(plan, {1, Ints(34, 1), {1, 33, 0}, Floats(34, NAN)}, {});
    const Call call(plan, {1, Ints(34, 1), {1, 33, 0}, Floats(34, 0.5)}, {});
    const Outcome expected = call.ByReference();
    ASSERT_EQ(expected.floats(), (Floats{7.5, 0, 1.5, 2, 247.5, 0, 49.5, 66, 0, 0, 0, 0}));
    for (const Backend& backend : BackendsOf(GetParam(), model, {})) {
      SCOPED_TRACE(backend.name);
      const auto context = Must(backend.engine->NewContext());
      const StagedCall first(poison, *backend.engine);
      const StagedCall second(call, *backend.engine);
      for (int run = format == RowFormat::kInt4 ? 1000 : 20; run > 0 && !HasFailure(); --run) {
        ASSERT_OK(first.Start(*context));
        ASSERT_OK(second.Start(*context));
        ASSERT_OK(context->Wait());
        second.Expect(expected);
      }
    }
  }
}

TEST_P(KnownAnswers, BadIdsAreNeitherServedNorOverwritten) {
  const Batch batch(1, {1, 3, -2, (int64_t{1} << 32) + 1}, {4});
  for (const RowFormat format : kFormats) {
    const Model model = ModelOf(SmallTable("a", format));
    Harness strict(GetParam(), model);
    EXPECT_EQ(strict.Run(batch, kSequence).status,
              absl::OutOfRangeError(
                  R"(feature 0 (table "a"): id 3 at position 1 is outside the table's 3 rows)"));
    Harness skipping(GetParam(), model, {}, {4, 1, BadIds::kSkip});
    const Outcome skipped = skipping.RunValid(batch, kSequence);
    EXPECT_EQ(skipped.floats(), (Floats{15, 0, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
    EXPECT_EQ(skipped.bad_ids, 3);
    for (Harness* harness : {&strict, &skipping}) {
      EXPECT_EQ(harness->RunValid({1, {2}, {1}}, kSequence).floats(), (Floats{5, 15, 0, 6}));
    }
  }
}

TEST_P(KnownAnswers, PaddedRowsGiveATightOutput) {
  for (const RowFormat format : kFormats) {
    Harness harness(GetParam(), ModelOf(SmallTable("a", format, Placement::kPadded)));
    const Batch batch(1, {2, 0}, {2});
    EXPECT_EQ(harness.RunValid(batch, kSequence).floats(), (Floats{5, 15, 0, 6, 0, 1, 2, 15}));
    Form one_short = kSequence;
    one_short.spare_output = -1;
    EXPECT_TRUE(IsInvalid(harness.Run(batch, one_short).status, "holds 7 elements"));
  }
}

TEST_P(KnownAnswers, ASequenceHasOneRowForEachId) {
  for (const RowFormat format : kFormats) {
    Harness harness(GetParam(),
                    Must(Model::FromTables({SmallTable("a", format), SmallTable("b", format)})));
    const Batch batch(2, {0, 1, 2}, {1, 2});
    EXPECT_EQ(harness.RunValid(batch, kSequence).floats(),
              (Floats{0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6}));
    const Bytes packed = harness.RunValid(batch, {Lookup::kGatherPacked}).output;
    const uint8_t* rows = harness.plan().features()[0].layout.data;
    EXPECT_EQ(packed, Bytes(rows, rows + 3 * RowBytes(format, 4)));
  }
}

TEST_P(KnownAnswers, ARunIsSummedFromLeftToRight) {
  const Table table = ExactTable("a", RowFormat::kFp16, {{{32768}}, {{0x1p-10}}, {{-32768}}});
  Harness harness(GetParam(), ModelOf(table));
  EXPECT_EQ(harness.RunValid({1, {0, 1, 2, 0, 2, 1}, {3, 3}}).floats(), (Floats{0, 0x1p-10}));
}

TEST_P(KnownAnswers, EveryNanHasTheSameBits) {
  const Table table = ExactTable("a", RowFormat::kFp16, {{{INFINITY}}, {{-INFINITY}}});
  Harness harness(GetParam(), ModelOf(table));
  const Batch batch(1, {0, 1}, {2});
  EXPECT_EQ(harness.RunValid(batch).output, (Bytes{0xFF, 0xFF, 0xFF, 0x7F}));
  for (const FloatType type : {FloatType::kF16, FloatType::kBf16}) {
    EXPECT_EQ(harness.RunValid(batch, {Lookup::kPooled, type}).output, (Bytes{0xFF, 0x7F}));
  }
}

}  // namespace
}  // namespace tbe::test
