// These tests check which features a Plan accepts, and the shapes that it gives for outputs.
#include "tbe/plan.h"

#include <utility>
#include <vector>

#include "tests/support/batch.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TEST(Plan, GivesEachFeatureItsColumns) {
  Random random(1);
  const Model model = RandomModel({{RowFormat::kInt4, 9}, {RowFormat::kFp32, 4}}, random);
  const Plan plan = Must(Plan::Create(model, {{"t0001"}, {"t0000", Pooling::kMean}, {"t0001"}}));
  ASSERT_EQ(plan.feature_count(), 3);
  EXPECT_EQ(plan.features()[1].table, 0);
  EXPECT_EQ(plan.features()[1].pooling, Pooling::kMean);
  EXPECT_EQ(plan.features()[1].column, 4);
  EXPECT_EQ(plan.features()[2].column, 13);
  EXPECT_EQ(plan.width(), 17);
  EXPECT_EQ(std::pair(plan.min_dim(), plan.max_dim()), std::pair(4, 9));
  EXPECT_EQ(std::pair(plan.min_row_bytes(), plan.max_row_bytes()), std::pair(9, 16));

  const Plan by_default = Must(Plan::Create(model));
  ASSERT_EQ(by_default.feature_count(), 2);
  EXPECT_EQ(by_default.features()[1].table, 1);
  EXPECT_EQ(by_default.features()[1].pooling, Pooling::kSum);
}

TEST(Plan, RefusesBadFeatures) {
  const Model model = Must(Model::FromTables({SmallTable()}));
  EXPECT_EQ(Plan::Create(model, {{"a"}, {"b"}}).status(),
            absl::NotFoundError(R"(feature 1: the model has no table "b")"));
  EXPECT_TRUE(IsInvalid(Plan::Create(model, {{"a", static_cast<Pooling>(7)}}).status(), "pooling"));
  std::vector<Feature> features(kMaxFeatures, {"a"});
  EXPECT_OK(Plan::Create(model, features).status());
  features.push_back({"a"});
  EXPECT_TRUE(IsInvalid(Plan::Create(model, features).status(), "65537 features"));
}

// The plan reads only the sizes of spans that point here.
constexpr const int32_t* kUnread = nullptr;

class PlanWithOptions : public testing::Test {
 protected:
  absl::Status Check(const Feature& feature) const {
    return Plan::Create(model, {{"a"}, feature}).status();
  }

  Plan PlanOf(const std::vector<Feature>& features) const {
    return Must(Plan::Create(model, features));
  }

  // Makes a request of 9 ids with these batch sizes, whose other buffers cannot be read.
  static Request Sized(const Ints& sizes) {
    Request request = {{kUnread, 9}, {}, {kUnread, 0}};
    for (const int64_t size : sizes) request.lengths.size += size;
    request.batch_sizes = sizes;
    return request;
  }

  static TableSpec Keyed(int dim) { return {RowFormat::kFp32, dim, 5, {}, {}, Remap::Kind::kHash}; }

  Random random{1};
  Model model = Must(Model::FromTables(
      {SmallTable("a"), RandomTable("b", {RowFormat::kInt8, 6}, random),
       RandomTable("keyed", Keyed(4), random), RandomTable("keyed_w", Keyed(1), random),
       RandomTable("w", {RowFormat::kFp32, 1}, random)}));
};

