// Which tables stay on the host behind a GPU, and the cache of their rows.
#include <list>

#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

class Placements : public RefreshTest {
 protected:
  // Of 120, 1,200 and 12 kB.
  Model ThreeSizes() {
    return ModelOf({NewTable("a", 10'000), NewTable("b", 100'000), NewTable("c", 1000)});
  }

  std::string Residences() const {
    std::string letters;
    for (const TableStats& table : Stats().tables) {
      letters += table.residence == Residence::kGpu ? 'G' : 'H';
    }
    return letters;
  }
};

TBE_ON_THE_GPU(Placements);

TEST_P(Placements, AreByTableAndOutlastSwaps) {
  options.host_tables = {"b"};
  const Model model = ThreeSizes();
  Serve(model);
  EXPECT_EQ(Residences(), "GHG");
  EXPECT_EQ(AddressOf("b"), model.tables()[1].layout.data);
  EXPECT_TRUE(gpu_memory->Holds(AddressOf("a")));
  ExpectServed();
  Update(NewChanges().Put("a", {1}).Put("b", {2}));
  ExpectServed();
  Swap(ThreeSizes());
  EXPECT_EQ(Residences(), "GHG");
  ExpectServed();
}

TEST_P(Placements, LeaveFeaturesOfGpuTablesTheirGraphs) {
  options.host_tables = {"b"};
  Serve(ThreeSizes());
  const std::vector<Feature> features = {{"c"}};
  const Plan plan = Must(Plan::Create(shadow.model(), features));
  const auto own = Must(Must(engine->WithFeatures(features))->NewContext(kStrict));
  const StagedCall staged({plan, EveryId(plan), {}}, *buffers);
  const Graph graph(stream.get(), [&] { return staged.Start(*own, stream.get()); });
  graph.Replay(stream.get());
  ASSERT_OK(own->Wait(stream.get()));
  staged.ExpectAsReference();
}

