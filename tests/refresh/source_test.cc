// Tables behind a RowSource that fails, is slow, or has a successor.
#include <atomic>
#include <cstring>

#include "tests/refresh/fixture.h"
#include "tests/support/memory_source.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;
using MaybeModel = std::optional<Model>;

class Sources : public RefreshTest {
 protected:
  void TearDown() override {
    context.reset();
    engine.reset();
    source.reset();
    RefreshTest::TearDown();
  }

  void NewSource(int64_t rows) {
    const Model contents = NewModel(rows);
    source = std::make_shared<MemorySource>(contents);
    shadow.Swap(contents);
  }

  void ServeSource() { Serve(source->Remote(), shadow.model()); }

  std::shared_ptr<MemorySource> source;
  std::atomic<int> calls = 0;
  std::atomic<bool> now = false;
};

TBE_ON_BOTH_DEVICES(Sources);

TEST_P(Sources, AreCalledOnceForEachLookup) {
  NewSource(30000);
  source->before_fetch = [&] {
    ++calls;
    return absl::OkStatus();
  };
  ServeSource();
  ExpectServed();
  EXPECT_EQ(calls, std::size(kLookups));
  EXPECT_EQ(StatsOf("a").residence, Residence::kRemote);
  EXPECT_EQ(StatsOf("a").fetched_rows, 3 * 30000);
}

TEST_P(Sources, ThatFailGiveTheirErrorAndLeaveNothingInTheCache) {
  NewSource(50);
  source->before_fetch = [&] { return now ? absl::UnavailableError("down") : absl::OkStatus(); };
  options.gpu_cache_bytes = kSmallCacheBytes;
  ServeSource();
  now = true;
  const Plan plan = ShadowPlan();
  for (const Lookup lookup : kLookups) {
    const StagedCall staged({plan, EveryId(plan), {lookup}}, *buffers);
    EXPECT_TRUE(IsError(staged.Start(*context), Code::kUnavailable, "down"));
    EXPECT_OK(context->Wait());
  }
  EXPECT_TRUE(IsError(engine->Save("m").status(), Code::kUnavailable, "down"));
  EXPECT_TRUE(ListDirectory().empty());
  now = false;
  ExpectServed();
}

TEST_P(Sources, ThatAreSlowHoldUpNeitherASwapsNewVersionNorItsLookups) {
  NewSource(50);
  source->before_fetch = [&] {
    ++calls;
    EXPECT_TRUE(Eventually([&] { return now.load(); }));
    return absl::OkStatus();
  };
  options.gpu_cache_bytes = kSmallCacheBytes;
  ServeSource();
  const Plan old = ShadowPlan();
  const StagedCall staged({old, EveryId(old), {}}, *buffers);
  const auto slow = Must(engine->NewContext(kStrict));
  auto lookup = std::async(std::launch::async, [&] { return staged.Start(*slow); });
  EXPECT_TRUE(Eventually([&] { return calls == 1; }));
  NewSource(50);
  auto swap = std::async(std::launch::async, [&] { return engine->Swap(source->Remote()); });
  EXPECT_TRUE(Eventually([&] { return engine->version() == 2; }));
  ++version;
  ExpectServed();
  now = true;
  EXPECT_OK(lookup.get());
  EXPECT_OK(slow->Wait());
  EXPECT_EQ(slow->version(), 1);
  staged.ExpectAsReference();
  EXPECT_OK(swap.get().status());
  ExpectServed();  // the old rows that came late have not found their way into the cache
}

TEST_P(Sources, ThatAreSlowHoldUpAnUpdateButNoOtherLookup) {
  NewSource(50);
  source->before_fetch = [&] {
    ++calls;
    EXPECT_TRUE(Eventually([&] { return now.load(); }));
    return absl::OkStatus();
  };
  Serve(source->Remote(3), shadow.model());
  const std::vector<Feature> features = {{"b"}};
  const auto quick = Must(Must(engine->WithFeatures(features))->NewContext(kStrict));
  const Plan plan = ShadowPlan();
  const StagedCall staged({plan, EveryId(plan), {}}, *buffers);
  auto lookup = std::async(std::launch::async, [&] { return staged.Start(*context); });
  EXPECT_TRUE(Eventually([&] { return calls == 1; }));
  Changes changes = NewChanges();
  changes.Put("b", Range(0, 50));
  auto update = std::async(std::launch::async, [&] { return engine->Update(changes.batch); });
  EXPECT_TRUE(IsStillRunning(update));
  ExpectServed(*quick, features);
  now = true;
  EXPECT_OK(lookup.get());
  EXPECT_OK(context->Wait());
  staged.ExpectAsReference();
  EXPECT_EQ(Must(update.get()), ++version);
  shadow.Update(changes.batch);
  ExpectServed();
}

