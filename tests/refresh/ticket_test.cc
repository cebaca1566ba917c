// Lookups that start early: what a ticket holds up, what becomes of its errors, and its graphs.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "tbe/cancel.h"
#include "tests/refresh/fixture.h"
#include "tests/support/memory_source.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

class Tickets : public RefreshTest {
 protected:
  void TearDown() override {
    is_held = false;
    RefreshTest::TearDown();
  }

  // Serves tables whose fetches wait while `is_held` is set, and then fail if `fails` is.
  void ServeRemote() {
    const Model rows = NewModel(50);
    const auto source = std::make_shared<MemorySource>(rows);
    source->before_fetch = [this] {
      ++fetches;
      const bool has_ended = Eventually([&] { return !is_held || !CheckCancelled().ok(); });
      EXPECT_TRUE(has_ended);
      return fails ? absl::Status(failure, "no rows today") : CheckCancelled();
    };
    options.gpu_cache_bytes = kSmallCacheBytes;
    Serve(source->Remote(), rows);
  }

  // The request is in host memory, and the output on the device.
  StagedCall NewCall(int bags = 4) {
    const Plan& plan = plans.emplace_back(ShadowPlan());
    const Batch batch = RandomBatch(plan, RandomLengths(int64_t{3} * bags, 9, random), random);
    return {{plan, batch, {}}, MemoryOf(Device::kCpu), *buffers};
  }

  absl::Status Finish(Ticket& ticket, const StagedCall& call, int64_t* seen = nullptr) {
    return ticket.Finish(call.output(), {stream.get(), true, seen});
  }

  std::vector<float> Read(const StagedCall& call) {
    std::vector<float> values(call.output().size);
    Must(buffers->Copy(values.data(), call.output().data, call.output().size * 4));
    return values;
  }

  bool IsAllNan(const StagedCall& call) {
    const std::vector<float> values = Read(call);
    return std::all_of(values.begin(), values.end(), [](float value) { return std::isnan(value); });
  }

  std::deque<Plan> plans;
  std::atomic<bool> is_held = false;
  std::atomic<bool> fails = false;
  std::atomic<int> fetches = 0;
  Code failure = Code::kUnavailable;
};

using RemoteTickets = Tickets;
using GraphTickets = Tickets;
using CpuTickets = Tickets;

TBE_AT_EVERY_SITE(Tickets);
TBE_ON_BOTH_DEVICES(RemoteTickets);
TBE_ON_THE_GPU(GraphTickets);
TBE_ON_THE_CPU(CpuTickets);

TEST_P(Tickets, KeepTheirVersionAndHoldUpNoSwapOrUpdate) {
  Serve(NewModel(50));
  const uint8_t* rows = AddressOf("a");
  const StagedCall call = NewCall();
  const auto ticket = Must(call.Prefetch(*engine));
  EXPECT_EQ(Must(ticket->Wait()), 1);
  Update(NewChanges().Put("a", Range(0, 50)));
  Swap(NewModel(60));
  EXPECT_FALSE(IsAllocated(rows));
  for (int time = 0; time < 2; ++time) {
    int64_t seen = 0;
    call.ClearOutput();
    EXPECT_OK(Finish(*ticket, call, &seen));
    EXPECT_EQ(seen, 1);
    call.ExpectAsReference();
  }
  const StagedCall next = NewCall(40);
  EXPECT_OK(ticket->Restart(next.request()));
  EXPECT_OK(Finish(*ticket, next));
  EXPECT_EQ(Must(ticket->Wait()), 3);
  next.ExpectAsReference();
}

