#include "tbe/executor.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// Returns once all the workers are in the job at the same time.
void RunOnAllThreads(Executor& pool) {
  std::atomic<int> arrived = 0;
  pool.Run(pool.concurrency(), [&](int /*worker*/) {
    ++arrived;
    while (arrived < pool.concurrency()) std::this_thread::yield();
  });
}

// Of this process, by the kernel's account. The calling thread is one.
int RunningThreads() {
  int running = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    running += absl::StrContains(status, ") R ") ? 1 : 0;
  }
  return running;
}

TEST(ThreadPool, RefusesImpossibleSizes) {
  EXPECT_TRUE(IsInvalid(NewThreadPool(-1).status(), "-1"));
  EXPECT_TRUE(IsInvalid(NewThreadPool(kMaxThreads + 1).status(), "1025"));
}

TEST(ThreadPool, TheCallerIsTheFirstWorker) {
  for (const int threads : {1, 3}) {
    std::thread::id first;
    Must(NewThreadPool(threads))->Run(8, [&](int worker) {
      EXPECT_LT(worker, threads);
      if (worker == 0) first = std::this_thread::get_id();
    });
    EXPECT_EQ(first, std::this_thread::get_id());
  }
}

TEST(ThreadPool, IdleThreadsSleepAndAllWakeForAJob) {
  const auto pool = Must(NewThreadPool(7));
  for (int round = 0; round < 3; ++round) {
    RunOnAllThreads(*pool);
    for (int tries = 0; RunningThreads() > 1; ++tries) {
      ASSERT_LT(tries, 20'000) << "the threads never sleep";
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

TEST(ThreadPool, ManyCallersEachGetTheirWholeJobDone) {
  constexpr int kWorkers = 4;
  constexpr int kPieces = 64;
  const auto pool = Must(NewThreadPool(kWorkers));
  const auto call_often = [&] {
    for (int job = 0; job < 300; ++job) {
      // Not atomic: Run itself must order the workers' writes before its return.
      std::vector<int> calls(kWorkers);
      std::vector<int> done(kPieces);
      std::atomic<int> next = 0;
      pool->Run(kWorkers, [&](int worker) {
        ++calls[worker];
        if (job % 16 == 0) std::this_thread::yield();
        for (int piece = next++; piece < kPieces; piece = next++) ++done[piece];
      });
      ASSERT_EQ(done, std::vector<int>(kPieces, 1));
      ASSERT_EQ(calls[0], 1);
      for (const int count : calls) ASSERT_LE(count, 1);
    }
  };
  std::thread callers[] = {std::thread(call_often), std::thread(call_often),
                           std::thread(call_often)};
  for (std::thread& caller : callers) caller.join();
}

TEST(ThreadPool, AJobMayStartAnother) {
  const auto pool = Must(NewThreadPool(3));
  std::atomic<int> outer = 0;
  std::atomic<int> inner = 0;
  pool->Run(3, [&](int /*worker*/) {
    ++outer;
    pool->Run(3, [&](int worker) { inner += worker == 0 ? 1 : 0; });
  });
  EXPECT_EQ(inner, outer);
}

TEST(ThreadPool, AForkedChildStartsItsOwnThreadsAndMayFreeIt) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot follow threads that start after a fork";
#endif
  auto pool = Must(NewThreadPool(3));
  RunOnAllThreads(*pool);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    RunOnAllThreads(*pool);
    pool.reset();
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  RunOnAllThreads(*pool);
}

}  // namespace
}  // namespace tbe::test
