// Copies of a live engine, pauses of its updates, and replays of several contexts.
#include <atomic>
#include <thread>

#include "tbe/cancel.h"
#include "tests/refresh/fixture.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

class Copies : public RefreshTest {
 protected:
  void SetUp() override {
    RefreshTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    options.capacities = {{"k", 40}};
    Serve(NewModel(20));
  }

  auto UpdateMeanwhile(const Changes& changes) {
    return std::async(std::launch::async, [&] { return engine->Update(changes.batch); });
  }
};

TBE_AT_EVERY_SITE(Copies);

TEST_P(Copies, AreIndependentOnEitherDevice) {
  Update(NewChanges().Floats("a", {3}).Put("k", {777}));
  for (const char* name : {"cpu", device() == Device::kGpu ? "cuda" : "cpu"}) {
    const auto copy = Must(CopyEngine(*engine, name));
    EXPECT_EQ(copy->version(), 1);
    Must(copy->Save("copy"));
    EXPECT_TRUE(shadow.Matches(Must(Model::Load("copy"))));
    Must(copy->Update(NewChanges().Floats("a", {3}).Erase("k", {777}).batch));
    ExpectServed();
  }
}

TEST_P(Copies, OfAStreamedModelFailAfterAnUpdateButNotAfterASwap) {
  const Model before_update = Must(engine->StreamModel());
  Update(NewChanges().Floats("b", {3}));
  EXPECT_TRUE(IsError(CreateEngine(before_update, "cpu").status(), absl::StatusCode::kAborted,
                      "an update changed"));

  const Model before_swap = Must(engine->StreamModel());
  const Shadow then = shadow;
  Swap(NewModel(7));
  Update(NewChanges().Floats("b", {3}));
  EXPECT_TRUE(then.Matches(Must(CreateEngine(before_swap, "cpu"))->model()));
}

TEST_P(Copies, APauseHoldsUpUpdatesAndNothingElse) {
  UpdatePause pause = Must(engine->PauseUpdates());
  Changes changes = NewChanges();
  changes.Floats("a", {3});
  auto update = UpdateMeanwhile(changes);
  EXPECT_TRUE(IsStillRunning(update));
  ExpectServed();
  EXPECT_EQ(Must(engine->Save("m")), 1);
  Swap(Must(engine->StreamModel()), shadow.model());
  {
    const CancelCheck cancel = [] { return true; };
    const ScopedCancellation scope(&cancel);
    EXPECT_TRUE(absl::IsCancelled(engine->Update(changes.batch).status()));
  }
  EXPECT_TRUE(IsStillRunning(update));
  std::thread([&] { pause.reset(); }).join();
  EXPECT_EQ(Must(update.get()), ++version);
  shadow.Update(changes.batch);
  ExpectServed();
}

TEST_P(Copies, ASwapDoesNotReturnWhileASaveReadsTheOldRows) {
  std::promise<void> saving;
  std::promise<void> go_on;
  auto save = std::async(std::launch::async, [&] {
    std::once_flag once;
    const CancelCheck stall = [&] {
      std::call_once(once, [&] {
        saving.set_value();
        go_on.get_future().wait();
      });
      return false;
    };
    const ScopedCancellation scope(&stall);
    return engine->Save("m");
  });
  saving.get_future().wait();
  const Model next = NewModel(5);
  auto swap = std::async(std::launch::async, [&] { return engine->Swap(next); });
  EXPECT_TRUE(Eventually([&] { return engine->version() == 2; }));
  EXPECT_TRUE(IsStillRunning(swap));
  go_on.set_value();
  EXPECT_EQ(Must(save.get()), 1);
  EXPECT_EQ(Must(swap.get()), 2);
  EXPECT_TRUE(shadow.Matches(Must(Model::Load("m"))));
}

TEST_P(Copies, AWaitingUpdateGoesBeforeTheNextPause) {
  Changes changes = NewChanges();
  changes.Floats("a", {3});
  UpdatePause pause = Must(engine->PauseUpdates());
  auto update = UpdateMeanwhile(changes);
  EXPECT_TRUE(Eventually([&] {
    pause.reset();
    pause = Must(engine->PauseUpdates());
    return engine->version() == 2;
  }));
  pause.reset();
  EXPECT_EQ(Must(update.get()), 2);
}

TEST_P(Copies, SwapsTakeEffectInTheOrderOfTheirCallsAndAWaitingOneCanBeCancelled) {
  const Model cancelled = NewModel(4);
  const Model newer = NewModel(6);
  std::promise<void> opening;
  std::promise<void> go_on;
  auto first = std::async(std::launch::async, [&] {
    return engine->SwapFrom([&] {
      opening.set_value();
      go_on.get_future().wait();
      return NewModel(5);
    });
  });
  opening.get_future().wait();
  auto second = std::async(std::launch::async, [&] { return engine->Swap(newer); });
  EXPECT_TRUE(IsStillRunning(second));
  {
    const CancelCheck cancel = [] { return true; };
    const ScopedCancellation scope(&cancel);
    EXPECT_TRUE(absl::IsCancelled(engine->Swap(cancelled).status()));
  }
  go_on.set_value();
  EXPECT_EQ(Must(first.get()), 2);
  EXPECT_EQ(Must(second.get()), 3);
  EXPECT_EQ(StatsOf("a").rows, 6);
}

TEST_P(Copies, AReplayBeginsAllItsContextsOnOneVersion) {
  std::vector<std::unique_ptr<Context>> owned;
  std::vector<Context*> contexts(50);
  for (Context*& each : contexts) each = owned.emplace_back(Must(engine->NewContext({1, 1}))).get();
  const Model next = ModelOf({NewTable("a", 1)});
  std::atomic<bool> done = false;
  std::thread swaps([&] {
    for (int i = 0; i < 200; ++i) EXPECT_OK(engine->Swap(next).status());
    done = true;
  });
  while (!done) {
    const Replay replay = Must(Replay::Begin(contexts, stream.get()));
    for (const Context* each : contexts) EXPECT_EQ(each->version(), replay.version());
  }
  swaps.join();
}

TEST_P(Copies, AReplayThatFailsLeavesNoContextBegun) {
  const auto second = Must(engine->NewContext({1, 1}));
  const auto stranger = Must(buffers->NewContext({1, 1}));
  const auto begin = [&](const std::vector<Context*>& list) {
    return Replay::Begin(list, stream.get()).status();
  };
  EXPECT_TRUE(IsInvalid(begin({}), "at least one"));
  EXPECT_TRUE(IsInvalid(begin({nullptr}), "null"));
  EXPECT_TRUE(IsInvalid(begin({context.get(), stranger.get()}), "other tables"));
  EXPECT_TRUE(absl::IsFailedPrecondition(begin({context.get(), second.get(), second.get()})));
  EXPECT_OK(begin({context.get(), second.get()}));
  Update(NewChanges().Floats("a", {3}));
  ExpectServed();
}

}  // namespace
}  // namespace tbe::test
