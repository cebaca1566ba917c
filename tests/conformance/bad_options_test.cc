// These tests give bad input to lookups that use the options of features, batch sizes or inverse
// indices. Each context goes on serving after it.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/conformance/plans.h"
#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TBE_DEVICE_SUITE(BadInputWithOptions);

// Makes a harness with one feature of each pooling that can be expanded.
Harness EachPooling(Device device, Random& random, const ContextOptions& options = kSmallContext) {
  return {device,
          RandomModel({{RowFormat::kInt4, 8}, {RowFormat::kFp16, 3, 20, Placement::kOdd}}, random),
          {{"t0000"},
           {"t0001", Pooling::kMean},
           {"t0000", Pooling::kMax},
           {"t0001", Pooling::kPadded, 2}},
          options};
}

TEST_P(BadInputWithOptions, InverseIndicesThatNameNoBag) {
  constexpr int kSamples = 6;
  Random random(1);
  for (const BadIds bad_ids : {BadIds::kError, BadIds::kSkip}) {
    Harness harness = EachPooling(GetParam(), random, {1 << 12, 1 << 8, bad_ids});
    const Batch good =
        Indexed(RandomSizedBatch(harness.plan(), {{2, 600, 0}, {}, {40}, {1, 3}}, random), kSamples,
                random);
    for (int f = 0; f < 4; ++f) {
      for (const int64_t index :
           {good.bags_by_feature[f], int64_t{-2}, int64_t{INT32_MAX}, int64_t{INT32_MIN},
            int64_t{UINT32_MAX}, int64_t{1} << 32, INT64_MAX, INT64_MIN}) {
        const int position = f * kSamples + random.Between(0, kSamples - 1);
        Batch batch = good;
        (*batch.inverse_indices)[position] = index;
        const Form form = RandomForm(Lookup::kPooled, random);
        const Outcome outcome = harness.Run(batch, random.OneIn(4) ? Compact(form) : form);
        EXPECT_TRUE(bad_ids == BadIds::kSkip
                        ? IsOk(outcome.status)
                        : IsOutOfRange(outcome.status,
                                       absl::StrCat("inverse_indices[", position, "] is ", index)));
        EXPECT_EQ(outcome.counts[f].bad_ids, 1);
      }
    }
    harness.RunPooled(good, random);
  }
}

// Many blocks or threads read the same indices, because the features have many bags and wide rows.
TEST_P(BadInputWithOptions, ABadInverseIndexCountsOnceAndTheLowestIsReported) {
  constexpr int kSamples = 2500;
  Random random(2);
  Harness harness(GetParam(),
                  RandomModel({{RowFormat::kInt4, 2}, {RowFormat::kInt8, 136}}, random));
  Batch batch = Indexed(
      RandomSizedBatch(harness.plan(), {RandomLengths(5000, 3, random), Ints(300, 1)}, random),
      kSamples, random);
  for (int i = 1500; i < 2 * kSamples; i += 10) (*batch.inverse_indices)[i] = 5000 + i;
  for (const Form& form : {Form{}, Compact()}) {
    const Outcome outcome = harness.Run(batch, form);
    EXPECT_TRUE(IsOutOfRange(outcome.status, "inverse_indices[1500] is 6500"));
    EXPECT_EQ(outcome.bad_ids, 350);
  }
}

TEST_P(BadInputWithOptions, InverseIndicesAreReportedLast) {
  Random random(3);
  Harness harness = EachPooling(GetParam(), random);
  Batch batch = Indexed(RandomSizedBatch(harness.plan(), {{2, 1}, {600}, {3}, {2}}, random),
                        {7, 0, 0, 0, 0, 0, 0, 0});
  EXPECT_TRUE(IsOutOfRange(harness.Run(batch).status, "inverse_indices[0] is 7"));
  batch.ids.back() = 99;
  const Outcome both = harness.Run(batch);
  EXPECT_TRUE(IsOutOfRange(both.status, "id 99 at position 607"));
  EXPECT_EQ(both.bad_ids, 2);
  batch.offsets[4] = 0;
  const Outcome all = harness.Run(batch);
  EXPECT_TRUE(IsInvalid(all.status, R"(feature 3 (table "t0001"): offsets[4] is 0)"));
  EXPECT_EQ(all.bad_ids, 0);
}

