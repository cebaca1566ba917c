// Lookups through an engine, which finds the contexts itself.
#include <cmath>
#include <optional>
#include <thread>

#include "tests/refresh/fixture.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using Values32 = std::vector<float>;

class Pool : public RefreshTest {
 protected:
  void SetUp() override {
    RefreshTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    const Table wide = ExactTable("b", RowFormat::kFp32, {{{1, 2, 3, 4, 5, 6}}});
    Serve(ModelOf({SmallTable("a"), wide}));
    context.reset();
    of_a = Must(engine->WithFeatures({{"a"}}));
  }

  void TearDown() override {
    of_a.reset();
    RefreshTest::TearDown();
  }

  // One id in one bag, and an output for it, on the device.
  struct OneId {
    OneId(const Engine& memory, int32_t id) : memory(memory), buffer(Must(memory.Allocate(32))) {
      const int32_t values[8] = {id, 1};
      Must(memory.Copy(buffer.data(), values, 32));
    }

    absl::Status Pooled(const Engine& engine, const LookupOptions& options) const {
      const auto* values = reinterpret_cast<const int32_t*>(buffer.data());
      return engine.Pooled({{values, 1}, {}, {values + 1, 1}},
                           {buffer.data() + 16, 4, FloatType::kF32}, options);
    }

    Values32 row() const {
      Values32 out(4);
      Must(memory.Copy(out.data(), buffer.data() + 16, 16));
      return out;
    }

    const Engine& memory;
    Buffer buffer;
  };

  LookupOptions OnStream(bool wait, uint64_t graph = 0) const {
    return {BadIds::kError, nullptr, stream.get(), wait, graph};
  }

  std::unique_ptr<Engine> of_a;
};

TBE_AT_EVERY_SITE(Pool);

TEST_P(Pool, ServesHostMemoryAndTouchesOnlyTheOutput) {
  Ints ids = {1, 2};
  const Ints lengths = {1, 1};
  const Values32 weights = {2, -1};
  Values32 out(10, 7);
  int64_t seen = 0;
  ASSERT_OK(of_a->Pooled({ids, {}, lengths, weights.data()}, {out.data(), 10, FloatType::kF32, 5},
                         {BadIds::kError, &seen}));
  EXPECT_EQ(out, (Values32{30, 0, 6, 8, 7, -5, -15, 0, -6, 7}));
  EXPECT_EQ(seen, 1);

  // Neither of these two sequences fills the room that its ids might need.
  out.assign(12, 7);
  ids[1] = 0;
  ASSERT_OK(engine->Sequence({ids, {}, lengths}, out));
  EXPECT_EQ(out, (Values32{15, 0, 3, 4, 1, 2, 3, 4, 5, 6, 7, 7}));
  out.assign(8, 9);
  const Ints one = {1};
  ASSERT_OK(of_a->Sequence({ids, {}, one, nullptr, true}, out));
  EXPECT_EQ(out, (Values32{15, 0, 3, 4, 9, 9, 9, 9}));
  EXPECT_OK(engine->Pooled({}, {}));
}

TEST_P(Pool, ReturnsEachFaultFromItsOwnCall) {
  const Ints ids = {3, 2};
  Ints offsets = {0, 2};
  Values32 out(5, 7);
  EXPECT_TRUE(IsInvalid(of_a->Pooled({ids, offsets}, {out.data(), 3, FloatType::kF32}), "needs 4"));
  EXPECT_EQ(out, Values32(5, 7));
  EXPECT_TRUE(IsOutOfRange(of_a->Pooled({ids, offsets}, out), "id 3 at position 0"));
  EXPECT_EQ(out, (Values32{5, 15, 0, 6, 7}));
  EXPECT_OK(of_a->Pooled({ids, offsets}, out, {BadIds::kSkip}));
  offsets[1] = 1;
  EXPECT_TRUE(IsInvalid(of_a->Pooled({ids, offsets}, out), "offsets[1] is 1"));
  EXPECT_TRUE(std::isnan(out[0]) && std::isnan(out[3]) && out[4] == 7);
  EXPECT_OK(engine->Wait());

  EXPECT_EQ(of_a->bad_id_count(), 2);
  EXPECT_EQ(Must(engine->WithFeatures({{"a"}}))->bad_id_count(), 0);
  of_a.reset();
  EXPECT_EQ(engine->bad_id_count(), 2);
  EXPECT_EQ(Stats().requests, 3);
}