TEST_F(PlanWithOptions, RefusesOptionsThatDoNotGoTogether) {
  const std::pair<Feature, const char*> cases[] = {
      {{"a", Pooling::kSum, -1}, "a max_length of -1 is negative"},
      {{"a", Pooling::kPadded}, "padded pooling needs a max_length"},
      {{"a", Pooling::kPadded, INT32_MAX / 4}, "past the limit of 2147483647 columns"},
      {{"a", Pooling::kPadded, INT32_MAX}, "past the limit of 2147483647 columns"},
      {{"keyed", Pooling::kSum, 0, {}, true}, R"(modulo does not apply to table "keyed")"},
      {{"a", Pooling::kMax, 0, {}, false, "w"}, "sum or mean, not max"},
      {{"a", Pooling::kPadded, 2, {}, false, "w"}, "sum or mean, not padded"},
      {{"a", Pooling::kNone, 0, {}, false, "w"}, "sum or mean, not none"},
      {{"a", Pooling::kSum, 0, {}, false, "b"}, R"("b" has dim 6)"},
      {{"a", Pooling::kSum, 0, {}, false, "keyed_w"}, R"("keyed_w" is keyed)"},
  };
  for (const auto& [feature, words] : cases) {
    EXPECT_TRUE(IsInvalid(Check(feature), words));
    EXPECT_TRUE(IsInvalid(Check(feature), "feature 1: "));
    EXPECT_TRUE(IsInvalid(model.WithFeatures({{"a"}, feature}).status(), words));
  }
  EXPECT_EQ(Check({"a", Pooling::kSum, 0, {}, false, "v"}),
            absl::NotFoundError(R"(feature 1: the model has no table "v")"));
  EXPECT_OK(Check({"a", Pooling::kPadded, INT32_MAX / 4 - 1}));
  EXPECT_OK(Check({"keyed", Pooling::kMean, INT32_MAX, INT64_MIN, false, "w"}));
}

TEST_F(PlanWithOptions, GivesAPaddedFeatureColumnsForEachPlace) {
  const Plan plan = PlanOf(
      {{"b", Pooling::kPadded, 5}, {"a", Pooling::kSum, 5, {}, false, "w"}, {"b", Pooling::kMax}});
  EXPECT_EQ(plan.features()[0].columns(), 30);
  EXPECT_EQ(plan.features()[1].column, 30);
  EXPECT_EQ(plan.features()[2].column, 34);
  EXPECT_EQ(plan.width(), 40);
  EXPECT_TRUE(plan.has(Pooling::kMax));
  EXPECT_FALSE(plan.has(Pooling::kMean));
  // The table of position weights is among the tables, but has no rows in a sequence.
  EXPECT_EQ(plan.tables(), (std::vector<int>{0, 1, 4}));
  EXPECT_EQ(std::pair(plan.min_dim(), plan.max_dim()), std::pair(4, 6));
}

TEST_F(PlanWithOptions, HasTheModelsFeaturesUnlessGivenOthers) {
  const Model stored = Must(model.WithFeatures({{"b", Pooling::kPadded, 2}, {"a"}}));
  EXPECT_EQ(Must(Plan::Create(stored)).width(), 16);
  EXPECT_EQ(Must(Plan::Create(stored, {{"a"}})).width(), 4);
  EXPECT_EQ(Must(Plan::Create(Must(stored.WithFeatures({})))).feature_count(), 5);
}

TEST_F(PlanWithOptions, CountsSamplesFromBatchSizesOrInverseIndices) {
  const Plan plan = PlanOf({{"a"}, {"b"}, {"a"}});
  for (const auto& [sizes, samples] :
       {std::pair(Ints{1, 500, 500}, 500), {{7, 1, 1}, 7}, {{1, 1, 1}, 1}, {{1, 0, 1}, 0}}) {
    const OutputShape shape = Must(plan.PooledOutputShape(Sized(sizes)));
    EXPECT_EQ(shape.rows, samples);
    EXPECT_EQ(shape.columns, 14);
  }
  const Ints unequal = {2, 1, 3};
  Request request = Sized(unequal);
  EXPECT_TRUE(IsInvalid(plan.PooledOutputShape(request).status(),
                        R"(feature 2 (table "a") has 3 bags, but an earlier one has 2)"));
  EXPECT_EQ(Must(plan.SequenceOutputShape(request)).size(), 9 * 6);

  const int32_t index = 0;
  for (const int64_t samples : {int64_t{0}, int64_t{5}, kMaxIndexedSamples}) {
    request.inverse_indices = {&index, 3 * samples};
    EXPECT_EQ(Must(plan.PooledOutputShape(request)).rows, samples);
  }
  EXPECT_TRUE(IsInvalid(plan.SequenceOutputShape(request).status(), "no inverse_indices"));
  for (const auto& [size, words] : {std::pair(3 * kMaxIndexedSamples + 3, "1048577 samples"),
                                    {4, "a multiple of 3"},
                                    {-3, "has -3 values"}}) {
    request.inverse_indices.size = size;
    EXPECT_TRUE(IsInvalid(plan.PooledOutputShape(request).status(), words));
  }
}