TEST_P(BadInputWithOptions, ABadIdCountsOnceHoweverManySamplesTakeItsBag) {
  Random random(4);
  Harness harness = EachPooling(GetParam(), random);
  for (const int64_t length : {1, 5, 40, 600}) {
    Batch batch = RandomSizedBatch(harness.plan(), std::vector<Ints>(4, {length}), random);
    for (int f = 1; f <= 4; ++f) batch.ids[f * length - 1] = -9;
    for (const Ints& inverse : {Ints{}, Ints(8, kPrunedId), Ints(4, 0), Ints(160, 0)}) {
      const Outcome outcome = harness.Run(Indexed(batch, inverse));
      EXPECT_TRUE(IsOutOfRange(outcome.status, absl::StrCat("id -9 at position ", length - 1)));
      EXPECT_EQ(outcome.bad_ids, 4);
    }
    for (const int samples : {0, 40}) {
      batch = RandomSizedBatch(harness.plan(), {Ints(samples, 0), {length}, {length}, {length}},
                               random);
      for (int f = 1; f <= 3; ++f) batch.ids[f * length - 1] = -9;
      EXPECT_EQ(harness.Run(batch).bad_ids, 3);
    }
  }
}

TEST_P(BadInputWithOptions, OnlyAKeptIdIsBadAndKeepsItsPositionInTheRequest) {
  Random random(5);
  const Model model = RandomModel({{RowFormat::kInt4, 4}}, random);
  for (const Pooling pooling : {Pooling::kMean, Pooling::kMax, Pooling::kPadded, Pooling::kNone}) {
    for (const int kept : {1, 7, 40, 600}) {
      Harness harness(GetParam(), model, {{kFirstTable, pooling, kept, 77}, {kFirstTable}},
                      kSmallContext);
      Batch batch = RandomBatch(harness.plan(), {kept + 3, kept + 700, 2, 1}, random);
      const int64_t first_kept = batch.offsets[2] - kept;
      std::fill(batch.ids.begin(), batch.ids.begin() + 3, -9);
      std::fill(batch.ids.begin() + batch.offsets[1], batch.ids.begin() + first_kept, -9);
      for (const int64_t position : {batch.offsets[2] + 1, first_kept}) {
        batch.ids[position] = 78;
        for (const Form& form : {harness.RandomPooledForm(batch, random),
                                 RandomForm(kLookups[random.Between(1, 2)], random)}) {
          EXPECT_TRUE(IsOutOfRange(harness.Run(batch, form).status,
                                   absl::StrCat("id 78 at position ", position, " ")));
        }
      }
    }
  }
}

TEST_P(BadInputWithOptions, PositionsPastTheWeightsRankWithBadIds) {
  Random random(6);
  for (const int positions : {3, 33, 513}) {
    const Model model =
        WithPositionWeights(RandomModel({{RowFormat::kInt8, 6}}, random), positions, random);
    for (const char* weights : kWeightTables) {
      const int32_t max_length = random.Pick({0, positions + 2});
      Harness harness(GetParam(), model,
                      {{kFirstTable, random.Pick({Pooling::kSum, Pooling::kMean}), max_length,
                        std::nullopt, false, weights}},
                      kSmallContext);
      Batch batch = RandomBatch(harness.plan(), {positions, positions + 2, 2}, random, 0);
      const int first = 2 * positions;
      const auto expect = [&](const std::string& words, int bad_ids) {
        const Outcome outcome = harness.Run(batch, RandomForm(Lookup::kPooled, random));
        EXPECT_TRUE(IsOutOfRange(outcome.status, words));
        EXPECT_EQ(outcome.bad_ids, bad_ids);
      };
      const std::string past = absl::StrCat("position ", first, " is number ", positions, " of");
      expect(past, 2);
      batch.ids.back() = -9;
      expect(past, 3);
      batch.ids[first] = -8;
      expect(absl::StrCat("id -8 at position ", first), 3);
      batch.ids[first - 1] = -7;
      expect("id -7", 4);
    }
  }
}

TEST_P(BadInputWithOptions, TablesWithoutRows) {
  Random random(7);
  Harness harness(
      GetParam(), RandomModel({{RowFormat::kFp32, 1, 0}, {}}, random),
      {{"t0000", Pooling::kSum, 0, {}, true}, {"t0001", Pooling::kSum, 0, {}, false, "t0000"}},
      kSmallContext);
  harness.RunEachLookup({2, {-1, -1}, {1, 1}}, random);
  EXPECT_TRUE(IsOutOfRange(harness.Run({2, {-5, -1}, {1, 1}}).status,
                           "id -5 at position 0 is outside the table's 0 rows"));
  EXPECT_TRUE(IsOutOfRange(harness.Run({2, {-1, 0}, {1, 1}}).status, "only 0 position weights"));
}

