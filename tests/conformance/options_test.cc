// These tests hold the engines to the reference on valid requests that use the options of features
// and batch sizes, first one at a time and then in random combinations.
#include <vector>

#include "tests/conformance/plans.h"
#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// Like Smoke, this is short enough for compute-sanitizer and ThreadSanitizer.
TBE_DEVICE_SUITE(SmokeWithOptions);

TEST_P(SmokeWithOptions, EachPoolingAndSharing) {
  Random random(1);
  const Model model = WithPositionWeights(
      RandomModel({{RowFormat::kInt4, 32},
                   {RowFormat::kFp16, 5, 61, Placement::kOdd, {}, Remap::Kind::kHash, true, true}},
                  random),
      42, random);
  std::vector<Feature> features = {{"t0000", Pooling::kSum, 40, {}, true, "w0"},
                                   {"t0001", Pooling::kMean, 0, 7},
                                   {"t0000", Pooling::kMax, 0, 3},
                                   {"t0001", Pooling::kPadded, 3}};
  for (const bool with_unpooled : {false, true}) {
    if (with_unpooled) features.insert(features.begin(), {"t0000", Pooling::kNone, 2});
    Harness harness(GetParam(), model, features, kSmallContext);
    for (const Sharing sharing : kSharings) {
      harness.RunEachLookup(RandomRequest(harness.plan(), sharing, {4, 40, 600}, random), random);
    }
  }
}

TBE_DEVICE_SUITE(Options);

// Calls `run` with a table of each format, once aligned as the fastest kernels like it and once
// not.
template <typename Run>
void ForEachFormatAndAlignment(Random& random, const Run& run) {
  for (const RowFormat format : kRowFormats) {
    run(TableSpec{format, random.Pick({16, 32}), 300, Placement::kPadded});
    run(TableSpec{format, random.Pick({3, 9, 17}), 300,
                  random.Pick({Placement::kOdd, Placement::kEven})});
  }
}

// Gives each feature short bags and bags of several runs, and one of them a bag of two segments.
Batch BagsOfEachSize(const Plan& plan, Random& random) {
  Ints lengths;
  for (int f = 0; f < plan.feature_count(); ++f) lengths.insert(lengths.end(), {3, 0, 1, 34, 2, 7});
  lengths[random.Below(static_cast<int64_t>(lengths.size()))] = 520;
  return RandomBatch(plan, lengths, random, random.Pick({0, 16}));
}

void RunEachFormat(Device device, int seed, const std::vector<Feature>& features) {
  Random random(seed);
  ForEachFormatAndAlignment(random, [&](TableSpec spec) {
    if (random.OneIn(3)) spec.remap = Remap::Kind::kArray;
    Harness harness(device, WithPositionWeights(RandomModel({spec}, random), 522, random), features,
                    kSmallContext);
    harness.RunEachLookup(BagsOfEachSize(harness.plan(), random), random);
  });
}

TEST_P(Options, Max) { RunEachFormat(GetParam(), 1, {{kFirstTable, Pooling::kMax}}); }

TEST_P(Options, Padded) {
  RunEachFormat(GetParam(), 2,
                {{kFirstTable, Pooling::kPadded, 3}, {kFirstTable, Pooling::kPadded, 40}});
}

TEST_P(Options, Unpooled) {
  RunEachFormat(GetParam(), 3, {{kFirstTable, Pooling::kNone}, {kFirstTable, Pooling::kSum}});
}

TEST_P(Options, MaxLength) {
  RunEachFormat(GetParam(), 4,
                {{kFirstTable, Pooling::kSum, 33}, {kFirstTable, Pooling::kMean, 2}});
}

TEST_P(Options, PaddingId) {
  RunEachFormat(GetParam(), 5,
                {{kFirstTable, Pooling::kSum, 0, 0},
                 {kFirstTable, Pooling::kMean, 0, 7},
                 {kFirstTable, Pooling::kMean, 0, kPrunedId}});
}

TEST_P(Options, Modulo) {
  RunEachFormat(GetParam(), 6, {{kFirstTable, Pooling::kSum, 0, {}, true}});
}

TEST_P(Options, PositionWeights) {
  RunEachFormat(GetParam(), 7,
                {{kFirstTable, Pooling::kSum, 0, {}, false, "w0"},
                 {kFirstTable, Pooling::kMean, 0, {}, false, "w1"},
                 {kFirstTable, Pooling::kSum, 0, {}, false, "w2"}});
}

TEST_P(Options, NegativeKeysAndDefaultRows) {
  Random random(8);
  ForEachFormatAndAlignment(random, [&](TableSpec spec) {
    spec.remap = Remap::Kind::kHash;
    spec.negative_keys = true;
    TableSpec with_default = spec;
    with_default.default_row = true;
    Harness harness(GetParam(), RandomModel({spec, with_default}, random), {}, kSmallContext);
    harness.RunEachLookup(BagsOfEachSize(harness.plan(), random), random);
  });
}

TEST_P(Options, BatchSizesAndInverseIndices) {
  Random random(9);
  ForEachFormatAndAlignment(random, [&](const TableSpec& spec) {
    Harness harness(GetParam(), RandomModel({spec}, random),
                    {{kFirstTable}, {kFirstTable, Pooling::kMean}, {kFirstTable}}, kSmallContext);
    for (const Sharing sharing : {Sharing::kBroadcast, Sharing::kIndexed, Sharing::kUnequal}) {
      harness.RunEachLookup(RandomRequest(harness.plan(), sharing, {5, 4, 40}, random), random);
    }
  });
}

