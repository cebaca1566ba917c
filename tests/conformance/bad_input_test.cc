// Requests with faults. Each context goes on serving after them.
#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TBE_DEVICE_SUITE(BadInput);

constexpr int kFeatures = 3;

// Engines know the size of the first one's sequences beforehand, but not of the second's.
std::vector<Model> UniformAndMixedModels(Random& random) {
  return {RandomModel({{}, {}, {}}, random),
          RandomModel({{RowFormat::kInt8, 5, 20, Placement::kOdd},
                       {RowFormat::kInt4, 8, 30, Placement::kTight, {}, Remap::Kind::kArray},
                       {RowFormat::kFp16, 12, 9, Placement::kTight, {}, Remap::Kind::kHash}},
                      random)};
}

Batch ShortAndLongBags(const Plan& plan, Random& random) {
  return RandomBatch(plan, {3, 0, 600, 1, 40, 1100, 0, 2, 0, 33, 5, 520}, random);
}

TEST_P(BadInput, IdsOutsideTheirTable) {
  Random random(1);
  for (const Model& model : UniformAndMixedModels(random)) {
    for (const BadIds bad_ids : {BadIds::kError, BadIds::kSkip}) {
      Harness harness(GetParam(), model, {}, {1 << 14, 1 << 8, bad_ids});
      const Batch good = ShortAndLongBags(harness.plan(), random);
      const int64_t rows = model.tables()[0].layout.rows;
      for (const int64_t id : {rows, int64_t{-2}, int64_t{INT32_MAX}, int64_t{INT32_MIN},
                               int64_t{UINT32_MAX}, (int64_t{1} << 32) + 1, INT64_MAX, INT64_MIN}) {
        SCOPED_TRACE(id);
        Batch batch = good;
        batch.ids[random.Below(batch.ids_by_feature[0])] = id;
        for (int more = random.Pick({0, 3, 900}); more > 0; --more) {
          batch.ids[random.Below(batch.offsets.back())] = random.Pick<int64_t>({id, -7});
        }
        for (const Lookup lookup : kLookups) {
          const Outcome outcome = harness.Run(batch, RandomForm(lookup, random));
          EXPECT_TRUE(bad_ids == BadIds::kSkip ? IsOk(outcome.status)
                                               : IsOutOfRange(outcome.status, "feature 0"));
          EXPECT_GT(outcome.bad_ids, 0);
        }
      }
      harness.RunEachLookup(good, random);
    }
  }
}

TEST_P(BadInput, OneBadIdAtEachEndOfABag) {
  Random random(2);
  for (const Model& model : UniformAndMixedModels(random)) {
    Harness harness(GetParam(), model);
    const Batch good = Weighted(ShortAndLongBags(harness.plan(), random), random);
    for (const int64_t position : {0, 602, 603, 604, 1743, 1746, 2303}) {
      Batch batch = good;
      batch.ids[position] = -3;
      if (position >= 1746 && model.tables()[2].layout.remap.kind == Remap::Kind::kHash) {
        harness.RunValid(batch);  // A keyed table has no bad ids.
        continue;
      }
      EXPECT_TRUE(IsOutOfRange(harness.Run(batch).status, "id -3"));
      batch.weights.clear();
      EXPECT_TRUE(IsOutOfRange(harness.Run(batch, {Lookup::kSequence}).status, "id -3"));
    }
  }
}

// Several blocks or threads share a wide row, and each meets the id.
TEST_P(BadInput, ABadIdCountsOnceHoweverWideItsRow) {
  Random random(3);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt8, 2100, 3}}, random));
  Batch batch = RandomBatch(harness.plan(), {2, 40, 520}, random, 2);
  batch.ids[1] = batch.ids[41] = batch.ids[561] = 3;
  for (const Lookup lookup : kLookups) EXPECT_EQ(harness.Run(batch, {lookup}).bad_ids, 3);
}

TEST_P(BadInput, TheLowestPositionIsReportedFromALargeBatch) {
  Random random(4);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, 2}}, random));
  Batch batch = RandomBatch(harness.plan(), Ints(30000, 2), random);
  for (int64_t i = 31001; i < 60000; i += 7) batch.ids[i] = i;
  for (const Lookup lookup : kLookups) {
    EXPECT_TRUE(IsOutOfRange(harness.Run(batch, {lookup}).status, "position 31001 "));
  }
  for (int64_t i = 20001; i < 30000; i += 5) batch.offsets[i] = 1;
  for (const Lookup lookup : kLookups) {
    EXPECT_TRUE(IsInvalid(harness.Run(batch, {lookup}).status, "offsets[20001] is 1"));
  }
}