TEST_P(Tickets, RefuseBadRequestsAndOutputsAndThenHaveNoEarlierResult) {
  Serve(NewModel(50));
  const StagedCall call = NewCall();
  const auto ticket = Must(call.Prefetch(*engine));
  Output out = call.output();
  out.type = FloatType::kF16;
  EXPECT_TRUE(IsInvalid(ticket->Finish(out, {stream.get()}), "was started for float32"));
  out = {out.data, out.size - 1, FloatType::kF32};
  EXPECT_TRUE(IsInvalid(ticket->Finish(out, {stream.get()}), "the lookup needs"));

  const std::vector<int32_t> ids = {1, 2};
  const std::vector<int32_t> offsets = {0, 2, 1, 2};
  EXPECT_TRUE(IsInvalid(engine->PrefetchSequence({ids, offsets}).status(), "offsets[2] is 1"));
  EXPECT_TRUE(IsInvalid(engine->PrefetchPooled({{ids.data(), -1}, offsets}).status(), "negative"));
  EXPECT_TRUE(IsInvalid(ticket->Restart({ids, offsets}), "offsets[2] is 1"));
  EXPECT_TRUE(IsInvalid(Finish(*ticket, call), "offsets[2] is 1"));
  EXPECT_OK(ticket->Restart(call.request()));
  EXPECT_OK(Finish(*ticket, call));
  call.ExpectAsReference();
}