TEST_F(PlanWithOptions, RefusesMorePaddedRowsThanARequestMayHaveIds) {
  const Plan plan = PlanOf({{"a", Pooling::kPadded, 1 << 16}, {"a"}});
  EXPECT_OK(plan.PooledOutputShape(Sized({(1 << 15) - 1, 1})).status());
  EXPECT_TRUE(IsInvalid(plan.PooledOutputShape(Sized({1 << 15, 1})).status(), "2147483648 rows"));
}

// Returns the offset, the rows and the columns of each part.
std::vector<Ints> PartsOf(const Plan& plan, const Request& request) {
  std::vector<Ints> parts;
  for (const OutputPart& part : Must(plan.PooledPartsByFeature(request))) {
    parts.push_back({part.offset, part.rows, part.columns});
  }
  return parts;
}

TEST_F(PlanWithOptions, LaysOutPooledPartsFromTheSizesAlone) {
  const Plan plan = PlanOf({{"a"}, {"b"}, {"b", Pooling::kPadded, 2}});
  const Ints sizes = {3, 0, 2};
  Request request = Sized(sizes);
  EXPECT_TRUE(IsInvalid(plan.PooledPartsByFeature(request).status(), "has no parts"));
  request.expand = false;
  EXPECT_EQ(PartsOf(plan, request), (std::vector<Ints>{{0, 3, 4}, {12, 0, 6}, {12, 2, 12}}));
  const OutputShape shape = Must(plan.PooledOutputShape(request));
  EXPECT_EQ((Ints{shape.rows, shape.columns}), (Ints{1, 36}));
}

TEST_F(PlanWithOptions, PutsUnpooledPartsLast) {
  const Plan plan = PlanOf({{"b", Pooling::kNone, 1}, {"a"}, {"a", Pooling::kNone}});
  const Ints sizes = {2, 1, 2};
  Request request = Sized(sizes);
  EXPECT_TRUE(IsInvalid(plan.PooledOutputShape(request).status(), "needs `expand` to be false"));
  request.expand = false;
  EXPECT_EQ(Must(plan.PooledOutputShape(request)).size(), 4 + 9 * 6);
  EXPECT_TRUE(IsInvalid(plan.PooledPartsByFeature(request).status(), "lengths is null"));

  Ints lengths = {2, 1, 4, 0, 2};
  request.lengths = lengths;
  EXPECT_EQ(PartsOf(plan, request), (std::vector<Ints>{{4, 3, 6}, {0, 1, 4}, {22, 2, 4}}));
  EXPECT_EQ(Must(plan.SequenceShapesByFeature(request))[1].rows, 4);
  lengths[2] = -1;
  EXPECT_TRUE(IsInvalid(plan.PooledPartsByFeature(request).status(),
                        R"(feature 1 (table "a"): lengths[2] is -1)"));
}

TEST(Feature, EqualsOnlyOneWithAllTheSameFields) {
  const std::vector<Feature> features = {{"a"},
                                         {"b"},
                                         {"a", Pooling::kMax},
                                         {"a", Pooling::kSum, 1},
                                         {"a", Pooling::kSum, 0, 0},
                                         {"a", Pooling::kSum, 0, {}, true},
                                         {"a", Pooling::kSum, 0, {}, false, "w"}};
  for (const Feature& one : features) {
    for (const Feature& other : features) EXPECT_EQ(one == other, &one == &other);
  }
}

TEST(Feature, PoolingsHaveExactNames) {
  EXPECT_EQ(PoolingNamed("max"), Pooling::kMax);
  EXPECT_EQ(PoolingNamed("padded"), Pooling::kPadded);
  EXPECT_EQ(PoolingNamed("none"), Pooling::kNone);
  EXPECT_EQ(PoolingNamed("Sum"), std::nullopt);
}

}  // namespace
}  // namespace tbe::test
