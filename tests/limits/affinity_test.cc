// How many threads the library starts, and on which cores they may run.
#include "tbe/internal/util/affinity.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "tbe/executor.h"
#include "tbe/internal/util/periodic_thread.h"
#include "tbe/internal/util/process_limits.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// The count of cores on which the calling thread may run.
int OwnCores() {
  cpu_set_t cores;
  EXPECT_EQ(sched_getaffinity(0, sizeof(cores), &cores), 0);
  return CPU_COUNT(&cores);
}

void PinToOneCore() {
  cpu_set_t one = {};
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
}

// Expects the default pool to have a thread for each of `cores` that the quota allows, and each
// kind of thread that the library starts to run on so many cores.
void ExpectThreadsOn(int cores) {
  const int own = OwnCores();
  EXPECT_EQ(Must(NewThreadPool())->concurrency(), std::min<int64_t>(cores, CpuQuotaCores()));

  std::atomic<int> seen = 0;
  const auto look = [&] { seen = OwnCores(); };
  const auto await_look = [&] {
    while (seen == 0) std::this_thread::yield();
  };
  Must(NewThreadPool(2))->Run(2, [&](int worker) { worker == 0 ? await_look() : look(); });
  EXPECT_EQ(seen.exchange(0), cores);
  StartThread(look).join();
  EXPECT_EQ(seen.exchange(0), cores);
  {
    PeriodicThread chore(std::chrono::milliseconds(1), look);
    chore.Start();
    await_look();
  }
  EXPECT_EQ(seen, cores);
  EXPECT_EQ(OwnCores(), own);
}

TEST(Threads, FollowTheAffinityAndTheQuota) {
  ExpectThreadsOn(OwnCores());
  std::thread([] {
    PinToOneCore();
    ExpectThreadsOn(1);
  }).join();
}

// The parameter is a real OpenMP runtime. A child process loads it, as it cannot be unloaded.
class UnderOmpProcBind : public testing::TestWithParam<const char*> {
 protected:
  // Expects the library's threads on the cores that the child had before OpenMP bound it.
  static void Check(bool pinned_before) {
    constexpr int kNotBound = 77;
    const pid_t child = fork();
    if (child == 0) {
      alarm(50);
      if (pinned_before) PinToOneCore();
      const int cores = OwnCores();
      setenv("OMP_PROC_BIND", "true", 1);
      setenv("OMP_PLACES", "threads", 1);
      void* runtime = dlopen(GetParam(), RTLD_NOW | RTLD_LOCAL);
      if (runtime == nullptr) _exit(kNotBound);
      // GCC's runtime has bound this thread by now, and LLVM's does so at this call.
      reinterpret_cast<int (*)()>(dlsym(runtime, "omp_get_place_num"))();
      if (OwnCores() != 1) _exit(kNotBound);
      ExpectThreadsOn(cores);
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == kNotBound) {
      GTEST_SKIP() << GetParam() << " is not installed, or cannot bind threads here";
    }
    EXPECT_EQ(status, 0);
  }
};

INSTANTIATE_TEST_SUITE_P(, UnderOmpProcBind, testing::Values("libgomp.so.1", "libomp.so.5"));

TEST_P(UnderOmpProcBind, ThreadsGetAllTheCoresOfTheProcess) { Check(/*pinned_before=*/false); }

TEST_P(UnderOmpProcBind, ThreadsStayWithinWhatTasksetAllowed) { Check(/*pinned_before=*/true); }

}  // namespace
}  // namespace tbe::test
