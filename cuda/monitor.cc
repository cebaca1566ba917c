#include "cuda/monitor.h"

#include <atomic>
#include <cstdlib>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "tbe/internal/util/await.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/internal/util/periodic_thread.h"

namespace tbe::cuda {
namespace {

// This is a list of tasks that are called again and again, each until it returns false.
class Tasks {
 public:
  void Add(std::function<bool()> task) {
    const MutexLock lock(added_mutex_);
    added_.push_back(std::move(task));
    ++count_;
  }

  // When it returns, the tasks that have ended are destroyed, also those that another thread ran.
  void Run() {
    const LongMutexLock running(running_mutex_);
    List ended;  // They are destroyed last, because a fork should not wait for cudaFree.
    const ForkGuard no_fork;
    {
      const MutexLock lock(added_mutex_);
      running_.splice(running_.end(), added_);
      count_ = running_.size();
    }
    for (auto next = running_.begin(); next != running_.end();) {
      const auto task = next++;
      const auto goes_on = CatchExceptions([&]() -> absl::StatusOr<bool> { return (*task)(); });
      if (!goes_on.value_or(true)) ended.splice(ended.end(), running_, task);
    }
  }

  // A task that has ended counts until the next Run.
  bool empty() const { return count_ == 0; }

 private:
  using List = std::list<std::function<bool()>>;

  LongMutex running_mutex_;
  List running_ ABSL_GUARDED_BY(running_mutex_);
  Mutex added_mutex_;
  List added_ ABSL_GUARDED_BY(added_mutex_);
  std::atomic<size_t> count_ = 0;
};

struct MonitorState {
  // It is never destroyed, so that a context in a global variable can still add a task. But its
  // thread stops at exit, before CUDA unmaps the memory that the tasks read.
  static MonitorState& Get() {
    static MonitorState* const state = [] {
      auto made = std::make_unique<MonitorState>();
      const auto run = [self = made.get()] {
        self->watched.Run();
        self->kept.Run();
      };
      made->thread.emplace(kMonitorPeriod, run).Start();
      std::atexit([] { Get().thread.reset(); });
      return made.release();
    }();
    return *state;
  }

  Tasks watched;
  Tasks kept;
  std::optional<PeriodicThread> thread;
};

}  // namespace

void Monitor(std::function<bool()> task) { MonitorState::Get().watched.Add(std::move(task)); }

void KeepWhileInGraph(const std::shared_ptr<void>& owner, const std::function<bool()>& in_graph,
                      bool has_callbacks, std::shared_ptr<void>& leaked) {
  if (has_callbacks) Await([&] { return !in_graph(); }, std::chrono::milliseconds(50));
  if (!in_graph()) return;
  try {
    MonitorState::Get().kept.Add([owner, in_graph] { return in_graph(); });
  } catch (const std::exception&) {
    leaked = owner;
  }
}

void FreeEndedGraphs() {
  Tasks& kept = MonitorState::Get().kept;
  if (kept.empty()) return;
  std::this_thread::sleep_for(std::chrono::milliseconds(5));  // CUDA reports their end late.
  kept.Run();
}

}  // namespace tbe::cuda
