#include "tbe/executor.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "tbe/internal/util/affinity.h"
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
    __builtin_ia32_pause();  // leaves the core to its other thread
#endif
  }
}

// All the threads come for the mutex at once, at the start of a job and at its end. Were they to
// sleep on it, each would have to wait until the one before it had been woken.
void LockSoon(std::unique_lock<std::mutex>& lock) {
  if (!lock.try_lock()) SpinBriefly([&] { return lock.try_lock(); });
  if (!lock.owns_lock()) lock.lock();
}

class ThreadPool final : public Executor {
 public:
  ~ThreadPool() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    job_posted_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void AddThreads(int count) {
    if (count == 0) return;
    const ScopedProcessAffinity affinity;
    for (int i = 0; i < count; ++i) threads_.emplace_back(&ThreadPool::Serve, this);
  }

  // A forked child has none of the threads, but their locks and waits as they left them. To wake,
  // join or destroy any of that may block for ever.
  bool inherited() const { return getpid() != process_; }

  int concurrency() const override { return static_cast<int>(threads_.size()) + 1; }

  void Run(int workers, absl::FunctionRef<void(int)> work) override {
    Job job = {work, std::min(workers, concurrency())};
    if (job.workers <= 1 || inherited()) return work(0);
    std::unique_lock lock(mutex_, std::defer_lock);
    LockSoon(lock);
    job.next = open_jobs_;
    open_jobs_ = &job;
    lock.unlock();
    if (job.workers == concurrency()) {
      job_posted_.notify_all();  // in one system call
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
  // Lives on the stack of Run.
  struct Job {
    absl::FunctionRef<void(int)> work;
    int workers;
    int started = 1;
    std::atomic<int> running = 0;  // of the pool's threads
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

  const pid_t process_ = getpid();
  std::mutex mutex_;  // guards every write below, and to a posted Job
  std::condition_variable job_posted_;
  std::condition_variable job_finished_;
  std::atomic<Job*> open_jobs_ = nullptr;  // those that can use more workers
  bool stopping_ = false;
  std::vector<std::thread> threads_;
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
  std::shared_ptr<ThreadPool> pool(new ThreadPool, [](const ThreadPool* unused) {
    if (!unused->inherited()) delete unused;
  });
  try {
    pool->AddThreads(threads - 1);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start ", threads, " threads: ", error.what()));
  }
  return pool;
}

}  // namespace tbe
