// Valid requests, of every shape and with every kind of value.
#include <algorithm>
#include <cfenv>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "quant/float_env.h"
#include "tests/conformance/plans.h"
#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

std::vector<Feature> SumAndMeanOfEach(const Model& model) {
  std::vector<Feature> features;
  for (const Table& table : model.tables()) {
    features.push_back({table.name, Pooling::kSum});
    features.push_back({table.name, Pooling::kMean});
  }
  return features;
}

// Short enough for compute-sanitizer and ThreadSanitizer.
TBE_DEVICE_SUITE(Smoke);

TEST_P(Smoke, OneTable) {
  Random random(1);
  for (const TableSpec& spec :
       {TableSpec{RowFormat::kInt4, 128}, TableSpec{RowFormat::kInt4, 33, 61, Placement::kOdd},
        TableSpec{RowFormat::kInt8, 32, 61, Placement::kPadded}, TableSpec{RowFormat::kFp16, 64}}) {
    Harness harness(GetParam(), RandomModel({spec}, random));
    const Batch batch = RandomBatch(harness.plan(), {3, 0, 1, 32, 70, 0, 600, 5}, random);
    for (const Lookup lookup : kLookups) harness.RunValid(batch, {lookup});
    harness.RunEachLookup(batch, random);
  }
}

TEST_P(Smoke, MixedTablesAndLongBags) {
  Random random(2);
  const Model model = MixedModel(8, 40, random);
  Harness harness(GetParam(), model, SumAndMeanOfEach(model));
  Ints lengths = RandomLengths(int64_t{16} * 20, 12, random);
  lengths[7] = 9000;
  lengths[100] = 513;
  lengths.back() = 1500;
  harness.RunEachLookup(RandomBatch(harness.plan(), lengths, random), random);
}

TBE_DEVICE_SUITE(Shapes);

void RunEachFormat(Device device, std::initializer_list<int> dims, const Ints& lengths) {
  Random random(*dims.begin());
  for (const int dim : dims) {
    for (const RowFormat format : kRowFormats) {
      const Model model = RandomModel({{format, dim, 13, RandomPlacement(random)}}, random);
      Harness harness(device, model, SumAndMeanOfEach(model), kSmallContext);
      harness.RunEachLookup(RandomBatch(harness.plan(), lengths, random), random);
    }
  }
}

TEST_P(Shapes, NarrowDims) {
  RunEachFormat(GetParam(), {1, 2, 3, 4, 5, 6, 7, 8, 9}, {0, 1, 2, 33, 600, 7, 32, 0, 65, 3});
}

TEST_P(Shapes, UsualDims) {
  RunEachFormat(GetParam(), {16, 31, 32, 64, 100, 128, 129, 256},
                {0, 1, 2, 33, 5, 7, 32, 0, 65, 3});
}

TEST_P(Shapes, WideDims) { RunEachFormat(GetParam(), {512, 513, 1000, 2048}, {0, 1, 34, 2, 5, 0}); }

TEST_P(Shapes, WidestDim) { RunEachFormat(GetParam(), {kMaxDim}, {0, 3, 2, 1}); }

TEST_P(Shapes, EveryDimInOnePlan) {
  Random random(3);
  for (const RowFormat format : kRowFormats) {
    std::vector<TableSpec> specs;
    for (int dim = 1; dim <= 70; ++dim) specs.push_back({format, dim, 5, RandomPlacement(random)});
    Harness harness(GetParam(), RandomModel(specs, random), {}, kSmallContext);
    harness.RunEachLookup(RandomBatch(harness.plan(), RandomLengths(210, 6, random), random),
                          random);
  }
}

TEST_P(Shapes, EveryOutputTypeAndAlignment) {
  Random random(4);
  for (const RowFormat format : kRowFormats) {
    Harness harness(GetParam(), RandomModel({{format, 64}}, random), {}, kSmallContext);
    const Batch batch = RandomBatch(harness.plan(), {2, 0, 35}, random);
    for (const FloatType type : kFloatTypes) {
      for (const int shift : {0, 1, 2, 4}) {
        for (const Lookup lookup : {Lookup::kPooled, Lookup::kSequence}) {
          Form form = {lookup, type};
          form.shift = shift;
          harness.RunValid(batch, form);
        }
      }
    }
  }
}