TEST_P(BadInputWithOptions, RefusedForTheirSizesAlone) {
  Random random(8);
  Harness harness = EachPooling(GetParam(), random, {100, 10});
  const auto refused = [](const Outcome& outcome, const char* words) {
    EXPECT_TRUE(outcome.refused && IsInvalid(outcome.status, words)) << outcome.status.ToString();
  };
  const Batch good = RandomSizedBatch(harness.plan(), {{1}, {2, 0, 3}, {4}, {1, 1, 1}}, random);
  for (const auto& [sizes, words] : std::vector<std::pair<Ints, const char*>>{
           {{4, 4}, "batch_sizes has 2 values, but there are 4 features"},
           {{1, 3, 1, 3, 0}, "batch_sizes has 5 values"},
           {{1, 3, 1, 2}, "add up to 7, but the offsets or lengths have 8 bags"},
           {{1, 3, 1, 4}, "add up to 9"},
           {{5, 3, -3, 3}, "batch_sizes[2] is -3"},
           {{(int64_t{1} << 32) + 1, 3, 1, 3}, "batch_sizes[0] is 4294967297"},
           {{INT64_MAX, INT64_MAX, 7, 3}, "batch_sizes[0] is 9223372036854775807"}}) {
    Batch batch = good;
    batch.batch_sizes = sizes;
    for (const Lookup lookup : kLookups)
      refused(harness.Run(batch, RandomForm(lookup, random)), words);
  }
  Batch unequal = good;
  unequal.batch_sizes = {1, 2, 1, 4};
  refused(harness.Run(unequal), "has 4 bags, but an earlier one has 2");
  refused(harness.Run(RandomSizedBatch(harness.plan(), {Ints(8, 1), {1}, {1}, {1}}, random)),
          "max_bags is 10");

  Batch indexed = Indexed(good, 2, random);
  refused(harness.Run(indexed, {Lookup::kSequence}), "takes no inverse_indices");
  refused(harness.Run(indexed, {Lookup::kGatherPacked}), "takes no inverse_indices");
  Form short_output;
  short_output.spare_output = -1;
  for (const Batch& batch : {good, indexed}) {
    refused(harness.Run(batch, short_output), "the lookup needs");
    refused(harness.Run(batch, Compact(short_output)), "the lookup needs");
  }
  indexed.inverse_indices->pop_back();
  refused(harness.Run(indexed), "inverse_indices has 7 values");
  Form gaps = Compact();
  gaps.row_gap = 1;
  refused(harness.Run(good, gaps), "row stride");
  // The limit on bags does not apply to the samples that take them.
  harness.RunValid(Indexed(good, 50, random));

  Harness unpooled(GetParam(), RandomModel({{}}, random),
                   {{kFirstTable, Pooling::kMax}, {kFirstTable, Pooling::kNone}}, kSmallContext);
  refused(unpooled.Run({2, {0, 1}, {1, 1}}), "needs `expand` to be false");
  refused(unpooled.Run({2, {0, 1}, {1, 1}, {1, 1}}, Compact()), "takes weights");
}

// Only the offsets tell how much room the unpooled features need.
TEST_P(BadInputWithOptions, ShortOutputsOfUnpooledFeatures) {
  Random random(9);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, 8}, {RowFormat::kFp16, 3}}, random),
                  {{"t0000", Pooling::kNone}, {"t0000"}, {"t0001", Pooling::kNone, 2}},
                  kSmallContext);
  const Batch good = RandomSizedBatch(harness.plan(), {{3, 600}, {40, 0, 520}, {5}}, random);
  constexpr int kUnpooled = 603 * 8 + 5 * 3;
  Batch batch = Indexed(good, {0, 9, 0});  // The output is reported before this index and this id.
  batch.ids[0] = -9;
  for (const int missing : {1, 16, kUnpooled, kUnpooled + 1, INT32_MAX}) {
    for (int round = 0; round < 3; ++round) {
      Form form = Compact(RandomForm(Lookup::kPooled, random));
      form.spare_output = -missing;
      const Outcome outcome = harness.Run(batch, form);
      EXPECT_EQ(outcome.refused, missing > kUnpooled);
      EXPECT_TRUE(IsInvalid(outcome.status, outcome.refused ? "needs 24" : "needs a size of 4863"));
    }
    harness.RunValid(good, Compact());
  }
}

void SpoilOffsetsAndLengths(Batch& batch, Random& random) {
  const int64_t ids = batch.offsets.back();
  for (Ints* values : {&batch.offsets, &batch.lengths}) {
    const auto any = [&]() -> int64_t& {
      return (*values)[random.Below(static_cast<int64_t>(values->size()))];
    };
    // Values that are in range make bags that overlap, and the last one is sure to be bad.
    for (int count = random.Pick({0, 0, 20}); count > 0; --count) any() = random.Below(ids + 1);
    any() =
        random.Pick<int64_t>({-1, INT32_MAX, INT32_MIN, ids + 701, int64_t{1} << 32, INT64_MIN});
  }
}

