// Swaps, updates and the end of an engine while a lookup is in flight.
#include <atomic>
#include <optional>

#include "tbe/executor.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

// Holds up the first job that it is given.
class HoldingExecutor : public Executor {
 public:
  int concurrency() const override { return 2; }

  void Run(int /*workers*/, absl::FunctionRef<void(int)> work) override {
    if (!entered.exchange(true)) {
      EXPECT_TRUE(Eventually([&] { return over.load(); }));
    }
    work(0);
  }

  std::atomic<bool> entered = true;
  std::atomic<bool> over = false;
};

class InFlight : public RefreshTest {
 protected:
  void SetUp() override {
    RefreshTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    options.executor = executor_;
    Serve(NewModel(100));
    ExpectServed();  // CUDA may wait when it first loads a kernel
    slow_context_ = Must(engine->NewContext(kStrict));
    slow_stream_ = OwnStream(device());
  }

  void TearDown() override {
    slow_context_.reset();
    RefreshTest::TearDown();
  }

  // It is large, so that the CPU engine turns to its executor.
  void StartSlowLookup() {
    plan_ = ShadowPlan();
    const Call call(*plan_, RandomBatch(*plan_, Ints(3000, 30), random), {});
    expected_ = call.ByReference();
    staged_.emplace(call, *buffers);
    slow_version_ = version;
    if (device() == Device::kGpu) {
      Must(staged_->Start(*slow_context_, slow_stream_.get()));
      Must(slow_context_->Wait());
      staged_->ClearOutput();
      hold_.emplace(slow_stream_.get());
      Must(staged_->Start(*slow_context_, slow_stream_.get()));
      return;
    }
    executor_->entered = false;
    running_ = std::async(std::launch::async, [this] { return staged_->Start(*slow_context_); });
    ASSERT_TRUE(Eventually([&] { return executor_->entered.load(); }));
  }

  void FinishSlowLookup() {
    hold_.reset();
    executor_->over = true;
    if (running_.valid()) {
      EXPECT_OK(running_.get());
    }
    EXPECT_OK(slow_context_->Wait());
    EXPECT_EQ(slow_context_->version(), slow_version_);
    staged_->Expect(expected_);
  }

  // Returns once the new version is served.
  std::future<absl::StatusOr<int64_t>> StartSwap() {
    const Model next = NewModel(200);
    shadow.Swap(next);
    auto swap = std::async(std::launch::async, [this, next] { return engine->Swap(next); });
    ++version;
    EXPECT_TRUE(Eventually([&] { return engine->version() == version; }));
    return swap;
  }

  std::shared_ptr<HoldingExecutor> executor_ = std::make_shared<HoldingExecutor>();
  std::unique_ptr<Context> slow_context_;
  OwnStream slow_stream_{Device::kCpu};
  std::optional<Plan> plan_;
  std::optional<StagedCall> staged_;
  Outcome expected_;
  int64_t slow_version_ = 0;
  std::optional<StreamHold> hold_;
  std::future<absl::Status> running_;
};

TBE_ON_BOTH_DEVICES(InFlight);

TEST_P(InFlight, ASwapWaitsForItWhileOtherLookupsGoOn) {
  const uint8_t* old = AddressOf("a");
  StartSlowLookup();
  auto swap = StartSwap();
  ExpectServed();
  EXPECT_TRUE(IsStillRunning(swap));
  EXPECT_TRUE(IsAllocated(old));
  EXPECT_EQ(Stats().old_versions, 1);
  FinishSlowLookup();
  EXPECT_EQ(Must(swap.get()), version);
  EXPECT_FALSE(IsAllocated(old));
  EXPECT_EQ(Stats().old_versions, 0);
  ExpectServed(*slow_context_);
}

TEST_P(InFlight, AnUpdateWaitsForIt) {
  StartSlowLookup();
  Changes changes = NewChanges();
  changes.Put("a", Range(0, 100)).Erase("k", Range(1000, 50)).Put("k", Range(0, 50));
  auto update = std::async(std::launch::async, [&] { return engine->Update(changes.batch); });
  EXPECT_TRUE(IsStillRunning(update));
  FinishSlowLookup();
  EXPECT_EQ(Must(update.get()), ++version);
  shadow.Update(changes.batch);
  ExpectServed();
  ExpectServed(*slow_context_);
}

TEST_P(InFlight, AnUpdateOfOtherTablesGoesAheadOfIt) {
  options.features = {{"a"}, {"b"}};
  const auto without_k = Must(engine->WithFeatures(options.features));
  slow_context_ = Must(without_k->NewContext(kStrict));
  Update(NewChanges().Put("k", Range(1000, 9)));  // pins memory, which may wait for the GPU
  StartSlowLookup();
  options.features = {};
  Update(NewChanges().Erase("k", {1000}).Put("k", {5}));
  ExpectServed();
  FinishSlowLookup();
}

TEST_P(InFlight, ItOutlivesItsEngine) {
  const uint8_t* rows = AddressOf("a");
  context.reset();  // first, as freeing pinned memory waits for the whole GPU
  StartSlowLookup();
  engine.reset();
  EXPECT_TRUE(IsAllocated(rows));
  FinishSlowLookup();
  ExpectServed(*slow_context_);
  slow_context_.reset();
  EXPECT_FALSE(IsAllocated(rows));
}

// A CPU context cannot be released during its lookup, which is a call of it.
using InFlightOnAGpu = InFlight;
TBE_ON_THE_GPU(InFlightOnAGpu);

TEST_P(InFlightOnAGpu, ItOutlivesItsEngineAndItsContext) {
  const uint8_t* rows = AddressOf("a");
  context.reset();
  StartSlowLookup();
  engine.reset();
  auto release = std::async(std::launch::async, [&] { slow_context_.reset(); });
  EXPECT_TRUE(IsStillRunning(release));
  EXPECT_TRUE(IsAllocated(rows));
  hold_.reset();
  release.get();
  staged_->Expect(expected_);
}

TEST_P(InFlightOnAGpu, ItsContextMayQueueALookupOfTheNextVersionBehindIt) {
  StartSlowLookup();
  auto swap = StartSwap();
  const Plan plan = ShadowPlan();
  const StagedCall next({plan, EveryId(plan), {}}, *buffers);
  EXPECT_OK(next.Start(*slow_context_, stream.get()));
  slow_version_ = version;
  FinishSlowLookup();
  next.ExpectAsReference();
  EXPECT_OK(swap.get().status());
}

TEST_P(InFlightOnAGpu, ItsContextMayBeReleasedWhileASwapWaits) {
  const uint8_t* old = AddressOf("a");
  StartSlowLookup();
  auto swap = StartSwap();
  auto release = std::async(std::launch::async, [&] { slow_context_.reset(); });
  EXPECT_TRUE(IsStillRunning(release));
  EXPECT_TRUE(IsAllocated(old));
  hold_.reset();
  release.get();
  EXPECT_OK(swap.get().status());
  EXPECT_FALSE(IsAllocated(old));
  staged_->Expect(expected_);
}

}  // namespace
}  // namespace tbe::test