TEST_P(Shapes, EveryFormOfIndices) {
  Random random(5);
  Harness harness(GetParam(), RandomModel({{}, {RowFormat::kInt8, 12}}, random));
  const Batch batch = RandomBatch(harness.plan(), {4, 0, 530, 0, 40, 1}, random);
  for (const Lookup lookup : kLookups) {
    for (int bits = 0; bits < 16; ++bits) {
      Form form = {lookup, FloatType::kF32, (bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0};
      if ((bits & 8) != 0) form.spare_ids = 5000;
      harness.RunValid(batch, form);
    }
  }
}

TEST_P(Shapes, RandomPlans) {
  for (int seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Model model = MixedModel(random.Between(1, 6), random.Pick({9, 64, 300}), random);
    const int features = random.Between(1, 9);
    Harness harness(GetParam(), model, RandomFeatures(model, features, random), kSmallContext);
    const int samples = random.Pick({1, 2, 7, 33});
    const Ints lengths = RandomLengths(int64_t{features} * samples, samples > 7 ? 9 : 70, random);
    harness.RunEachLookup(RandomBatch(harness.plan(), lengths, random), random);
  }
}

TEST_P(Shapes, ManyFeaturesMostOfThemEmpty) {
  Random random(6);
  const Model model = MixedModel(20, 24, random);
  for (const int features : {33, 257, 1000}) {
    Harness harness(GetParam(), model, RandomFeatures(model, features, random));
    for (const int used_one_in : {1, 40}) {
      Ints lengths = RandomLengths(int64_t{features} * 3, 4, random);
      for (int64_t f = 0; f < features; ++f) {
        if (!random.OneIn(used_one_in)) std::fill_n(lengths.begin() + f * 3, 3, 0);
      }
      lengths[lengths.size() / 2] = 700;
      harness.RunEachLookup(RandomBatch(harness.plan(), lengths, random), random);
    }
  }
}

// The GPU picks its launch shape, and the CPU its threads, by the size of the request.
TEST_P(Shapes, LargeBatches) {
  struct Case {
    std::vector<TableSpec> tables;
    int64_t bags;
    int longest;
  };
  Random random(7);
  for (const Case& large : {Case{{{RowFormat::kInt4, 8, 5000}}, 70001, 4},
                            Case{{{RowFormat::kInt4, 2, 5000}}, 20000, 70},
                            Case{{{RowFormat::kInt4, 128, 5000}}, 9000, 3},
                            Case{{{RowFormat::kInt8, 32}, {RowFormat::kInt8, 32}}, 20002, 3},
                            Case{{{RowFormat::kFp16, 4}, {RowFormat::kInt2, 5}}, 300000, 1},
                            Case{{{RowFormat::kFp32, 16, 900}}, 2000, 40}}) {
    Harness harness(GetParam(), RandomModel(large.tables, random));
    Ints lengths = RandomLengths(large.bags, large.longest, random);
    for (const int length : {33, 512, 1100}) lengths[random.Below(large.bags)] = length;
    harness.RunEachLookup(RandomBatch(harness.plan(), lengths, random), random);
  }
}

TEST_P(Shapes, NothingToLookUp) {
  Random random(8);
  Harness harness(GetParam(), RandomModel({{}, {RowFormat::kFp16, 3, 0}}, random));
  for (const Ints& lengths : {Ints{}, Ints{0, 0}, Ints(3000, 0), Ints{600, 2, 0, 40}}) {
    const Batch all_pruned = RandomBatch(harness.plan(), lengths, random, 1);
    for (int i = 0; i < 4; ++i) harness.RunEachLookup(all_pruned, random);
  }
}

TEST_P(Shapes, Remaps) {
  Random random(9);
  for (const Remap::Kind remap : {Remap::Kind::kArray, Remap::Kind::kHash}) {
    for (const RowFormat format : kRowFormats) {
      const TableSpec spec = {format, 32, 40, Placement::kTight, Values::kOrdinary, remap};
      const Model model = RandomModel({spec}, random);
      Harness harness(GetParam(), model, SumAndMeanOfEach(model), kSmallContext);
      harness.RunEachLookup(RandomBatch(harness.plan(), {1, 40, 0, 520}, random), random);
    }
  }
}

TBE_DEVICE_SUITE(LongBags);

TEST_P(LongBags, LengthsAroundEachBoundary) {
  Random random(10);
  const Ints lengths = {0, 1, 31, 32, 33, 63, 64, 65, 511, 512, 513, 1023, 1024, 1025};
  for (const RowFormat format : kRowFormats) {
    const int dim = format == RowFormat::kInt4 ? 128 : random.Pick({8, 20, 32});
    const Model model = RandomModel({{format, dim}}, random);
    Harness harness(GetParam(), model, {{"t0000", random.Pick({Pooling::kSum, Pooling::kMean})}});
    harness.RunPooled(RandomBatch(harness.plan(), lengths, random), random);
  }
}

TEST_P(LongBags, TreesOfSeveralLevels) {
  Random random(11);
  const Model model = RandomModel({{RowFormat::kInt4, 8}, {RowFormat::kFp16, 3}}, random);
  Harness harness(GetParam(), model, {{"t0000", Pooling::kMean}, {"t0001"}});
  for (const Ints& lengths :
       {Ints{8191, 8192, 8193, 8193, 16385, 8705}, Ints{131073, 5, 0, 131072}, Ints{1, 140000}}) {
    harness.RunPooled(RandomBatch(harness.plan(), lengths, random), random);
  }
}

TEST_P(LongBags, OneBagOfMillions) {
  Random random(12);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt8, 1}}, random));
  harness.RunValid(RandomBatch(harness.plan(), {3, (1 << 21) + 600}, random));
}

