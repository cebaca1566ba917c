// Captured graphs under swaps and updates.
#include <atomic>
#include <list>
#include <optional>
#include <thread>

#include "absl/strings/str_cat.h"
#include "tbe/status_macros.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

// A graph with a lookup of each kind, in a context that skips the ids which a version lacks.
class Captured {
 public:
  Captured(const Engine& engine, const Engine& buffers, Batch batch)
      : context(Must(engine.NewContext(kSkipping))), batch_(std::move(batch)) {
    for (const Lookup lookup : kLookups)
      calls_.emplace_back(CallOf(engine.plan(), lookup), buffers);
  }

  absl::Status Start() const {
    for (const StagedCall& call : calls_) TBE_RETURN_IF_ERROR(call.Start(*context, stream.get()));
    return absl::OkStatus();
  }

  void Capture() {
    graph.emplace(stream.get(), [&] { return Start(); });
  }

  void Launch() const { graph->Replay(stream.get()); }

  void Replay() const {
    Must(context->BeginReplay(stream.get()));
    Launch();
    Must(context->EndReplay(stream.get()));
  }

  // Also clears the outputs for the next time.
  void Expect(const Model& contents, int64_t version) {
    SCOPED_TRACE(absl::StrCat("version ", version));
    EXPECT_EQ(context->version(), version);
    ASSERT_OK(context->Wait(stream.get()));
    ExpectRows(contents);
  }

  // For a replay without brackets, which reports no version.
  void LaunchAndExpect(const Model& contents) {
    Launch();
    ASSERT_OK(context->Wait());
    ExpectRows(contents);
  }

  void ExpectRows(const Model& contents) {
    const Plan plan = Must(Plan::Create(contents));
    const Lookup* lookup = kLookups;
    for (const StagedCall& call : calls_) {
      call.Expect(CallOf(plan, *lookup++).ByReference(kSkipping));
      call.ClearOutput();
    }
  }

  OwnStream stream;
  std::unique_ptr<Context> context;
  std::optional<Graph> graph;

 private:
  Call CallOf(const Plan& plan, Lookup lookup) const { return {plan, batch_, {lookup}}; }

  Batch batch_;
  std::list<StagedCall> calls_;
};

class Graphs : public RefreshTest {
 protected:
  void SetUp() override {
    RefreshTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    Serve(NewModel(600));
  }

  std::unique_ptr<Captured> Uncaptured() const {
    return std::make_unique<Captured>(*engine, *buffers, EveryId(ShadowPlan()));
  }

  std::unique_ptr<Captured> Capture() const {
    std::unique_ptr<Captured> captured = Uncaptured();
    captured->Capture();
    return captured;
  }

  void ExpectFollows(Captured& captured) const {
    captured.Replay();
    captured.Expect(shadow.model(), version);
  }
};

TBE_ON_THE_GPU(Graphs);

TEST_P(Graphs, FollowSwapsAndUpdatesBetweenTheBrackets) {
  const auto captured = Capture();
  ExpectFollows(*captured);
  for (const int64_t rows : {900, 10, 600}) {
    Swap(NewModel(rows));
    ExpectFollows(*captured);
    Update(NewChanges().Put("a", {0, 9}).Erase("k", {1001, 1002}).Put("k", {1002}));
    ExpectFollows(*captured);
    Swap(ModelOf({NewTable("b", rows / 2, RowFormat::kFp16, 5)}));
    Update(NewChanges().Put("b", {1}));
    ExpectFollows(*captured);
    ExpectServed(*captured->context);
  }
}