TEST_P(BadInputWithOptions, RandomFaultsInRandomCombinations) {
  int bad_id_faults = 0;
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    const Model model =
        WithPositionWeights(MixedModel(3, 12, random), random.Pick({3, 36}), random);
    Harness harness(GetParam(), model,
                    RandomFeaturesWithOptions(model, random.Between(1, 6), seed % 3 == 0, random),
                    {1 << 13, 1 << 8, seed % 4 == 0 ? BadIds::kSkip : BadIds::kError});
    for (const Sharing sharing : kSharings) {
      Batch batch = RandomRequest(harness.plan(), sharing, {5, 9, random.Pick({40, 600})}, random);
      if (batch.lengths.empty()) continue;
      const auto random_form = [&] {
        const bool is_pooled = batch.inverse_indices || !random.OneIn(4);
        return is_pooled ? harness.RandomPooledForm(batch, random)
                         : RandomForm(kLookups[random.Between(1, 2)], random);
      };
      Batch spoiled = batch;
      SpoilOffsetsAndLengths(spoiled, random);
      const Form form = random_form();
      EXPECT_TRUE(
          IsInvalid(harness.Run(spoiled, form).status, form.as_lengths ? "lengths[" : "offsets["));

      for (int64_t& id : batch.ids) {
        if (random.OneIn(30)) id = random.Pick({-2, 5000, INT32_MIN});
      }
      if (batch.inverse_indices) (*batch.inverse_indices)[random.Below(5)] = random.Pick({-2, 7});
      bad_id_faults += harness.Run(batch, random_form()).bad_ids != 0 ? 1 : 0;
    }
  }
  EXPECT_GT(bad_id_faults, 48);
}

// Lengths that overlap claim far more ids than there are, but every one of them is in range.
TEST_P(BadInputWithOptions, IdsPastTheLastOffsetWhenTheLastFeatureHasNoBags) {
  Random random(20);
  Harness harness(GetParam(), RandomModel({{}}, random),
                  {{kFirstTable}, {kFirstTable, Pooling::kSum, 2}});
  Batch batch = RandomSizedBatch(harness.plan(), {{5}, {}}, random);
  batch.offsets.back() = 3;
  for (const Lookup lookup : kLookups) {
    const Form form = lookup == Lookup::kPooled ? Compact() : Form{lookup};
    EXPECT_TRUE(IsInvalid(harness.Run(batch, form).status, "offsets"));
  }
}

// The features' ends are right, so the GPU expects even bags.
TEST_P(BadInputWithOptions, OffsetsThatFallBelowTheBeginningOfTheirFeature) {
  constexpr int kBags = 4096;
  Random random(21);
  Harness harness(GetParam(), RandomModel({{}, {}}, random));
  Batch batch = RandomBatch(harness.plan(), Ints(int64_t{2} * kBags, 4), random);
  std::fill_n(batch.offsets.begin() + kBags + 1, kBags - 1, 0);
  EXPECT_TRUE(IsInvalid(harness.Run(batch).status, "offsets[4097]"));
}

TEST_P(BadInputWithOptions, OverlappingBagsInAContextWithoutSpareRoom) {
  constexpr int64_t kIds = 9000;
  constexpr int64_t kBags = 200;
  Random random(10);
  const Model model =
      WithPositionWeights(RandomModel({{RowFormat::kInt4, 4}}, random), kIds, random);
  for (const Feature& feature : {Feature{kFirstTable, Pooling::kMax, 0, 3},
                                 {kFirstTable, Pooling::kMean, 600, 3, true, "w0"},
                                 {kFirstTable, Pooling::kPadded, 40},
                                 {kFirstTable, Pooling::kNone, 40}}) {
    Harness harness(GetParam(), model, {feature, feature}, {kIds, kBags});
    Ints lengths(kBags - 1, 0);
    lengths[7] = kIds - 600;
    const Batch good = RandomSizedBatch(harness.plan(), {lengths, {600}}, random);
    Batch batch = good;
    std::fill(batch.lengths.begin(), batch.lengths.end(), kIds);
    for (int64_t bag = 1; bag < kBags; ++bag) batch.offsets[bag] = bag % 2 * kIds;
    for (const bool as_lengths : {false, true}) {
      Form form = {Lookup::kPooled, FloatType::kF32, as_lengths};
      form.expand = feature.pooling != Pooling::kNone;
      const char* words = as_lengths ? "the lengths add up to" : "offsets[2] is 0";
      EXPECT_TRUE(IsInvalid(harness.Run(batch, form).status, words));
      EXPECT_TRUE(IsInvalid(harness.Run(Indexed(batch, 9, random), form).status, words));
    }
    harness.RunValid(good, Compact());
  }
}

}  // namespace
}  // namespace tbe::test
