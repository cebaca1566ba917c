#include "cuda/monitor.h"

#include <cstdlib>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "tbe/chore.h"
#include "tbe/work.h"

namespace tbe::cuda {
namespace {

class Tasks {
 public:
  // It is never destroyed, so that a context in a global variable can still add a task. But its
  // thread stops at exit, before CUDA unmaps the memory that the tasks read.
  static Tasks& Instance() {
    static Tasks* const tasks = [] {
      auto made = std::make_unique<Tasks>();
      made->thread_.emplace(kMonitorPeriod, [self = made.get()] { self->RunAll(); }).Start();
      std::atexit([] { Instance().thread_.reset(); });
      return made.release();
    }();
    return *tasks;
  }

  void Add(std::function<bool()> task) {
    const std::lock_guard lock(mutex_);
    added_.push_back(std::move(task));
  }

 private:
  using List = std::list<std::function<bool()>>;

  void RunAll() {
    List ended;  // destroyed last, as freeing GPU memory may take too long to hold up a fork
    const auto no_fork = HoldOffForks();
    {
      const std::lock_guard lock(mutex_);
      running_.splice(running_.end(), added_);
    }
    for (auto next = running_.begin(); next != running_.end();) {
      const auto task = next++;
      const auto goes_on = CatchExceptions([&]() -> absl::StatusOr<bool> { return (*task)(); });
      if (!goes_on.value_or(true)) ended.splice(ended.end(), running_, task);
    }
  }

  std::mutex mutex_;
  List added_;    // guarded by the mutex
  List running_;  // only the thread uses it
  std::optional<Chore> thread_;
};

}  // namespace

void Monitor(std::function<bool()> task) { Tasks::Instance().Add(std::move(task)); }

}  // namespace tbe::cuda
