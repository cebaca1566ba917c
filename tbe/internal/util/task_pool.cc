#include "tbe/internal/util/task_pool.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "tbe/internal/util/affinity.h"
#include "tbe/internal/util/await.h"

namespace tbe {

// The threads share this with the pool, because a stuck one outlives it.
struct TaskPool::Shared {
  void Work() {
    std::unique_lock lock(mutex);
    while (true) {
      has_work.wait(lock, [&] { return is_stopping || !tasks.empty(); });
      if (is_stopping) return;
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      --busy;
    }
  }

  size_t max_threads = 0;
  std::mutex mutex;
  std::condition_variable has_work;

  // These change only under `mutex`.
  std::deque<std::function<void()>> tasks;
  std::vector<std::thread> threads;
  std::atomic<size_t> busy = 0;
  bool is_stopping = false;
};

TaskPool::TaskPool(int max_threads) : shared_(std::make_shared<Shared>()) {
  shared_->max_threads = max_threads;
  shared_->threads.reserve(max_threads);
}

TaskPool::~TaskPool() {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->is_stopping = true;
  }
  shared_->has_work.notify_all();
  const bool all_end = Await([&] { return shared_->busy == 0; }, std::chrono::milliseconds(200));
  for (std::thread& thread : shared_->threads) all_end ? thread.join() : thread.detach();
}

void TaskPool::Submit(std::function<void()> task) {
  Shared& pool = *shared_;
  {
    const std::lock_guard lock(pool.mutex);
    const size_t threads = pool.threads.size();
    if (pool.tasks.size() + pool.busy >= threads && threads < pool.max_threads) {
      try {
        pool.threads.push_back(StartThread([shared = shared_] { shared->Work(); }));
      } catch (const std::system_error&) {
        if (threads == 0) throw;
      }
    }
    pool.tasks.push_back(std::move(task));
  }
  pool.has_work.notify_one();
}

}  // namespace tbe
