// Swaps that add tables, change their formats, or bring them under other names.
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

SwapOptions Only(std::vector<std::string> tables) { return {std::move(tables)}; }

Table Named(std::string name, Table table) {
  table.name = std::move(name);
  return table;
}

class NewTables : public RefreshTest {
 protected:
  void ExpectByName(const std::vector<Feature>& features) {
    ExpectServed(*Must(Must(engine->WithFeatures(features))->NewContext(kStrict)), features);
  }
};

TBE_AT_EVERY_SITE(NewTables);

// The new names sort before and between the old ones, so each old table gets another index.
TEST_P(NewTables, AreLookedUpByNameAndChangeNoDefaultFeatures) {
  Serve(NewModel(50));
  ExpectServed();
  const Model old = NewModel(40);
  Swap(ModelOf({NewTable("0", 7, RowFormat::kInt8, 3), old.tables()[0], old.tables()[1],
                NewKeyedTable("c", {8, 9}), old.tables()[2]}));
  Update(NewChanges().Put("0", {6}).Put("b", {2}).Erase("c", {8}));
  const std::vector<Feature> defaults = {{"a"}, {"b"}, {"k"}};
  ExpectServed(*context, defaults);
  ExpectServed(*Must(Must(engine->WithFeatures({}))->NewContext(kStrict)), defaults);
  ExpectByName({{"c"}, {"0", Pooling::kMean}});
  EXPECT_EQ(StatsOf("0").ids, 3 * 7);
  EXPECT_EQ(StatsOf("a").ids, 3 * (50 + 40 + 40));
  Must(engine->Save("m"));
  EXPECT_TRUE(shadow.Matches(Must(Model::Load("m"))));
}

TEST_P(NewTables, ThatLeaveAServedOneStaleMustBeNamed) {
  Serve(ModelOf({NewTable("items", 9), NewTable("users", 9)}));
  const Model misnamed = ModelOf({NewTable("item", 5), NewTable("users", 5)});
  ExpectRefused(engine->Swap(misnamed), Code::kInvalidArgument,
                R"(no table "item", and the model lacks "items")");
  EXPECT_TRUE(IsInvalid(engine->Stage(misnamed).status(), "would go stale"));
  ExpectRefused(engine->Swap(misnamed, Only({"z"})), Code::kInvalidArgument, R"(no table "z")");
  ExpectRefused(engine->Swap(misnamed, Only({})), Code::kInvalidArgument, "names no table");
  EXPECT_EQ(Must(engine->Swap(misnamed, Only({"item"}))), ++version);
  shadow.Swap(ModelOf({misnamed.tables()[0]}));
  ExpectByName({{"item"}, {"items"}, {"users"}});
}

TEST_P(NewTables, AreTakenByAnEngineWithFeaturesOnlyIfNamed) {
  options.features = {{"a"}};
  Serve(ModelOf({NewTable("a", 9)}));
  const Model next = ModelOf({NewTable("a", 5), NewTable("b", 5)});
  Swap(next);
  EXPECT_EQ(engine->model().tables().size(), 1);
  EXPECT_TRUE(IsError(engine->Save("m").status(), Code::kFailedPrecondition, R"(lack table "b")"));
  EXPECT_EQ(Must(engine->Swap(next, Only({"b"}))), ++version);
  ExpectServed();
  ExpectByName({{"b"}});
  EXPECT_OK(engine->Save("m").status());
}

TEST_P(NewTables, AreSeenOnlyInTheStagedVersionAndStayAfterARollback) {
  Serve(ModelOf({NewTable("b", 9)}));
  const Model next = ModelOf({NewTable("a", 5), NewTable("b", 5)});
  const auto staged = Must(engine->Stage(next));
  EXPECT_OK(staged->WithFeatures({{"a"}}).status());
  EXPECT_TRUE(IsError(engine->WithFeatures({{"a"}}).status(), Code::kNotFound, R"("a")"));
  Must(staged->Commit({/*keep_previous=*/true}));
  version = Must(engine->Rollback());
  shadow.Swap(ModelOf({next.tables()[0]}));
  ExpectServed(*context, {{"b"}});
  ExpectByName({{"a"}});
}

// The GPU shares out the wide rows of short, even bags in a way that suits only the small formats.
TEST_P(NewTables, MayHaveAnyOtherFormat) {
  constexpr int kRows = 40;
  constexpr int kBags = 2048;
  Ints ids(int64_t{2} * kBags * 4);
  for (int64_t& id : ids) id = random.Below(kRows);
  const Batch batch(2, ids, Ints(int64_t{2} * kBags, 4));
  const auto model_of = [&](RowFormat format) {
    return ModelOf({NewTable("a", kRows, format, device() == Device::kGpu ? 512 : 40),
                    NewTable("b", kRows, format, 21)});
  };
  for (const RowFormat first : {RowFormat::kInt2, RowFormat::kFp32}) {
    Serve(model_of(first));
    const Plan first_plan = ShadowPlan();
    for (const RowFormat format : kRowFormats) {
      SCOPED_TRACE(TraitsOf(format).name);
      Swap(model_of(format));
      Update(NewChanges().Put("a", {kRows - 1}));
      const Plan plan = ShadowPlan();
      for (const Lookup lookup : kLookups) {
        const bool is_large = lookup == Lookup::kPooled && device() == Device::kGpu;
        const bool is_misread = lookup == Lookup::kGatherPacked && format != first;
        const StagedCall call(
            {is_misread ? first_plan : plan, is_large ? batch : EveryId(plan), {lookup}}, *buffers);
        absl::Status status = call.Start(*context);
        status.Update(context->Wait());
        if (is_misread) {
          EXPECT_TRUE(IsError(status, Code::kFailedPrecondition, "another format"));
          continue;
        }
        ASSERT_OK(status);
        call.ExpectAsReference();
      }
      ExpectByName({});
    }
  }
}