TEST_P(LongBags, WideRows) {
  Random random(13);
  for (const auto& [spec, lengths] :
       {std::pair(TableSpec{RowFormat::kInt4, 1000}, Ints{1100, 2, 513}),
        {TableSpec{RowFormat::kInt8, 300}, {8300}},
        {TableSpec{RowFormat::kFp32, 513}, {0, 600}},
        {TableSpec{RowFormat::kBf16, kMaxDim, 7}, {514}}}) {
    Harness harness(GetParam(), RandomModel({spec}, random));
    harness.RunValid(RandomBatch(harness.plan(), lengths, random));
  }
}

TEST_P(LongBags, AmongManyEmptyOnes) {
  Random random(14);
  const Model model = RandomModel({{RowFormat::kInt4, 16}, {RowFormat::kInt8F32, 5}}, random);
  Harness harness(GetParam(), model, SumAndMeanOfEach(model));
  for (int round = 0; round < 2; ++round) {
    Ints lengths(20000, 0);
    for (const int length : {20000, 9000, 513, 513, 2000, 40})
      lengths[random.Below(20000)] = length;
    lengths[round == 0 ? 0 : lengths.size() - 1] = 1500;
    harness.RunEachLookup(RandomBatch(harness.plan(), lengths, random), random);
  }
}

// Bags just past a segment need the most scratch for their ids.
TEST_P(LongBags, FillTheContextToItsLimits) {
  Random random(15);
  for (const int64_t length : {33, 513, 1025, 8193}) {
    const int64_t bags = 40000 / length;
    Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, 12}}, random), {},
                    {bags * length, bags});
    const Batch batch = RandomBatch(harness.plan(), Ints(bags, length), random);
    harness.RunValid(batch);
    harness.RunValid(batch, {Lookup::kPooled, FloatType::kF32, true});
  }
}

TEST_P(LongBags, BitsDoNotDependOnTheBatch) {
  constexpr int kDim = 8;
  Random random(16);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt4, kDim}}, random));
  for (const int64_t length : {20, 100, 1300, 9000}) {
    const Batch alone = RandomBatch(harness.plan(), {length}, random);
    const std::vector<float> expected = harness.RunValid(alone).floats();
    for (const int64_t bags : {3, 5000}) {
      Ints lengths = RandomLengths(bags, 7, random);
      lengths[bags / 2] = length;
      Batch crowd = RandomBatch(harness.plan(), lengths, random);
      std::copy(alone.ids.begin(), alone.ids.end(), crowd.ids.begin() + crowd.offsets[bags / 2]);
      const std::vector<float> all = harness.RunValid(crowd).floats();
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), all.begin() + bags / 2 * kDim));
    }
  }
}

TBE_DEVICE_SUITE(Numerics);

void RunValues(Device device, Values values, Random& random) {
  SCOPED_TRACE(testing::Message() << "table values " << static_cast<int>(values));
  for (const RowFormat format : kRowFormats) {
    // Whole blocks of 32 columns have a loop of their own.
    const Model model =
        RandomModel({{format, random.Pick({16, 19}), 200, Placement::kTight, values},
                     {format, random.Pick({32, 64}), 200, Placement::kTight, values}},
                    random);
    Harness harness(device, model, SumAndMeanOfEach(model), kSmallContext);
    // Short bags, since one overflow or NaN hides all else in its bag.
    Ints lengths = RandomLengths(160, 3, random);
    lengths[5] = lengths[85] = 40;
    lengths[90] = 200;
    lengths[50] = lengths[130] = 520;
    const Batch batch = RandomBatch(harness.plan(), lengths, random);
    for (const FloatType type : kFloatTypes) {
      harness.RunValid(batch, {Lookup::kSequence, type});
      harness.RunValid(batch, {Lookup::kPooled, type});
    }
    for (const Values weights : kAllValues) {
      SCOPED_TRACE(testing::Message() << "weight values " << static_cast<int>(weights));
      harness.RunValid(Weighted(batch, random, weights));
    }
  }
}

