// Engine::Stats.
#include "tbe/remap.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

class Counters : public RefreshTest {
 protected:
  absl::Status Run(Context& through, const Plan& plan, const Batch& batch, const Form& form) {
    const StagedCall staged({plan, batch, form}, *buffers);
    absl::Status status = staged.Start(through);
    status.Update(through.Wait());
    return status;
  }
};

TBE_AT_EVERY_SITE(Counters);

TEST_P(Counters, CountRequestsIdsAndBadIdsByTable) {
  options.features = {{"b"}, {"a"}, {"b"}, {"k"}};
  Serve(NewModel(10));
  const Plan plan = ShadowPlan();
  const Batch batch(4, {1, 10, 2, -1, -5, 11, 12, 77}, {2, 0, 1, 1, 0, 3, 1, 0});
  int64_t requests = 0;
  for (const Lookup lookup : kLookups) {
    for (int round = 0; round < 4; ++round, ++requests) {
      EXPECT_TRUE(IsOutOfRange(Run(*context, plan, batch, RandomForm(lookup, random)), "id 10"));
    }
  }
  EXPECT_FALSE(Run(*context, plan, Weighted(batch, random), {Lookup::kSequence}).ok());
  const EngineStats stats = Stats();
  EXPECT_EQ(stats.requests, requests);
  EXPECT_EQ(stats.ids, 8 * requests);
  EXPECT_EQ(stats.bad_ids, 4 * requests);
  ASSERT_EQ(stats.tables.size(), 3);
  const TableStats* table = stats.tables.data();
  for (const auto& [name, ids, bad_ids] : {std::tuple("a", 2, 0), {"b", 5, 4}, {"k", 1, 0}}) {
    EXPECT_EQ(table->name, name);
    EXPECT_EQ(table->ids, ids * requests) << name;
    EXPECT_EQ(table->bad_ids, bad_ids * requests) << name;
    ++table;
  }
}

// These are shared among threads, or among blocks, and each id counts once.
TEST_P(Counters, CountLargeAndEmptyRequests) {
  options.threads = 3;
  Serve(ModelOf({NewTable("a", 10, RowFormat::kInt8, 2100), NewTable("b", 10)}));
  const Plan plan = ShadowPlan();
  Batch large = RandomBatch(plan, {600, 3, 50000, 0}, random);
  large.ids[0] = large.ids[602] = large.ids[50000] = 10;
  const auto skipping = Must(engine->NewContext(kSkipping));
  for (const Lookup lookup : kLookups) {
    EXPECT_OK(Run(*skipping, plan, large, {lookup}));
    EXPECT_OK(Run(*skipping, plan, {2, {}, {0, 0}}, {lookup}));
    EXPECT_OK(Run(*skipping, plan, {2, {}, {}}, {lookup}));
  }
  EXPECT_EQ(Stats().requests, 9);
  EXPECT_EQ(StatsOf("a").ids, 3 * 603);
  EXPECT_EQ(StatsOf("a").bad_ids, 3 * 2);
  EXPECT_EQ(StatsOf("b").ids, 3 * 50000);
  EXPECT_EQ(StatsOf("b").bad_ids, 3);
}

TEST_P(Counters, OutlastSwapsAndContextsAndCoverOtherFeatures) {
  Serve(NewModel(10));
  ExpectServed(*Must(engine->NewContext(kStrict)));
  Swap(NewModel(20));
  ExpectServed();
  const std::vector<Feature> features = {{"k"}};
  const auto other = Must(engine->WithFeatures(features));
  ExpectServed(*Must(other->NewContext(kStrict)), features);
  for (const EngineStats& stats : {Stats(), Must(other->Stats())}) {
    EXPECT_EQ(stats.requests, 9);
    EXPECT_EQ(stats.tables.at(0).ids, 3 * (10 + 20));
    EXPECT_EQ(stats.tables.at(2).ids, 3 * (10 + 20 + 20));
  }
}

TEST_P(Counters, CountEachMissingKeyThroughSwapsAndContextsWithOrWithoutADefaultRow) {
  options.features = {{"k"}, {"a"}, {"k"}};
  const Ints array = {0, -1};  // The id 1 of "a" is pruned, which is not a missing key.
  Serve(ModelOf({Must(WithArrayRemap(NewTable("a", 1), array)), NewKeyedTable("k", {5, -5})}));
  const Batch batch(3, {5, 7, 7, -1, 0, 1, -5, 7, INT64_MIN}, {4, 2, 3});
  int64_t expected = 0;
  const auto expect_missing = [&](Context& through, int missing) {
    const Plan plan = ShadowPlan();
    for (const Lookup lookup : kLookups) {
      EXPECT_OK(Run(through, plan, batch, {lookup}));
      EXPECT_EQ(StatsOf("k").missing_keys, expected += missing);
    }
  };
  expect_missing(*Must(engine->NewContext(kStrict)), 4);
  expect_missing(*context, 4);
  Swap(ModelOf({Must(WithDefaultRow(NewKeyedTable("k", {7, -5}), 0))}));
  expect_missing(*context, 2);
  Update(NewChanges().Erase("k", {7}));
  expect_missing(*context, 5);
  context.reset();
  EXPECT_EQ(StatsOf("k").missing_keys, expected);
  EXPECT_EQ(StatsOf("a").missing_keys, 0);
  EXPECT_EQ(Stats().bad_ids, 0);
}

TEST_P(Counters, TellTheVersionsAndTheMemoryOfEachTable) {
  Serve(NewModel(1000));
  Swap(ModelOf({NewTable("a", 5000)}));
  Update(NewChanges().Erase("k", {1000}));
  Update(NewChanges().Put("k", {1001}));
  const EngineStats stats = Stats();
  EXPECT_EQ(std::tuple(stats.version, stats.swaps, stats.updates), std::tuple(4, 1, 2));
  EXPECT_EQ(stats.gpu_cache_bytes > 0, GetParam() == Site::kBehindGpu);
  const bool on_gpu = GetParam() == Site::kGpu;
  const TableStats* table = stats.tables.data();
  for (const auto& [changed, rows, bytes] :
       {std::tuple(2, 5000, 5000 * 12), {1, 1000, 1000 * 10}, {4, 1000, 1000 * 12 + 2048 * 16}}) {
    SCOPED_TRACE(table->name);
    EXPECT_EQ(table->version, changed);
    EXPECT_EQ(table->rows, rows);
    EXPECT_EQ(table->residence, on_gpu ? Residence::kGpu : Residence::kHost);
    const int64_t held = on_gpu ? table->gpu_bytes : table->host_bytes;
    EXPECT_GE(held, bytes);
    EXPECT_LE(held, 2 * bytes);
    EXPECT_EQ(table->keys, table->name == "k" ? 999 : 0);
    EXPECT_EQ(table->capacity, table->name == "k" ? 1000 : 0);
    if (table->name != "k") {
      EXPECT_EQ(on_gpu ? table->host_bytes : table->gpu_bytes, 0);
    }
    ++table;
  }
}

}  // namespace
}  // namespace tbe::test