// The output is large, so that on a GPU many blocks write results before the fault is known.
TEST_P(BadInput, BadOffsetsLeaveNoNumberInTheOutput) {
  Random random(11);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, 16}}, random));
  Batch batch = RandomBatch(harness.plan(), Ints(30000, 2), random);
  batch.offsets[29999] = 1;
  for (const Lookup lookup : {Lookup::kPooled, Lookup::kSequence}) {
    const std::vector<float> out = harness.Run(batch, {lookup}).floats();
    EXPECT_EQ(std::count_if(out.begin(), out.end(), [](float value) { return std::isnan(value); }),
              (lookup == Lookup::kPooled ? 30000 : 60000) * 16);
  }
}

TEST_P(BadInput, OneBadOffset) {
  Random random(5);
  for (const Model& model : UniformAndMixedModels(random)) {
    Harness harness(GetParam(), model, {}, {1 << 14, 1 << 8, BadIds::kSkip});
    const Batch good = ShortAndLongBags(harness.plan(), random);
    const int64_t ids = good.offsets.back();
    for (const auto& [position, offset] :
         std::vector<std::pair<int, int64_t>>{{0, 1},
                                              {0, -1},
                                              {2, 2},
                                              {4, -1},
                                              {4, 0},
                                              {6, ids + 1},
                                              {8, INT32_MAX},
                                              {9, INT32_MIN},
                                              {3, (int64_t{1} << 32) + 603},
                                              {5, INT64_MAX},
                                              {5, INT64_MIN},
                                              {12, ids - 1},
                                              {12, ids + 1},
                                              {12, 0}}) {
      SCOPED_TRACE(testing::Message() << "offsets[" << position << "] = " << offset);
      Batch batch = good;
      batch.offsets[position] = offset;
      batch.ids[0] = -9;  // offsets come first
      for (const Lookup lookup : kLookups) {
        EXPECT_TRUE(IsInvalid(harness.Run(batch, {lookup}).status, "offsets["));
      }
      harness.RunValid(good, {kLookups[random.Below(3)]});
    }
  }
}

TEST_P(BadInput, BadLengths) {
  Random random(6);
  for (const Model& model : UniformAndMixedModels(random)) {
    Harness harness(GetParam(), model);
    const Batch good = ShortAndLongBags(harness.plan(), random);
    const int64_t ids = good.offsets.back();
    for (const auto& [position, length] :
         std::vector<std::pair<int, int64_t>>{{0, -1},
                                              {0, 2},
                                              {0, 4},
                                              {6, ids},
                                              {6, ids + 1},
                                              {11, INT32_MAX},
                                              {11, INT32_MIN},
                                              {1, int64_t{1} << 32},
                                              {4, INT64_MAX},
                                              {4, INT64_MIN}}) {
      SCOPED_TRACE(testing::Message() << "lengths[" << position << "] = " << length);
      Batch batch = good;
      batch.lengths[position] = length;
      for (const Lookup lookup : kLookups) {
        EXPECT_TRUE(IsInvalid(harness.Run(batch, {lookup, {}, true}).status, "lengths"));
      }
      harness.RunValid(good, {kLookups[random.Below(3)], {}, true});
    }
  }
}

TEST_P(BadInput, LengthsWhoseSumWrapsAroundToTheCountOfIds) {
  Random random(7);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, 1}}, random));
  constexpr int64_t kIds = 1 << 16;
  Ints lengths(kIds + 1, 0);
  lengths[0] = kIds;
  const Batch good = RandomBatch(harness.plan(), lengths, random);
  Batch batch = good;
  std::fill(batch.lengths.begin(), batch.lengths.end(), kIds);
  for (const Lookup lookup : kLookups) {
    EXPECT_TRUE(IsInvalid(harness.Run(batch, {lookup, {}, true}).status, "or more"));
  }
  harness.RunValid(good, {Lookup::kPooled, {}, true});
}

TEST_P(BadInput, NoIdsButBagsThatClaimSome) {
  Random random(8);
  Harness harness(GetParam(), RandomModel({{}}, random));
  Batch batch(1, {}, {0, 0});
  batch.offsets = {0, 0, 700};
  batch.lengths = {700, 0};
  Batch no_bags(1, {}, {});
  no_bags.offsets = {5};
  for (const Lookup lookup : kLookups) {
    EXPECT_TRUE(IsInvalid(harness.Run(batch, {lookup}).status, "offsets[2] is 700"));
    EXPECT_TRUE(IsInvalid(harness.Run(batch, {lookup, {}, true}).status, "lengths[0] is 700"));
    EXPECT_TRUE(IsInvalid(harness.Run(no_bags, {lookup}).status, "offsets[0] is 5"));
  }
}