TEST_P(Graphs, FollowACommitAndARollbackButCannotCaptureAStagedVersion) {
  const auto captured = Capture();
  ExpectFollows(*captured);
  for (const bool has_brackets : {true, false}) {
    const auto expect_follows = [&] {
      has_brackets ? ExpectFollows(*captured) : captured->LaunchAndExpect(shadow.model());
    };
    Shadow other = shadow;
    const auto update_both = [&] {
      Changes changes = NewChanges();
      Update(changes.Put("a", {0, 9}).Put("k", {1002}));
      other.Update(changes.batch);
      expect_follows();
    };
    const Model next = NewModel(500);
    other.Swap(next);
    const auto staged = Must(engine->Stage(next));
    const Captured of_staged(*staged, *buffers, EveryId(ShadowPlan()));
    const Graph empty(of_staged.stream.get(), [&] {
      EXPECT_TRUE(IsError(of_staged.Start(), Code::kFailedPrecondition, "cannot be captured"));
      return absl::OkStatus();
    });
    update_both();
    version = Must(staged->Commit({/*keep_previous=*/true}));
    std::swap(shadow, other);
    expect_follows();
    update_both();
    version = Must(engine->Rollback());
    std::swap(shadow, other);
    expect_follows();
  }
}

TEST_P(Graphs, FollowNewTablesAndFormatsButRefuseToGatherThosePacked) {
  const Plan first = ShadowPlan();
  const Batch batch = EveryId(first);
  const auto own = Must(engine->NewContext(kStrict));
  const StagedCall pooled({first, batch, {Lookup::kPooled}}, *buffers);
  const StagedCall packed({first, batch, {Lookup::kGatherPacked}}, *buffers);
  const Graph of_pooled(stream.get(), [&] { return pooled.Start(*own, stream.get()); });
  const Graph of_packed(stream.get(), [&] { return packed.Start(*own, stream.get()); });
  const Model next = ModelOf({NewTable("0", 9), NewTable("a", 600, RowFormat::kFp32)});
  const auto staged = Must(engine->Stage(next, {std::vector<std::string>{"0", "a"}}));
  Must(staged->Commit({/*keep_previous=*/true}));
  shadow.Swap(next);
  of_pooled.Replay(stream.get());
  ASSERT_OK(own->Wait(stream.get()));
  const Plan second = Must(Plan::Create(shadow.model(), {{"a"}, {"b"}, {"k"}}));
  pooled.Expect(Call(second, batch, {Lookup::kPooled}).ByReference(kStrict));
  of_packed.Replay(stream.get());
  EXPECT_TRUE(IsError(own->Wait(stream.get()), Code::kFailedPrecondition, "another format"));

  Must(engine->Rollback());
  packed.ClearOutput();
  of_packed.Replay(stream.get());
  ASSERT_OK(own->Wait(stream.get()));
  packed.ExpectAsReference();
}

// The tables are served in place, so that the engine cannot align them.
TEST_P(Graphs, FollowAChangeOfStrideAlignmentAndRemap) {
  std::list<GuardedBuffer> lent;
  Serve(ModelOf({NewTable("a", 600, RowFormat::kInt4, 128)}));
  const auto captured = Capture();
  for (const Remap::Kind remap : {Remap::Kind::kNone, Remap::Kind::kArray}) {
    for (const Placement placement : {Placement::kOdd, Placement::kPadded, Placement::kEven}) {
      Table table = RandomTable("a", {RowFormat::kInt4, 128, 300, placement, {}, remap}, random);
      const Model contents = ModelOf({table});
      const auto lend = [&](const void* data, int64_t bytes) {
        const int shift = static_cast<int>(reinterpret_cast<uintptr_t>(data) % 16);
        return lent.emplace_back(*buffers, data, bytes, shift).data();
      };
      table.layout.data = lend(table.layout.data, table.layout.bytes());
      table.layout.remap.data = lend(table.layout.remap.data, table.layout.remap.bytes());
      table.gpu = 0;
      Swap(ModelOf({table}), contents);
      ExpectFollows(*captured);
    }
  }
}

TEST_P(Graphs, WithoutTheBracketsServeTheNewestVersionAndKeepNoOther) {
  for (const bool replayed_before : {false, true}) {
    const auto captured = Capture();
    if (replayed_before) ExpectFollows(*captured);
    for (const int64_t rows : {500, 700}) {
      const uint8_t* old_rows = AddressOf("a");
      Swap(NewModel(rows));
      EXPECT_FALSE(IsAllocated(old_rows));
      EXPECT_EQ(Stats().old_versions, 0);
      captured->LaunchAndExpect(shadow.model());
      Update(NewChanges().Put("a", Range(0, rows)).Erase("k", {1001}));
      captured->LaunchAndExpect(shadow.model());
    }
    ExpectFollows(*captured);
  }
}

