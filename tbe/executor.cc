#include "tbe/executor.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "tbe/internal/util/affinity.h"
#include "tbe/internal/util/fork.h"
#include "tbe/internal/util/process_limits.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Waking a thread takes longer than a mid-sized lookup, so look for a moment before sleeping.
template <typename Condition>
void SpinBriefly(Condition done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!done() && std::chrono::steady_clock::now() < deadline) {
#if defined(__x86_64__)
    __builtin_ia32_pause();  // This leaves the core to its other hardware thread.
#endif
  }
}

// All the threads come for the mutex at once, at the start of a job and at its end. Were they to
// sleep on it, each would have to wait until the one before it had been woken.
void LockSoon(std::unique_lock<std::mutex>& lock) {
  if (!lock.try_lock()) SpinBriefly([&] { return lock.try_lock(); });
  if (!lock.owns_lock()) lock.lock();
}

// These are the threads of a pool in one process.
class Threads {
 public:
  ~Threads() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    job_posted_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  // This throws if the system refuses a thread.
  static std::unique_ptr<Threads> Start(int count) {
    auto started = std::make_unique<Threads>();
    if (count == 0) return started;
    const ScopedProcessAffinity affinity;
    for (int i = 0; i < count; ++i) started->threads_.emplace_back(&Threads::Serve, started.get());
    return started;
  }

  void Run(int workers, absl::FunctionRef<void(int)> work) {
    const int all = static_cast<int>(threads_.size()) + 1;
    Job job = {work, std::min(workers, all)};
    if (job.workers <= 1) return work(0);
    std::unique_lock lock(mutex_, std::defer_lock);
    LockSoon(lock);
    job.next = open_jobs_;
    open_jobs_ = &job;
    lock.unlock();
    if (job.workers == all) {
      job_posted_.notify_all();  // This takes one system call.
    } else {
      for (int i = 1; i < job.workers; ++i) job_posted_.notify_one();
    }
    work(0);
    LockSoon(lock);
    Close(job);
    lock.unlock();
    SpinBriefly([&] { return job.running == 0; });
    LockSoon(lock);
    job_finished_.wait(lock, [&] { return job.running == 0; });
  }

 private:
  // A Job lives on the stack of Run.
  struct Job {
    absl::FunctionRef<void(int)> work;
    int workers;
    int started = 1;
    std::atomic<int> running = 0;  // It counts only the pool's threads.
    Job* next = nullptr;
  };

  void Close(const Job& job) {
    if (open_jobs_ == &job) open_jobs_ = job.next;
    for (Job* open = open_jobs_; open != nullptr; open = open->next) {
      if (open->next == &job) open->next = job.next;
    }
  }

  void Serve() {
    while (true) {
      SpinBriefly([&] { return open_jobs_ != nullptr; });
      std::unique_lock lock(mutex_, std::defer_lock);
      LockSoon(lock);
      job_posted_.wait(lock, [&] { return stopping_ || open_jobs_ != nullptr; });
      if (stopping_) return;
      Job& job = *open_jobs_;
      const int worker = job.started++;
      ++job.running;
      if (job.started == job.workers) Close(job);
      lock.unlock();
      job.work(worker);
      LockSoon(lock);
      if (--job.running == 0) job_finished_.notify_all();
    }
  }

  std::mutex mutex_;  // It guards all writes to the fields below, and to a Job that is posted.
  std::condition_variable job_posted_;
  std::condition_variable job_finished_;
  std::atomic<Job*> open_jobs_ = nullptr;  // These can use more workers.
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

struct ThreadPool final : Executor {
  int concurrency() const override { return size; }

  // A forked child inherits no thread, so its first job starts them anew. If the system refuses
  // them, the child's jobs run on the calling thread.
  void Run(int workers, absl::FunctionRef<void(int)> work) override {
    const auto restart = [this](const Threads* /*inherited*/) {
      try {
        return Threads::Start(size - 1);
      } catch (const std::system_error&) {
        return Threads::Start(0);
      }
    };
    workers > 1 ? threads.Get(restart).Run(workers, work) : work(0);
  }

  int size = 1;
  PerProcess<Threads> threads;
};

}  // namespace

int UsableCores() {
  const ScopedProcessAffinity affinity;
  cpu_set_t cores;
  const int count = sched_getaffinity(0, sizeof(cores), &cores) == 0
                        ? CPU_COUNT(&cores)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(
      std::clamp<int64_t>(count, 1, std::min<int64_t>(CpuQuotaCores(), kMaxThreads)));
}

absl::StatusOr<std::shared_ptr<Executor>> NewThreadPool(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    return InvalidArgument("a thread count of ", threads, " is outside 0 to ", kMaxThreads);
  }
  if (threads == 0) threads = UsableCores();
  try {
    auto pool = std::make_shared<ThreadPool>();
    pool->size = threads;
    pool->threads.Get([&](const Threads* /*inherited*/) { return Threads::Start(threads - 1); });
    return pool;
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start ", threads, " threads: ", error.what()));
  }
}

}  // namespace tbe