// Such bags overlap, so together they are far longer than the context's scratch allows for.
TEST_P(BadInput, GarbageOffsetsLeaveNothingBehind) {
  Random random(9);
  for (const Model& model : UniformAndMixedModels(random)) {
    Ints lengths = RandomLengths(int64_t{kFeatures} * 40, 5, random);
    lengths[3] = 8500;
    lengths[70] = lengths[71] = 600;
    const int64_t ids = Batch(kFeatures, {}, lengths).offsets.back();
    Harness harness(GetParam(), model, {}, {ids + 700, int64_t{kFeatures} * 40});
    const Batch good = RandomBatch(harness.plan(), lengths, random);
    for (int round = 0; round < 12; ++round) {
      SCOPED_TRACE(round);
      Batch batch = good;
      const int spoiled_one_in = random.Pick({1, 1, 10});
      for (Ints* values : {&batch.offsets, &batch.lengths}) {
        for (int64_t& value : *values) {
          if (!random.OneIn(spoiled_one_in)) continue;
          value = round % 4 == 3 ? static_cast<int64_t>(random.Bits()) >> random.Pick({0, 32, 48})
                                 : random.Pick({int64_t{0}, ids, random.Below(ids)});
        }
      }
      const Lookup lookup = round % 2 == 0 ? Lookup::kPooled : kLookups[round % 3];
      EXPECT_TRUE(IsInvalid(harness.Run(batch, RandomForm(lookup, random)).status, ""));
      harness.RunValid(good, RandomForm(lookup, random));
    }
  }
}

TEST_P(BadInput, ShortOutputs) {
  Random random(10);
  for (const Model& model : UniformAndMixedModels(random)) {
    Harness harness(GetParam(), model);
    const Batch good = ShortAndLongBags(harness.plan(), random);
    Batch batch = good;
    batch.ids[0] = -9;  // the output comes first
    for (const Lookup lookup : kLookups) {
      for (const int missing : {1, 50, INT32_MAX}) {
        for (const std::optional<int> spare_ids : {std::optional<int>(), std::optional<int>(9)}) {
          Form form = RandomForm(lookup, random);
          form.spare_ids = spare_ids;
          form.spare_output = -missing;
          EXPECT_TRUE(IsInvalid(harness.Run(batch, form).status, "the lookup needs"));
        }
      }
      harness.RunValid(good, {lookup});
    }
  }
}

TEST_P(BadInput, RefusedForTheirSizesAlone) {
  Random random(11);
  Harness harness(GetParam(), RandomModel({{}, {}}, random), {}, {10, 4});
  const auto refused = [&](const Batch& batch, const Form& form, const char* words) {
    const Outcome outcome = harness.Run(batch, form);
    EXPECT_TRUE(outcome.refused && IsInvalid(outcome.status, words)) << outcome.status.ToString();
  };
  const Batch good = RandomBatch(harness.plan(), {1, 2, 3, 4}, random);
  Batch ragged = good;
  ragged.offsets.pop_back();
  for (const Lookup lookup : kLookups) {
    refused(RandomBatch(harness.plan(), {5, 6}, random), {lookup}, "max_ids is 10");
    refused(RandomBatch(harness.plan(), Ints(6, 1), random), {lookup}, "max_bags is 4");
    refused(ragged, {lookup}, "a multiple of 2");
    if (lookup != Lookup::kPooled) refused(Weighted(good, random), {lookup}, "takes no weights");
    harness.RunValid(good, {lookup});
  }
  Form gaps;
  gaps.row_gap = -1;
  refused(good, gaps, "row stride");
  gaps = {Lookup::kSequence};
  gaps.row_gap = 1;
  refused(good, gaps, "row stride");
}

TEST_P(BadInput, BadLimitsAndPackedRows) {
  const Engine& engine = MemoryOf(GetParam());
  EXPECT_TRUE(IsInvalid(engine.NewContext({-1}).status(), "max_ids"));
  EXPECT_TRUE(IsInvalid(engine.NewContext({1, kMaxBags + 1}).status(), "max_bags"));
  const auto context = Must(engine.NewContext());
  const Bytes blank(32, kSentinel);
  const GuardedBuffer rows(engine, blank.data(), 12);
  const GuardedBuffer out(engine, blank.data(), 32);
  EXPECT_TRUE(IsInvalid(context->Dequantize({rows.data(), 2, 4}, {out.data(), 7, {}}), "needs 8"));
  EXPECT_TRUE(IsInvalid(context->Dequantize({rows.data(), 2, 0}, {out.data(), 8, {}}), "dim 0"));
  EXPECT_TRUE(IsInvalid(context->Dequantize({nullptr, 2, 4}, {out.data(), 8, {}}), "null"));
  EXPECT_OK(context->Wait());
  EXPECT_EQ(out.Read(), blank);
}

}  // namespace
}  // namespace tbe::test