TEST_P(Sources, AreFollowedToTheirSuccessorsAndThenReleased) {
  NewSource(70);
  const Model last = shadow.model();
  for (const int64_t rows : {20, 50}) {
    const Model next = source->Remote();
    NewSource(rows);
    source->successor = [&, next] { return now ? MaybeModel(next) : std::nullopt; };
  }
  options.gpu_cache_bytes = kSmallCacheBytes;
  ServeSource();
  ExpectServed();
  const std::weak_ptr<MemorySource> first = std::exchange(source, nullptr);
  now = true;
  ASSERT_TRUE(Eventually([&] { return engine->version() == 3 && first.expired(); }));
  shadow.Swap(last);
  version = 3;
  ExpectServed();
  EXPECT_EQ(Stats().swaps, 2);
}

TEST_P(Sources, AreFollowedToNewTablesFormatsNamesAndMetadata) {
  const Model first = ModelOf({NewTable("b", 9)});
  const Table b = NewTable("b", 20, RowFormat::kFp16);
  Table renamed = b;
  renamed.name = "sparse.embeddings.b.weight";
  const Table added = NewTable("a", 5);
  const Model next = Must(Remote(ModelOf({added, renamed})).WithMetadata({{"run", "2"}}));
  source = std::make_shared<MemorySource>(first);
  source->successor = [&, next] { return now ? MaybeModel(next) : std::nullopt; };
  Serve(source->Remote(), first);
  now = true;
  ASSERT_TRUE(Eventually([&] { return engine->version() == 2; }));
  shadow.Swap(ModelOf({added, b}));
  ++version;
  const std::vector<Feature> features = {{"b"}, {"a"}};
  ExpectServed(*Must(Must(engine->WithFeatures(features))->NewContext(kStrict)), features);
  EXPECT_EQ(Stats().metadata, next.metadata());
  EXPECT_EQ(Stats().tables.size(), 2);
}

TEST_P(Sources, AreFollowedWhileAnotherTableIsSwapped) {
  NewSource(70);
  const Model next = source->Remote();
  const Model contents = shadow.model();
  NewSource(20);
  source->successor = [&, next] { return now ? MaybeModel(next) : std::nullopt; };
  ServeSource();
  const Table local = NewTable("a", 5);
  Table slow = {"a", local.layout};
  slow.layout.data = nullptr;
  slow.read = [&](int64_t first, int64_t count, uint8_t* out) {
    now = true;
    EXPECT_TRUE(Eventually([&] { return engine->version() == 2; }));
    std::memcpy(out, local.layout.row(first), count * local.layout.stride);
    return absl::OkStatus();
  };
  shadow.Swap(contents);
  version = 2;
  Swap(ModelOf({slow}), ModelOf({local}));
  ExpectServed();
}

TEST_P(Sources, WhoseVersionIsGoneSendTheLookupToTheirSuccessor) {
  NewSource(50);
  const Model last = shadow.model();
  for (int deleted = 0; deleted < 2; ++deleted) {
    const Model next = source->Remote();
    NewSource(50);
    const auto failed = std::make_shared<std::atomic<bool>>(false);
    source->before_fetch = [failed] {
      *failed = true;
      return absl::DataLossError("deleted");
    };
    source->successor = [failed, next] { return *failed ? MaybeModel(next) : std::nullopt; };
  }
  options.gpu_cache_bytes = kSmallCacheBytes;
  ServeSource();
  shadow.Swap(last);
  version = 3;
  ExpectServed();
  EXPECT_EQ(Stats().requests, std::size(kLookups));
}