TEST_P(NewTables, OfTorchRecKeepTheNameUnderWhichTheyAreServed) {
  const std::string key = "sparse.embedding_bags.items.weight";
  for (const auto& [served, given] : {std::pair<std::string, std::string>("items", key),
                                      std::pair<std::string, std::string>(key, "items")}) {
    Serve(Must(ModelOf({NewTable(served, 9)}).WithFeatures({{served}})));
    for (const SwapOptions& how : {SwapOptions(), Only({served}), Only({given})}) {
      const Table table = NewTable(given, 5);
      shadow.Swap(ModelOf({Named(served, table)}));
      Changes changes = NewChanges();
      changes.Put(served, {2});
      shadow.Update(changes.batch);
      version = Must(engine->SwapFrom(
          [&] {
            std::async(std::launch::async, [&] { Must(engine->Update(changes.batch)); }).get();
            return ModelOf({table}).WithFeatures({{given}});
          },
          how));
      EXPECT_EQ(engine->model().tables().size(), 1);
      ExpectServed();
    }
  }
  EXPECT_FALSE(HasLogged("stores other features"));
}

TEST_P(NewTables, ThatCouldEachBeTheServedOneMustBeNamed) {
  Serve(ModelOf({NewTable("items", 9)}));
  const Model both =
      ModelOf({NewTable("a.embeddings.items.weight", 5), NewTable("b.embeddings.items.weight", 6)});
  ExpectRefused(engine->Swap(both), Code::kInvalidArgument, R"(table "items" could be)");
  version = Must(engine->Swap(both, Only({"b.embeddings.items.weight"})));
  shadow.Swap(ModelOf({Named("items", both.tables()[1])}));
  ExpectServed();
}

using NewHostTables = NewTables;
TBE_BEHIND_THE_GPU(NewHostTables);

TEST_P(NewHostTables, OfAnotherFormatAreCachedToo) {
  const auto expect_cached = [&] {
    const int64_t hits = StatsOf("a").cache_hits;
    ExpectByName({});
    EXPECT_GT(StatsOf("a").cache_hits, hits);
    Update(NewChanges().Floats("a", {1, 2}));
    ExpectByName({});
  };
  Serve(ModelOf({NewTable("a", 20)}));
  expect_cached();
  Swap(ModelOf({NewTable("a", 20, RowFormat::kFp16)}));
  expect_cached();
  Swap(ModelOf({NewTable("a", 20, RowFormat::kInt2)}));
  expect_cached();
}

using NewGpuTables = NewTables;
TBE_ON_THE_GPU(NewGpuTables);

TEST_P(NewGpuTables, StayOnTheHostIfTheBudgetHasNoRoom) {
  options.gpu_budget_bytes = 100'000;
  options.gpu_cache_bytes = kSmallCacheBytes;
  Serve(ModelOf({NewTable("a", 100)}));
  for (int round = 0; round < 2; ++round) {
    Swap(ModelOf({NewTable("a", 100), NewTable("large", 20'000), NewTable("small", 100)}));
    EXPECT_EQ(StatsOf("large").residence, Residence::kHost);
    EXPECT_EQ(StatsOf("small").residence, Residence::kGpu);
    ExpectServed(*context, {{"a"}});
    ExpectByName({{"large"}, {"small"}});
  }
}

TEST_P(NewTables, ANameThatHasStoodForATableStandsForItAgain) {
  const std::string first = "a.embedding_bags.items.weight";
  const std::string second = "b.embedding_bags.items.weight";
  Serve(ModelOf({NewTable("items", 9)}));
  const Model both = ModelOf({NewTable(first, 5), NewTable(second, 6)});
  for (const std::string& name : {first, second}) Must(engine->Swap(both, Only({name})));
  Must(engine->Swap(both));
  EXPECT_EQ(StatsOf("items").rows, 5);
  EXPECT_EQ(StatsOf(second).rows, 6);
}

TEST_P(NewTables, ThatWereIgnoredStopBlockingASaveWithTheirVersion) {
  options.features = {{"a"}};
  Serve(ModelOf({NewTable("a", 9)}));
  const Model wider = ModelOf({NewTable("a", 5), NewTable("b", 5)});
  Must(Must(engine->Stage(wider))->Commit({/*keep_previous=*/true}));
  EXPECT_FALSE(engine->Save("m").ok());
  Must(engine->Rollback());
  EXPECT_OK(engine->Save("m").status());
  Must(engine->Swap(wider));
  Must(engine->Swap(ModelOf({NewTable("a", 7)})));
  EXPECT_OK(engine->Save("m").status());
}

TEST_P(NewGpuTables, LeaveTheRoomInTheBudgetThatARollbackNeeds) {
  options.gpu_budget_bytes = 1100 * GpuStride(RowFormat::kInt4, 16);
  Serve(ModelOf({NewTable("a", 1000)}));
  const Model next = ModelOf({NewTable("a", 100), NewTable("x", 900)});
  Must(Must(engine->Stage(next))->Commit({/*keep_previous=*/true}));
  Must(engine->Rollback());
  EXPECT_EQ(StatsOf("x").residence, Residence::kHost);
  EXPECT_OK(engine->Swap(ModelOf({NewTable("a", 1000)})).status());
}

}  // namespace
}  // namespace tbe::test