TEST_P(Numerics, EveryKindOfValueAndWeight) {
  Random random(17);
  for (const Values values : kAllValues) RunValues(GetParam(), values, random);
}

TEST_P(Numerics, EverySixteenBitPattern) {
  std::vector<uint16_t> patterns(1 << 16);
  for (size_t i = 0; i < patterns.size(); ++i) patterns[i] = i;
  Ints ids(1024);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<int64_t>(i);
  for (const auto& [format, dim] :
       {std::pair(RowFormat::kFp16, 64), {RowFormat::kBf16, 64}, {RowFormat::kFp8, 128}}) {
    const TableLayout layout = {reinterpret_cast<uint8_t*>(patterns.data()), 1024, dim, 128,
                                format};
    Harness harness(GetParam(), Must(Model::FromTables({{"all", layout}})));
    for (const FloatType type : kFloatTypes) {
      harness.RunValid({1, ids, Ints(1024, 1)}, {Lookup::kSequence, type});
      harness.RunValid({1, ids, Ints(1024, 1)}, {Lookup::kPooled, type});
    }
  }
}

// The engines' threads start under these settings too.
TEST_P(Numerics, FlushToZeroAndRoundingModeChangeNothing) {
  std::fenv_t saved;
  std::fegetenv(&saved);
  const absl::Cleanup restore = [&] { std::fesetenv(&saved); };
  std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
  constexpr unsigned kFlushInputsAndResults = 0x8040;
  _mm_setcsr(_mm_getcsr() | kFlushInputsAndResults);
#endif
  Random random(18);
  RunValues(GetParam(), Values::kTiny, random);
  const TableSpec tiny = {RowFormat::kFp32, 8, 99, Placement::kTight, Values::kTiny};
  Harness threaded(GetParam(), RandomModel({tiny}, random), {{"t0000", Pooling::kMean}});
  threaded.RunEachLookup(RandomBatch(threaded.plan(), Ints(4000, 7), random), random);

  Harness harness(GetParam(),
                  Must(Model::FromTables({ExactTable("a", RowFormat::kFp32, {{{0x1p-100F}}})})));
  EXPECT_EQ(harness.RunValid({1, {0}, {1}, {0x1p-49F}}).output, (Bytes{1, 0, 0, 0}));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
#if defined(__x86_64__)
  EXPECT_EQ(_mm_getcsr() & kFlushInputsAndResults, kFlushInputsAndResults);
#endif
}

TBE_DEVICE_SUITE(Packed);

TEST_P(Packed, RowsGatheredOnTheCpuExpandToTheBitsOfASequence) {
  Random random(19);
  // Dequantize takes rows of any format, whatever the engine's own tables are.
  Harness expander(GetParam(), Must(Model::FromTables({SmallTable()})));
  for (const RowFormat format : kRowFormats) {
    for (const int dim : {1, 3, 8, 33, 128, 1000}) {
      const Values values =
          random.Pick({Values::kOrdinary, Values::kAnyFinite, Values::kNonFinite});
      Harness cpu(Device::kCpu,
                  RandomModel({{format, dim, 30, RandomPlacement(random), values}}, random), {},
                  kSmallContext);
      const int64_t rows = dim == 8 ? 9001 : random.Between(0, 40);
      const Batch batch = RandomBatch(cpu.plan(), {rows}, random);
      const Bytes packed = cpu.RunValid(batch, {Lookup::kGatherPacked}).output;
      for (const FloatType type : kFloatTypes) {
        Form form = {Lookup::kSequence, type};
        form.shift = random.Pick({0, 0, 1, 2});
        form.spare_output = random.Pick({0, 3});
        expander.ExpectDequantized({packed.data(), rows, dim, format}, form,
                                   Call(cpu.plan(), batch, form).ByReference().output);
      }
    }
  }
}

}  // namespace
}  // namespace tbe::test