TEST_P(Sources, ThatAreDamagedAndHaveNoSuccessorGiveDataLoss) {
  NewSource(50);
  source->before_fetch = [&] {
    ++calls;
    return absl::DataLossError("damaged");
  };
  ServeSource();
  const Plan plan = ShadowPlan();
  const StagedCall staged({plan, EveryId(plan), {}}, *buffers);
  EXPECT_TRUE(IsError(staged.Start(*context), Code::kDataLoss, "damaged"));
  EXPECT_EQ(calls, 1);
}

TEST_P(Sources, WhoseSuccessorOpensTooLateMissTheDeadlineAndLoseNoData) {
  NewSource(50);
  source->time_limit = std::chrono::milliseconds(20);
  source->before_fetch = [] { return absl::DataLossError("deleted"); };
  source->successor = [&] {
    EXPECT_TRUE(Eventually([&] { return now.load(); }));
    return MaybeModel();
  };
  ServeSource();
  const Plan plan = ShadowPlan();
  const StagedCall staged({plan, EveryId(plan), {}}, *buffers);
  EXPECT_TRUE(IsError(staged.Start(*context), Code::kDeadlineExceeded, "did not open"));
  now = true;
}

TEST_P(Sources, GoOnServingWhenTheirSuccessorCannotBeHadOrDoesNotFit) {
  NewSource(50);
  const Model unfit = Remote(ModelOf({NewTable("a", 5)}));
  source->successor = [&, unfit]() -> absl::StatusOr<MaybeModel> {
    if (!now) return absl::UnavailableError("no answer");
    return unfit;
  };
  ServeSource();
  EXPECT_TRUE(Eventually([&] { return HasLogged("no answer"); }));
  ExpectServed();
  now = true;
  EXPECT_TRUE(Eventually([&] { return HasLogged(R"(no table "b")"); }));
  ExpectServed();
}

TEST_P(Sources, AreFollowedThoughAnotherOneFails) {
  for (const int healthy : {0, 1}) {
    const auto table = [&](int number) { return NewTable(number == 0 ? "a" : "b", 5); };
    const Model next = ModelOf({table(healthy)});
    std::vector<Table> tables;
    std::vector<Table> remote;
    for (const int number : {0, 1}) {
      source = std::make_shared<MemorySource>(ModelOf({tables.emplace_back(table(number))}));
      source->successor = [=]() -> absl::StatusOr<MaybeModel> {
        if (number != healthy) return absl::UnavailableError("no answer");
        return Remote(next);
      };
      remote.push_back(source->Remote().tables()[0]);
    }
    Serve(ModelOf(remote), ModelOf(tables));
    ASSERT_TRUE(Eventually([&] { return engine->version() == 2; }));
    shadow.Swap(next);
    ++version;
    ExpectServed();
  }
}

TEST_P(Sources, ThatWereSwappedOutAreFollowedNoMore) {
  NewSource(50);
  const Model successor = Remote(NewModel(3));
  source->successor = [&, successor] {
    ++calls;
    EXPECT_TRUE(Eventually([&] { return now.load(); }));
    return MaybeModel(successor);
  };
  ServeSource();
  ASSERT_TRUE(Eventually([&] { return calls == 1; }));
  NewSource(60);
  source->successor = [&] {
    calls += 2;
    return std::nullopt;
  };
  auto swap = std::async(std::launch::async, [&] { return engine->Swap(source->Remote()); });
  EXPECT_TRUE(Eventually([&] { return engine->version() == 2; }));
  now = true;
  EXPECT_EQ(Must(swap.get()), ++version);
  EXPECT_TRUE(Eventually([&] { return calls >= 3; }));
  ExpectServed();
}

TEST_P(Sources, AreFollowedForAContextThatOutlivesItsEngine) {
  NewSource(70);
  const Model next = source->Remote();
  const Model contents = shadow.model();
  NewSource(20);
  source->successor = [&, next] { return now ? MaybeModel(next) : std::nullopt; };
  ServeSource();
  engine.reset();
  const std::weak_ptr<MemorySource> first = std::exchange(source, nullptr);
  now = true;
  ASSERT_TRUE(Eventually([&] { return first.expired(); }));
  shadow.Swap(contents);
  ++version;
  ExpectServed();
}

}  // namespace
}  // namespace tbe::test