// A narrow type leaves the features' columns, and the matrices of an output that is not expanded,
// at addresses that are less aligned than the output itself.
TEST_P(Options, EveryOutputTypeAndAlignment) {
  Random random(10);
  for (const int first_dim : {16, 3}) {
    const Model model =
        RandomModel({{RowFormat::kInt8, first_dim}, {RowFormat::kInt4, 32}}, random);
    Harness harness(
        GetParam(), model,
        {{"t0000"}, {"t0001", Pooling::kMax}, {"t0001", Pooling::kPadded, 2}, {"t0001"}},
        kSmallContext);
    const Batch sized = RandomSizedBatch(harness.plan(), {{2, 0, 1}, {3}, {1}, {35}}, random);
    for (const FloatType type : kFloatTypes) {
      for (const int shift : {0, 1, 2, 4, 8}) {
        Form form = {Lookup::kPooled, type};
        form.shift = shift;
        form.row_gap = random.Pick({0, 0, 1, 16});
        harness.RunValid(sized, form);
        harness.RunValid(sized, Compact(form));
        harness.RunValid(Indexed(sized, 5, random), form);
      }
    }
  }
}

TEST_P(Options, EveryFormOfIndices) {
  Random random(11);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, 8}}, random),
                  {{kFirstTable, Pooling::kMean, 4, 1}, {kFirstTable, Pooling::kPadded, 2}},
                  kSmallContext);
  const Batch batch =
      Indexed(RandomSizedBatch(harness.plan(), {{7, 0}, {1, 40, 2}}, random), 7, random);
  for (int bits = 0; bits < 64; ++bits) {
    Form form = {Lookup::kPooled, FloatType::kF32, (bits & 1) != 0, (bits & 2) != 0,
                 (bits & 4) != 0};
    form.int64_sizes = (bits & 8) != 0;
    form.int64_inverse = (bits & 16) != 0;
    if ((bits & 32) != 0) form.spare_ids = 700;
    harness.RunValid(batch, form);
  }
}

TEST_P(Options, EveryKindOfValue) {
  Random random(12);
  for (const Values values : kAllValues) {
    SCOPED_TRACE(testing::Message() << "values " << static_cast<int>(values));
    for (const RowFormat format : kRowFormats) {
      const Model model = RandomModel({{format, random.Pick({5, 16}), 60, {}, values},
                                       {RandomFormat(random), 1, 40, {}, values}},
                                      random);
      Harness harness(GetParam(), model,
                      {{"t0000", Pooling::kMax, 0, 0},
                       {"t0000", Pooling::kPadded, 2},
                       {"t0000", Pooling::kMean, 40, 0, false, "t0001"}},
                      kSmallContext);
      // The bags are short, because one overflow or NaN hides all else in its bag.
      Ints lengths = RandomLengths(60, 3, random);
      lengths[5] = lengths[45] = 40;
      const Batch batch = RandomBatch(harness.plan(), lengths, random);
      for (const FloatType type : kFloatTypes) harness.RunValid(batch, {Lookup::kPooled, type});
      harness.RunValid(Weighted(batch, random, values));
    }
  }
}

TEST_P(Options, RandomCombinations) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    const int max_dim = random.Pick({9, 9, 32, 150});
    const Model model =
        WithPositionWeights(MixedModel(random.Between(1, 5), max_dim, random), 1200, random);
    Harness harness(GetParam(), model,
                    RandomFeaturesWithOptions(model, random.Between(1, 7), seed % 4 == 0, random),
                    kSmallContext);
    for (const Sharing sharing : kSharings) {
      RequestSpec spec = random.Pick<RequestSpec>({{1, 40}, {2, 9, 40}, {7, 4}, {19, 2}});
      if (max_dim < 10 && spec.samples < 10) spec.long_bag = random.Pick({33, 520, 1100});
      const Batch batch = RandomRequest(harness.plan(), sharing, spec, random);
      if (random.OneIn(2)) {
        harness.RunEachLookup(batch, random);
      } else {
        harness.RunValid(batch, harness.RandomPooledForm(batch, random));
        harness.RunValid(batch, Compact(RandomForm(Lookup::kPooled, random)));
      }
    }
  }
}

TEST_P(Options, NoSamplesAndFeaturesWithoutBags) {
  Random random(13);
  const Model model = RandomModel({{RowFormat::kInt4, 8}, {RowFormat::kFp16, 3, 0}}, random);
  for (const Pooling pooling : {Pooling::kMean, Pooling::kMax, Pooling::kPadded, Pooling::kNone}) {
    Harness harness(GetParam(), model,
                    {{"t0000"}, {"t0000", pooling, 3}, {"t0001", pooling, 2, 0, true}},
                    kSmallContext);
    harness.RunEachLookup({3, {}, {}}, random);
    harness.RunEachLookup(Indexed({3, {}, {}}, 4, random), random);
    for (const std::vector<Ints>& lengths : {std::vector<Ints>{{}, {}, {}},
                                             {{}, {5}, {}},
                                             {{600}, {}, {2}},
                                             {{}, {}, {0, 3}},
                                             {{2, 40}, {}, {}},
                                             {{0}, {0}, {0}}}) {
      const Batch batch = RandomSizedBatch(harness.plan(), lengths, random);
      harness.RunEachLookup(batch, random);
      harness.RunValid(batch, Compact());
      for (const int samples : {0, 1, 3})
        harness.RunPooled(Indexed(batch, samples, random), random);
    }
  }
}

}  // namespace
}  // namespace tbe::test
