// A TaskPool runs tasks on background threads, for callers that do not wait for them or that may
// give up waiting. An Executor (tbe/executor.h) cannot serve those, because it always waits.
#pragma once

#include <functional>
#include <memory>

namespace tbe {

// Any number of threads may submit tasks at once. A forked child must make a pool of its own.
class TaskPool {
 public:
  // The pool starts a thread whenever a task finds none idle, until it has `max_threads`.
  explicit TaskPool(int max_threads);
  TaskPool(const TaskPool&) = delete;
  TaskPool& operator=(const TaskPool&) = delete;

  // Drops the tasks that have not begun. It waits only a moment for the others, because a task may
  // be stuck in a system call. Such a task must own all that it uses.
  ~TaskPool();

  // Tasks begin in the order in which they are submitted, and must not throw. This throws if memory
  // runs out, or if the pool has no thread and cannot start one. The task then never runs.
  void Submit(std::function<void()> task);

 private:
  struct Shared;

  const std::shared_ptr<Shared> shared_;
};

}  // namespace tbe
