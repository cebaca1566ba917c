// A forked child uses its parent's CPU engine, whatever the parent's other threads were doing.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "tbe/tbe.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

constexpr int kRows = 64;

// Every element of the table is the engine's version, so a lookup shows what it saw.
Model Stamped(int64_t version) {
  const std::vector<float> floats(size_t{kRows} * 8, static_cast<float>(version));
  return Must(
      Model::FromTables({Must(QuantizeTable("a", {floats.data(), kRows, 8}, {RowFormat::kFp32}))}));
}

class Fork : public testing::Test {
 protected:
  Fork() {
    for (int id = 0; id < kRows; ++id) ids.push_back(id);
  }

  static void InChild(const std::function<void()>& checks) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      checks();
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }

  void ExpectWholeVersion() const {
    const std::vector<int32_t> lengths = {kRows};
    std::vector<float> out(size_t{kRows} * 8);
    int64_t version = 0;
    EXPECT_OK(engine->Sequence({ids, {}, lengths}, out, {BadIds::kError, &version}));
    EXPECT_EQ(out, std::vector<float>(out.size(), static_cast<float>(version)));
  }

  void Refresh() const {
    const int64_t next = engine->version() + 1;
    const std::vector<float> rows(size_t{kRows} * 8, static_cast<float>(next));
    EXPECT_OK((next % 2 == 0
                   ? engine->Update({RowChange::Floats("a", ids, {rows.data(), kRows, 8})})
                   : engine->Swap(Stamped(next)))
                  .status());
  }

  void UseEverything() const {
    for (int i = 0; i < 2; ++i) {
      ExpectWholeVersion();
      Refresh();
    }
    EXPECT_OK(engine->Stats().status());
    EXPECT_OK(CopyEngine(*engine, "cpu", {{}, 1}).status());
  }

  std::vector<int32_t> ids;
  std::unique_ptr<Engine> engine = Must(CreateEngine(Stamped(1), "cpu", {{}, 1}));
};

// The sanitizers' allocators do not take their locks around a fork, so a child may find one held.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_F(Fork, AmidLookupsRefreshesAndCopies) {
  std::atomic<bool> done = false;
  std::vector<std::thread> threads;
  for (const std::function<void()>& call : std::vector<std::function<void()>>{
           [&] { ExpectWholeVersion(); }, [&] { Refresh(); }, [&] { Must(engine->Stats()); },
           [&] { Must(CopyEngine(*engine, "cpu", {{}, 1})); },
           [&] { Must(engine->NewContext({1, 1})); }}) {
    threads.emplace_back([&done, call] {
      while (!done) call();
    });
  }
  for (int i = 0; i < 100 && !HasFailure(); ++i) {
    InChild([&] {
      UseEverything();
      engine.reset();
    });
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
}
#endif

TEST_F(Fork, DoesNotWaitForASwapOrAPauseAndTheChildHasNeither) {
  std::promise<void> reading;
  std::promise<void> go_on;
  Table slow = {"a", {nullptr, 1, 8, 32, RowFormat::kFp32}};
  slow.read = [&](int64_t, int64_t, uint8_t*) {
    const UpdatePause pause = Must(engine->PauseUpdates());
    reading.set_value();
    go_on.get_future().wait();
    return absl::CancelledError("");
  };
  std::thread swap([&] { EXPECT_FALSE(engine->Swap(Must(Model::FromTables({slow}))).ok()); });
  reading.get_future().wait();
  InChild([&] { UseEverything(); });
  go_on.set_value();
  swap.join();
  UseEverything();
}

// An executor that holds its lookup up, so that the fork finds that under way.
struct HeldExecutor : Executor {
  int concurrency() const override { return 2; }
  void Run(int /*workers*/, absl::FunctionRef<void(int)> work) override {
    running.set_value();
    go_on.get_future().wait();
    work(0);
  }

  std::promise<void> running;
  std::promise<void> go_on;
};

TEST_F(Fork, AChildDoesNotWaitForALookupThatOnlyTheParentWillFinish) {
  const auto executor = std::make_shared<HeldExecutor>();
  engine = Must(CreateEngine(Stamped(1), "cpu", {{}, 0, executor}));
  std::thread lookup([&] {
    const std::vector<int32_t> many(1 << 18, 0);
    const std::vector<int32_t> lengths = {1 << 18};
    std::vector<float> out(8);
    EXPECT_OK(engine->Pooled({many, {}, lengths}, out));
  });
  executor->running.get_future().wait();
  InChild([&] { UseEverything(); });
  executor->go_on.set_value();
  lookup.join();
}

}  // namespace
}  // namespace tbe::test