// Several threads copy such a request for a GPU.
TEST_P(Tickets, TakeRequestsOfSeveralMegabytes) {
  options.threads = 3;
  Serve(NewModel(50));
  const Plan plan = ShadowPlan();
  const StagedCall call({plan, RandomBatch(plan, {600'001, 3, 5}, random), {}},
                        MemoryOf(Device::kCpu), *buffers);
  EXPECT_OK(Finish(*Must(call.Prefetch(*engine)), call));
  call.ExpectAsReference();
}

TEST_P(Tickets, OutliveTheirEngine) {
  Serve(NewModel(50));
  const StagedCall call = NewCall();
  const auto ticket = Must(call.Prefetch(*engine));
  context.reset();
  engine.reset();
  EXPECT_OK(Finish(*ticket, call));
  call.ExpectAsReference();
  EXPECT_OK(ticket->Restart(call.request()));
}

TEST_P(Tickets, UseTheirMemoryAgain) {
  Serve(NewModel(50));
  const StagedCall call = NewCall();
  EXPECT_OK(Finish(*Must(call.Prefetch(*engine)), call));
  const int64_t bytes = LiveBytes();
  for (int i = 0; i < 20; ++i) EXPECT_OK(Finish(*Must(call.Prefetch(*engine)), call));
  EXPECT_LE(LiveBytes(), 2 * bytes);
}

TEST_P(Tickets, OfManyThreadsEachSeeOneVersionWhileSwapsAndUpdatesGoOn) {
  const auto stamped = [&](float stamp) {
    const std::vector<float> values(64, stamp);
    QuantizeOptions how = {RowFormat::kFp32};
    return ModelOf({Must(QuantizeTable("a", {values.data(), 64, 1}, how)),
                    Must(QuantizeTable("b", {values.data(), 64, 1}, how))});
  };
  Serve(stamped(1));
  const Ints ids = Range(0, 64);
  std::atomic<bool> stop = false;
  const auto look_up = [&] {
    const std::vector<int32_t> lengths(64, 1);
    std::vector<float> out(64);
    do {
      Must(engine->PrefetchPooled({ids, {}, lengths}));  // This one is dropped.
      int64_t seen = 0;
      EXPECT_OK(Must(engine->PrefetchPooled({ids, {}, lengths}))->Finish(out, {{}, true, &seen}));
      ASSERT_EQ(out, std::vector<float>(64, static_cast<float>(seen)));
    } while (!stop);
  };
  std::vector<std::thread> threads(3);
  for (std::thread& thread : threads) thread = std::thread(look_up);
  for (int next = 2; next < 60; ++next) {
    const std::vector<float> values(64, static_cast<float>(next));
    EXPECT_OK((next % 3 == 0
                   ? engine->Swap(stamped(values[0]))
                   : engine->Update({RowChange::Floats("a", ids, {values.data(), 64, 1}),
                                     RowChange::Floats("b", ids, {values.data(), 64, 1})}))
                  .status());
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  stop = true;
  for (std::thread& thread : threads) thread.join();
}

TEST_P(RemoteTickets, ReturnBeforeTheRowsHaveArrived) {
  ServeRemote();
  is_held = true;
  const StagedCall call = NewCall();
  const auto ticket = Must(call.Prefetch(*engine));
  auto finished = std::async(std::launch::async, [&] { return Finish(*ticket, call); });
  EXPECT_TRUE(IsStillRunning(finished));
  is_held = false;
  EXPECT_OK(finished.get());
  call.ExpectAsReference();
}

TEST_P(RemoteTickets, ThatAreDroppedHoldUpNoSwapAndReportNothing) {
  ServeRemote();
  is_held = true;
  const StagedCall call = NewCall();
  std::vector<std::unique_ptr<Ticket>> tickets(40);
  for (auto& ticket : tickets) ticket = Must(call.Prefetch(*engine));
  ASSERT_TRUE(Eventually([&] { return fetches == 16; }));
  while (!tickets.empty()) tickets.pop_back();
  Swap(NewModel(60));
  EXPECT_EQ(fetches, 16);
  EXPECT_OK(engine->Wait());
  const StagedCall next = NewCall();
  EXPECT_OK(Finish(*Must(next.Prefetch(*engine)), next));
  next.ExpectAsReference();
}

TEST_P(RemoteTickets, ReturnAFailedFetchAndLeaveTheOutput) {
  ServeRemote();
  const StagedCall call = NewCall();
  const std::vector<float> before = Read(call);
  fails = true;
  failure = Code::kOutOfRange;  // A caller must not take this for a bad id.
  const auto ticket = Must(call.Prefetch(*engine));
  EXPECT_TRUE(IsError(Finish(*ticket, call), Code::kInternal, "no rows today"));
  EXPECT_EQ(BytesOf(Read(call)), BytesOf(before));
}

TEST_P(CpuTickets, StayWithTheParentOfAFork) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after a fork";
#endif
  Serve(NewModel(50));
  const StagedCall call = NewCall();
  auto ticket = Must(call.Prefetch(*engine));
  Must(ticket->Wait());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_TRUE(IsError(Finish(*ticket, call), Code::kFailedPrecondition, "that forked"));
    ticket = Must(call.Prefetch(*engine));
    EXPECT_OK(Finish(*ticket, call));
    call.ExpectAsReference();
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// Freeing GPU memory waits for the graph, and holds up the other threads' calls of CUDA meanwhile.
TEST_P(GraphTickets, WaitOnTheGpuForTheirRowsWhateverOtherThreadsDo) {
  ServeRemote();
  const auto bystander = Must(CreateEngine(ModelOf({SmallTable()}), "cuda"));
  const StagedCall output = NewCall(1);
  const auto ticket = Must(output.Prefetch(*engine));
  const Graph graph(stream.get(), [&] { return Finish(*ticket, output); });
  for (int round = 0; round < 3; ++round) {
    const Plan& plan = plans.back();
    const Call call(plan, RandomBatch(plan, {20, 20, 20}, random), {});
    const StagedCall request(call, MemoryOf(Device::kCpu));
    Buffer memory = Must(bystander->Allocate(64 << 20));
    is_held = true;
    EXPECT_OK(ticket->Restart(request.request()));
    graph.Replay(stream.get());
    auto freed = std::async(std::launch::async, [&] { memory = {}; });
    auto replayed = std::async(std::launch::async, [&] { Synchronize(stream.get()); });
    EXPECT_TRUE(round != 0 || IsStillRunning(replayed));
    is_held = false;
    replayed.get();
    freed.get();
    EXPECT_EQ(Read(output), call.ByReference().floats());
  }
  EXPECT_OK(engine->Wait());
}

TEST_P(GraphTickets, GiveNanAndAnErrorIfTheFetchFails) {
  ServeRemote();
  const StagedCall first = NewCall();
  auto ticket = Must(first.Prefetch(*engine));
  const Graph graph(stream.get(), [&] { return Finish(*ticket, first); });
  const auto replay = [&](const StagedCall& call) {
    first.ClearOutput();
    const absl::Status status = ticket->Restart(call.request());
    graph.Replay(stream.get());
    return status;
  };
  const StagedCall second = NewCall();
  is_held = fails = true;
  EXPECT_OK(replay(second));
  is_held = false;
  EXPECT_TRUE(IsError(engine->Wait(), Code::kUnavailable, "no rows today"));
  EXPECT_TRUE(IsAllNan(first));
  EXPECT_OK(engine->Wait());

  // An error that nobody has waited for is logged and kept, and the cache has taken no wrong rows.
  EXPECT_OK(replay(second));
  Synchronize(stream.get());
  fails = false;
  EXPECT_OK(replay(second));
  EXPECT_OK(ticket->Wait().status());
  EXPECT_EQ(Read(first), second.call().ByReference().floats());
  EXPECT_TRUE(HasLogged("was not waited for: no rows today"));
  EXPECT_TRUE(IsError(engine->Wait(), Code::kUnavailable, "no rows today"));

  EXPECT_TRUE(IsInvalid(replay(NewCall(5)), "is in a graph that takes [4, "));
  EXPECT_TRUE(IsInvalid(engine->Wait(), "is in a graph that takes [4, "));
  EXPECT_TRUE(IsAllNan(first));

  EXPECT_OK(replay(first));
  ticket.reset();
  first.ExpectAsReference();
  graph.Replay(stream.get());
  EXPECT_TRUE(IsError(engine->Wait(), Code::kFailedPrecondition, "ticket had been destroyed"));
  EXPECT_TRUE(IsAllNan(first));
}

TEST_P(GraphTickets, HaveTheirErrorsHiddenByNoBadIdAndNotByTheEndOfTheGraph) {
  ServeRemote();
  const StagedCall call = NewCall(1);
  const StagedCall bad({plans.back(), {1, {-9}, {1, 0, 0}}, {}}, MemoryOf(Device::kCpu));
  const auto ticket = Must(call.Prefetch(*engine));
  {
    const Graph graph(stream.get(), [&] { return Finish(*ticket, call); });
    EXPECT_OK(ticket->Restart(bad.request()));
    graph.Replay(stream.get());
    Synchronize(stream.get());
    fails = true;
    const Plan& plan = plans.back();
    const StagedCall next({plan, RandomBatch(plan, {20, 20, 20}, random), {}},
                          MemoryOf(Device::kCpu));
    EXPECT_OK(ticket->Restart(next.request()));
    graph.Replay(stream.get());
    Synchronize(stream.get());
  }
  EXPECT_TRUE(IsError(engine->Wait(), Code::kUnavailable, "no rows today"));
  EXPECT_TRUE(HasLogged("id -9"));
  EXPECT_OK(engine->Wait());
}

TEST_P(GraphTickets, FollowSwapsAndUpdatesBesideACapturedLookup) {
  options.host_tables = {"a", "k"};
  options.gpu_cache_bytes = kSmallCacheBytes;
  Serve(NewModel(50));
  const StagedCall output = NewCall();
  const auto ticket = Must(output.Prefetch(*engine));
  const auto on_gpu = Must(engine->WithFeatures({{"b"}}));
  const StagedCall other({on_gpu->plan(), {1, {3}, {1}}, {}}, *buffers);
  const Graph graph(stream.get(), [&] {
    absl::Status status = Finish(*ticket, output);
    status.Update(other.Start(*on_gpu, {BadIds::kError, nullptr, stream.get()}));
    return status;
  });
  for (int round = 0; round < 12; ++round) {
    const StagedCall call = NewCall();
    EXPECT_OK(ticket->Restart(call.request()));
    {
      const Replay scope = Must(engine->BeginReplay(stream.get()));
      graph.Replay(stream.get());
    }
    round % 3 == 0 ? Swap(NewModel(50)) : Update(NewChanges().Put("a", {1, 2}).Put("b", {3}));
    EXPECT_EQ(Must(ticket->Wait()), version - 1);
    EXPECT_EQ(Read(output), call.call().ByReference().floats());
  }
}

}  // namespace
}  // namespace tbe::test