TEST_P(Pool, ThreadsShareAnEngineWhileTheirRequestsGrow) {
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (int64_t id = 0; id < 3; ++id) {
    threads.emplace_back([&, id] {
      const float first_columns[] = {0, 15, 5};
      for (int64_t bags = 1; bags < 100'000; bags = bags * 3 + id) {
        const Ints ids(bags, id);
        const Ints lengths(bags, 1);
        Values32 out(bags * 4, -1);
        EXPECT_OK(of_a->Pooled({ids, {}, lengths}, out));
        EXPECT_EQ(out[0], first_columns[id]);
        EXPECT_EQ(out[out.size() - 4], first_columns[id]);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(Pool, ReusesItsMemoryAndBoundsItHoweverManyEnginesShareIt) {
  const Ints ids = {9};
  const Ints one = {1};
  Values32 out(4);
  const auto look_up = [&](const Engine& in) {
    Must(in.Pooled({ids, {}, one}, out, {BadIds::kSkip}));
  };
  const int64_t empty = LiveBytes();
  look_up(*of_a);
  const int64_t of_one = LiveBytes() - empty;
  for (int i = 0; i < 10; ++i) look_up(*of_a);
  EXPECT_EQ(LiveBytes() - empty, of_one);

  std::vector<std::unique_ptr<Engine>> many;
  for (int i = 0; i < 400; ++i) look_up(*many.emplace_back(Must(engine->WithFeatures({{"a"}}))));
  EXPECT_TRUE(Eventually([&] {
    Must(of_a->Pooled({}, {}, {BadIds::kSkip}));
    return LiveBytes() - empty <= 256 * of_one;
  }));
  EXPECT_EQ(many[0]->bad_id_count(), 1);
  EXPECT_EQ(engine->bad_id_count(), 411);
  many.clear();
  of_a.reset();
  EXPECT_EQ(LiveBytes(), empty);
}

TEST_P(Pool, TakesBuffersOnTheDeviceWithAStream) {
  const OneId good(*buffers, 1);
  ASSERT_OK(good.Pooled(*of_a, OnStream(true)));
  EXPECT_EQ(good.row(), (Values32{15, 0, 3, 4}));
  EXPECT_TRUE(IsOutOfRange(OneId(*buffers, 3).Pooled(*of_a, OnStream(true)), "id 3"));
  EXPECT_OK(engine->Wait());
}

using PoolOnTheGpu = Pool;
TBE_ON_THE_GPU(PoolOnTheGpu);

TEST_P(PoolOnTheGpu, AQueuedLookupDoesNotWaitAndItsFaultOutlivesItsEngine) {
  const OneId good(*buffers, 1);
  const OneId bad(*buffers, 3);
  ASSERT_OK(good.Pooled(*of_a, OnStream(false)));
  {
    const StreamHold hold(stream.get());
    ASSERT_OK(bad.Pooled(*of_a, OnStream(false)));
  }
  EXPECT_OK(Must(engine->WithFeatures({{"b"}}))->Wait());
  EXPECT_TRUE(IsOutOfRange(of_a->Wait(), "id 3"));
  EXPECT_OK(engine->Wait());

  ASSERT_OK(bad.Pooled(*of_a, OnStream(false)));
  of_a.reset();
  EXPECT_TRUE(HasLogged("id 3"));
  EXPECT_TRUE(IsOutOfRange(engine->Wait(), "id 3"));
  EXPECT_OK(engine->Wait());
}

TEST_P(PoolOnTheGpu, ReplaysCoverTheGraphsThatTheyName) {
  const OneId first(*buffers, 0);
  const OneId second(*buffers, 0);
  const Graph one(stream.get(), [&] { return first.Pooled(*of_a, OnStream(true, 1)); });
  const Graph two(stream.get(), [&] { return second.Pooled(*of_a, OnStream(true, 2)); });
  of_a.reset();

  Replay replay = Must(engine->BeginReplay(stream.get(), 1));
  EXPECT_EQ(replay.version(), 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(engine->BeginReplay(stream.get()).status()));
  EXPECT_OK(engine->BeginReplay(stream.get(), 2).status());
  Must(engine->Swap(ModelOf({ExactTable("a", RowFormat::kInt4, {{{15, 0, 0, 0}}})})));
  one.Replay(stream.get());
  two.Replay(stream.get());
  auto all = std::async(std::launch::async,
                        [&] { return Must(engine->BeginReplay(stream.get())).version(); });
  EXPECT_TRUE(IsStillRunning(all));
  EXPECT_OK(replay.End());
  EXPECT_EQ(all.get(), 2);
  ASSERT_OK(engine->Wait());
  EXPECT_EQ(first.row(), (Values32{0, 1, 2, 15}));
  EXPECT_EQ(second.row(), (Values32{15, 0, 0, 0}));
}

TEST_P(PoolOnTheGpu, TheScratchOfAGraphIsUsedAgainOrFreed) {
  const OneId call(*buffers, 1);
  const int64_t empty = LiveBytes();
  const auto capture = [&] { return call.Pooled(*of_a, OnStream(true, 7)); };
  std::optional<Graph> graph(std::in_place, stream.get(), capture);
  const int64_t of_one = LiveBytes();
  for (int i = 0; i < 3; ++i) {
    graph.reset();
    // CUDA has reported the end of the graph once a replay of it no longer stands in the way.
    ASSERT_TRUE(Eventually([&] {
      const Replay outer = Must(engine->BeginReplay(stream.get()));
      return engine->BeginReplay(stream.get()).ok();
    }));
    graph.emplace(stream.get(), capture);
    EXPECT_EQ(LiveBytes(), of_one);
  }
  of_a.reset();
  graph->Replay(stream.get());
  Synchronize(stream.get());
  EXPECT_EQ(call.row(), (Values32{15, 0, 3, 4}));
  graph.reset();
  EXPECT_TRUE(Eventually([&] {
    Must(engine->WithFeatures({{"a"}}));  // Destroying an engine frees what ended graphs have left.
    return LiveBytes() == empty;
  }));
}

TEST_P(PoolOnTheGpu, ALookupIsCapturedOnTheThreadsDefaultStream) {
  const OneId call(*buffers, 2);
  const auto per_thread = reinterpret_cast<Stream>(2);  // This is cudaStreamPerThread.
  // The fixture's allocator uses that stream itself, so this engine has the default one.
  const auto plain = Must(CreateEngine(ModelOf({SmallTable("a")}), "cuda"));
  const Graph graph(per_thread,
                    [&] { return call.Pooled(*plain, {BadIds::kError, nullptr, per_thread}); });
  graph.Replay(stream.get());
  ASSERT_OK(plain->Wait());
  EXPECT_EQ(call.row(), (Values32{5, 15, 0, 6}));
}

TEST_P(PoolOnTheGpu, AnEngineMayBeDestroyedDuringACapture) {
  const OneId call(*buffers, 2);
  auto other = Must(CreateEngine(ModelOf({SmallTable("a")}), "cuda"));
  ASSERT_OK(call.Pooled(*other, OnStream(false)));
  int64_t seen = 0;
  const Graph graph(stream.get(), [&] {
    other.reset();
    EXPECT_TRUE(
        IsInvalid(call.Pooled(*of_a, {BadIds::kError, &seen, stream.get()}), "no one version"));
    return call.Pooled(*of_a, OnStream(true));
  });
  graph.Replay(stream.get());
  ASSERT_OK(engine->Wait());
  EXPECT_EQ(call.row(), (Values32{5, 15, 0, 6}));
}

}  // namespace
}  // namespace tbe::test