TEST_P(Graphs, FollowAnUpdateThatWouldOtherwiseTakeSeveralRounds) {
  Serve(ModelOf({NewTable("a", 600, RowFormat::kFp32, 8191)}));
  const auto captured = Capture();
  Update(NewChanges().Packed("a", Range(0, 600)));
  captured->LaunchAndExpect(shadow.model());
}

TEST_P(Graphs, CapturedAfterASwapThatTheirContextSleptThroughReadNoFreedRows) {
  for (const bool used_before : {false, true}) {
    const auto captured = Uncaptured();
    if (used_before) {
      ASSERT_OK(captured->Start());
      captured->Expect(shadow.model(), version);
    }
    const uint8_t* old_rows = AddressOf("a");
    Swap(NewModel(500));
    EXPECT_FALSE(IsAllocated(old_rows));
    captured->Capture();
    captured->LaunchAndExpect(shadow.model());
    ExpectFollows(*captured);
  }
}

TEST_P(Graphs, CapturedAtDifferentVersionsAllFollowTheirContext) {
  const auto captured = Capture();
  const Graph first = *captured->graph;
  Swap(NewModel(500));
  captured->Capture();
  const Graph second = *captured->graph;
  Swap(NewModel(700));
  ExpectFollows(*captured);
  ASSERT_TRUE(Eventually([&] { return Stats().old_versions == 0; }));
  for (const Graph& graph : {second, first, second}) {
    graph.Replay(captured->stream.get());
    captured->Expect(shadow.model(), version);
  }
}

TEST_P(Graphs, ThatAreQueuedWithoutTheBracketsHoldUpNoWriter) {
  const auto captured = Capture();
  ExpectFollows(*captured);
  {
    const StreamHold hold(captured->stream.get());
    captured->Launch();
    Swap(NewModel(500));
    Update(NewChanges().Put("a", {1}));
  }
  ASSERT_OK(captured->context->Wait());
  captured->ExpectRows(shadow.model());
}

TEST_P(Graphs, HaveTheirOldRowsUntilABracketedReplayHasRun) {
  const auto captured = Capture();
  const Model old = shadow.model();
  const uint8_t* old_rows = AddressOf("a");
  ASSERT_OK(captured->context->BeginReplay(captured->stream.get()));
  Swap(NewModel(500));
  EXPECT_EQ(Stats().old_versions, 1);
  {
    const StreamHold hold(captured->stream.get());
    captured->Launch();
    ASSERT_OK(captured->context->EndReplay(captured->stream.get()));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_TRUE(IsAllocated(old_rows));
  }
  captured->Expect(old, 1);
  EXPECT_TRUE(Eventually([&] { return !IsAllocated(old_rows); }));
  captured->LaunchAndExpect(shadow.model());
}

TEST_P(Graphs, KeepAliveWhatTheyReadUntilTheyAreDestroyed) {
  const auto captured = Capture();
  const auto launch = [&] {
    captured->Launch();
    Synchronize(captured->stream.get());
    captured->ExpectRows(shadow.model());
  };
  EXPECT_TRUE(captured->context->in_graph());
  ASSERT_OK(captured->context->BeginReplay(captured->stream.get()));
  Swap(NewModel(500));
  captured->context.reset();
  launch();
  Swap(NewModel(700));
  Update(NewChanges().Put("a", {1}));
  const uint8_t* rows = AddressOf("a");
  context.reset();
  engine.reset();
  EXPECT_TRUE(IsAllocated(rows));
  launch();
  captured->graph.reset();
  EXPECT_TRUE(Eventually([&] { return LiveBytes() == 0; }));
}

TEST_P(Graphs, ThatAreDestroyedLastLeaveTheirRoomToTheNextEngine) {
  const auto captured = Capture();
  const uint8_t* rows = AddressOf("a");
  captured->context.reset();
  context.reset();
  engine.reset();
  captured->graph.reset();
  Serve(NewModel(10));
  EXPECT_FALSE(IsAllocated(rows));
}