TEST_P(Placements, KeepToABudgetAndAreLogged) {
  for (const auto& [budget, cache, residences] : {std::tuple(1 << 30, 0, "GGG"),
                                                  {500'000, 0, "GHG"},
                                                  {500'000, 450'000, "HHG"},
                                                  {0, 0, "HHH"}}) {
    options.gpu_budget_bytes = budget;
    options.gpu_cache_bytes = cache;
    Serve(ThreeSizes());
    EXPECT_EQ(Residences(), residences);
    int64_t bytes = Stats().gpu_cache_bytes;
    for (const TableStats& table : Stats().tables) bytes += table.gpu_bytes;
    EXPECT_LE(bytes, budget);
    ExpectServed();
    Swap(ModelOf({NewTable("b", 5)}));
    EXPECT_EQ(Residences(), residences);
  }
  EXPECT_TRUE(HasLogged(R"("b")"));
}

TEST_P(Placements, RefuseASwapThatOutgrowsTheBudget) {
  options.gpu_budget_bytes = 500'000;
  Serve(ThreeSizes());
  ExpectRefused(engine->Swap(ModelOf({NewTable("c", 35'000)})), Code::kResourceExhausted, "budget");
  Swap(ModelOf({NewTable("a", 1), NewTable("c", 35'000)}));
  EXPECT_EQ(Residences(), "GHG");
}

TEST_P(Placements, ThatMakeNoSenseAreRefused) {
  const Model model = ThreeSizes();
  const auto create = [&](std::vector<std::string> host_tables, std::optional<int64_t> budget,
                          int64_t cache) {
    options.host_tables = std::move(host_tables);
    options.gpu_budget_bytes = budget;
    options.gpu_cache_bytes = cache;
    return CreateAt(GetParam(), model, options).status();
  };
  EXPECT_TRUE(IsError(create({"z"}, {}, 0), Code::kInvalidArgument, R"("z")"));
  EXPECT_TRUE(IsInvalid(create({"a"}, {}, -1), "cache"));
  EXPECT_TRUE(IsInvalid(create({}, -1, 0), "budget"));
  EXPECT_TRUE(IsInvalid(create({}, 1000, 2000), "budget"));
}

class Cache : public RefreshTest {
 protected:
  // Returns how many of the rows came from the cache.
  int64_t LookUp(const Ints& ids) {
    const int64_t before = Stats().tables[0].cache_hits;
    const Plan plan = ShadowPlan();
    const StagedCall staged({plan, {1, ids, Ints(ids.size(), 1)}, {}}, *buffers);
    Must(staged.Start(*context, stream.get()));
    Must(context->Wait());
    staged.ExpectAsReference();
    return Stats().tables[0].cache_hits - before;
  }

  // A cache may wait to see a row again before it takes it in.
  bool Warm(const Ints& ids) {
    for (int round = 0; round < 100; ++round) {
      if (LookUp(ids) > static_cast<int64_t>(ids.size()) / 2) return true;
    }
    return false;
  }
};

TBE_BEHIND_THE_GPU(Cache);

TEST_P(Cache, CountsEachDistinctIdAsAHitOrAFetch) {
  Serve(ModelOf({NewTable("a", 100)}));
  EXPECT_EQ(LookUp({1, 2, 1, -1, 1}), 0);
  EXPECT_EQ(StatsOf("a").fetched_rows, 2);
  for (int round = 0; round < 9; ++round) LookUp({1, 2, 1, -1, 1});
  EXPECT_GT(StatsOf("a").cache_hits, 0);
  EXPECT_EQ(StatsOf("a").cache_hits + StatsOf("a").fetched_rows, 20);
  EXPECT_LE(Stats().gpu_cache_bytes, kSmallCacheBytes);
}

TEST_P(Cache, MakesRoomForTheRowsThatAreHotNow) {
  Serve(ModelOf({NewTable("a", 10'000, RowFormat::kInt8, 124)}));  // about 100 of them fit
  for (int64_t first = 0; first < 600; first += 50) EXPECT_TRUE(Warm(Range(first, 50))) << first;
  ExpectServed();  // far more than fit, in one lookup
}

TEST_P(Cache, HasRoomForASmallTableBesideAHugeOne) {
  Serve(ModelOf({NewTable("a", 50), NewTable("b", 20'000, RowFormat::kInt8, 124)}));
  for (int round = 0; round < 2; ++round) ExpectServed();
  EXPECT_GT(StatsOf("a").cache_hits, 50);
}

TEST_P(Cache, ForgetsRowsThatAreUpdatedOrSwapped) {
  Serve(ModelOf({NewTable("a", 100)}));
  const Ints hot = Range(0, 40);
  ASSERT_TRUE(Warm(hot));
  Update(NewChanges().Put("a", {3, 39, 99}));
  EXPECT_GT(LookUp(hot), 0);
  ASSERT_TRUE(Warm(hot));
  Swap(ModelOf({NewTable("a", 50)}));
  EXPECT_EQ(LookUp(hot), 0);
  EXPECT_TRUE(Warm(hot));
}

TEST_P(Cache, DoesNotGiveANewKeyTheRowOfAnErasedOne) {
  Serve(ModelOf({NewKeyedTable("a", Range(0, 40))}));
  for (int64_t first = 0; first < 200; first += 40) {
    ASSERT_TRUE(Warm(Range(first, 40)));
    Update(NewChanges().Erase("a", Range(first, 40)).Put("a", Range(first + 40, 40)));
    LookUp(Range(first, 80));
  }
}

// Nothing waits for the GPU between the lookups, so a slot is given away while it is being read.
TEST_P(Cache, ServesSeveralThreadsThatEvictOneAnothersRows) {
  Serve(ModelOf({NewTable("a", 2000, RowFormat::kInt8, 124), NewTable("b", 2000)}));
  const Plan plan = ShadowPlan();
  std::list<std::future<void>> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      Random own_random(thread);
      const OwnStream own_stream;
      const auto own = Must(engine->NewContext(kStrict));
      std::list<StagedCall> calls;
      for (int round = 0; round < 60; ++round) {
        Ints ids(400);
        for (int64_t& id : ids) id = round / 10 * 300 + own_random.Below(1 + own_random.Below(300));
        calls.emplace_back(Call(plan, {2, ids, Ints(20, 20)}, {kLookups[round % 3]}), *buffers);
      }
      for (const StagedCall& call : calls) Must(call.Start(*own, own_stream.get()));
      Must(own->Wait());
      for (const StagedCall& call : calls) call.ExpectAsReference();
    }));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_GT(StatsOf("a").cache_hits, 0);
}

// What the conformance suite's engines with a cache are there for.
TEST_P(Cache, OfTheConformanceSuiteBothHitsAndEvicts) {
  const Model model = RandomModel({{RowFormat::kInt4, 32, 200}}, random);
  shadow.Swap(model);
  int caches = 0;
  for (Backend& backend : BackendsOf(Device::kGpu, model, {})) {
    if (Must(backend.engine->Stats()).gpu_cache_bytes == 0) continue;
    SCOPED_TRACE(backend.name);
    ++caches;
    engine = std::move(backend.engine);
    context = Must(engine->NewContext(kStrict));
    ASSERT_LT(Stats().gpu_cache_bytes, model.tables()[0].layout.bytes());
    for (int64_t first = 0; first < 200; first += 10) EXPECT_TRUE(Warm(Range(first, 10))) << first;
  }
  EXPECT_GT(caches, 0);
}

}  // namespace
}  // namespace tbe::test