TEST_P(Graphs, PrecedeALaterLookupOfTheirContextOnAnotherStream) {
  const auto captured = Capture();
  const Plan plan = ShadowPlan();
  const StagedCall later({plan, EveryId(plan), {}}, *buffers);
  std::future<void> finished;
  {
    const StreamHold hold(captured->stream.get());
    captured->Launch();
    ASSERT_OK(later.Start(*captured->context, stream.get()));
    finished = std::async(std::launch::async, [&] { Synchronize(stream.get()); });
    EXPECT_TRUE(IsStillRunning(finished));
  }
  finished.get();
  later.ExpectAsReference();
}

TEST_P(Graphs, ThatAreDestroyedFirstLeaveNothingBehindTheirContext) {
  const int64_t bytes = LiveBytes();
  const auto captured = Capture();
  ExpectFollows(*captured);
  captured->graph.reset();
  EXPECT_TRUE(Eventually([&] { return !captured->context->in_graph(); }));
  captured->context.reset();
  EXPECT_EQ(LiveBytes(), bytes);
}

TEST_P(Graphs, SeeNothingOfASwapBetweenTheBrackets) {
  const auto captured = Capture();
  const Model old = shadow.model();
  ASSERT_OK(captured->context->BeginReplay(captured->stream.get()));
  Swap(NewModel(500));
  captured->Launch();
  ASSERT_OK(captured->context->EndReplay(captured->stream.get()));
  captured->Expect(old, 1);
  captured->LaunchAndExpect(shadow.model());
  ExpectFollows(*captured);
}

TEST_P(Graphs, SeeNothingOfAnUpdateThatComesWhileTheyAreQueued) {
  const auto captured = Capture();
  ExpectFollows(*captured);
  Changes changes = NewChanges();
  changes.Put("a", Range(0, 600));
  std::future<absl::StatusOr<int64_t>> update;
  {
    const StreamHold hold(captured->stream.get());
    captured->Replay();
    update = std::async(std::launch::async, [&] { return engine->Update(changes.batch); });
    EXPECT_TRUE(IsStillRunning(update));
  }
  EXPECT_EQ(Must(update.get()), 2);
  captured->Expect(shadow.model(), 1);
}

TEST_P(Graphs, WithABracketLeftOpenFailAnUpdateRatherThanHang) {
  const auto captured = Capture();
  ASSERT_OK(captured->context->BeginReplay(captured->stream.get()));
  Changes changes = NewChanges();
  changes.Put("a", {1}).Erase("k", {1000});
  auto update = std::async(std::launch::async, [&] { return engine->Update(changes.batch); });
  int lookups = 0;
  std::thread([&] {
    for (; IsStillRunning(update); ++lookups) ExpectServed();
  }).join();
  EXPECT_GT(lookups, 3);
  ExpectRefused(update.get(), Code::kFailedPrecondition, "EndReplay");
  ASSERT_OK(captured->context->EndReplay(captured->stream.get()));
  Update(changes);
  ExpectFollows(*captured);
}

TEST_P(Graphs, WithABracketLeftOpenHoldNoUpdateUpOnceTheirContextIsGone) {
  auto captured = Capture();
  ASSERT_OK(captured->context->BeginReplay(captured->stream.get()));
  captured.reset();
  Update(NewChanges().Put("a", {1}));
  ExpectServed();
}

// One graph may hold lookups of several contexts, so their brackets nest.
TEST_P(Graphs, InNestedBracketsLetUpdatesThrough) {
  Changes batches[2] = {NewChanges(), NewChanges()};
  std::vector<Model> by_parity;
  for (Changes& changes : batches) {
    Update(changes.Packed("a", Range(0, 600)).Packed("k", Range(1000, 600)));
    by_parity.push_back(shadow.model());
  }
  const std::unique_ptr<Captured> graphs[] = {Capture(), Capture()};
  std::atomic<bool> stop = false;
  auto updater = std::async(std::launch::async, [&] {
    while (!stop && engine->version() < 60) Must(engine->Update(batches[++version % 2].batch));
  });
  do {
    for (const auto& graph : graphs) {
      EXPECT_OK(graph->context->BeginReplay(graph->stream.get()));
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
    }
    for (const auto& graph : graphs) graph->Launch();
    for (const auto& graph : graphs) EXPECT_OK(graph->context->EndReplay(graph->stream.get()));
    for (const auto& graph : graphs) {
      graph->Expect(by_parity[graph->context->version() % 2], graph->context->version());
    }
    stop = HasFailure();
  } while (updater.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
  updater.get();
}

TEST_P(Graphs, RefuseAMisuseOfTheBrackets) {
  const auto captured = Capture();
  Context& own = *captured->context;
  const Stream on = captured->stream.get();
  EXPECT_TRUE(IsError(own.EndReplay(on), Code::kFailedPrecondition, "BeginReplay"));
  ASSERT_OK(own.BeginReplay(on));
  EXPECT_TRUE(IsError(own.BeginReplay(on), Code::kFailedPrecondition, "EndReplay"));
  EXPECT_TRUE(IsError(captured->Start(), Code::kFailedPrecondition, "EndReplay"));
  ASSERT_OK(own.EndReplay(on));
  EXPECT_TRUE(IsError(own.EndReplay(on), Code::kFailedPrecondition, "BeginReplay"));
  ASSERT_OK(own.BeginReplay(on));
  EXPECT_TRUE(IsError(own.EndReplay(stream.get()), Code::kFailedPrecondition, "another stream"));
  const Graph around_a_bracket(on, [&] {
    EXPECT_TRUE(IsError(own.BeginReplay(on), Code::kFailedPrecondition, "captur"));
    return captured->Start();
  });
  Update(NewChanges().Put("a", {1}));
  ExpectFollows(*captured);
}

TEST_P(Graphs, AreNotSpoiledByARefreshDuringTheirCapture) {
  options.gpu_allocator = nullptr;  // so that the swaps call cudaMalloc and cudaFree
  Serve(NewModel(600));
  const auto captured = Uncaptured();
  captured->stream = OwnStream(Device::kGpu, /*blocking=*/true);
  ASSERT_OK(captured->Start());
  captured->Expect(shadow.model(), version);
  const auto refresh = [&] {
    Update(NewChanges().Put("a", {1}).Erase("k", {1000}));
    Swap(NewModel(500));
    Must(engine->Save("m"));
    Must(engine->Stats());
  };
  captured->graph.emplace(captured->stream.get(), [&] {
    for (int round = 0; round < 2; ++round) {
      auto other_thread = std::async(std::launch::async, refresh);
      EXPECT_NO_THROW(other_thread.get());
      TBE_RETURN_IF_ERROR(captured->Start());
    }
    return absl::OkStatus();
  });
  ExpectFollows(*captured);
}

TEST_P(Graphs, AreCountedAtEachReplay) {
  const auto captured = Capture();
  EXPECT_EQ(Stats().requests, 0);
  ExpectFollows(*captured);
  Swap(NewModel(590));
  ExpectFollows(*captured);
  EXPECT_EQ(Stats().requests, 2 * 3);
  EXPECT_EQ(StatsOf("a").ids, 2 * 3 * 600);
  EXPECT_EQ(StatsOf("a").bad_ids, 3 * 10);
}

using NoGraphs = Graphs;
TBE_BEHIND_THE_GPU(NoGraphs);

TEST_P(NoGraphs, HoldALookupThatWaitsForItsRows) {
  const auto refused = Uncaptured();
  const Graph empty(refused->stream.get(), [&] {
    EXPECT_TRUE(IsError(refused->Start(), Code::kFailedPrecondition, "captur"));
    return absl::OkStatus();
  });
  ASSERT_OK(refused->Start());
  refused->Expect(shadow.model(), version);
}

using Brackets = RefreshTest;
TBE_ON_THE_CPU(Brackets);

TEST_P(Brackets, OnlySetTheVersion) {
  Serve(NewModel(5));
  Swap(NewModel(6));
  ASSERT_OK(context->BeginReplay(nullptr));
  EXPECT_EQ(context->version(), 2);
  ASSERT_OK(context->EndReplay(nullptr));
  Update(NewChanges().Put("a", {1}));
  ExpectServed();
}

}  // namespace
}  // namespace tbe::test
