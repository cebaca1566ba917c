// Work that a thread of its own does now and then, once it is needed.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>

namespace tbe {

// A fork waits until it is released. Work holds it while it has locks that a child would need.
[[nodiscard]] std::shared_lock<std::shared_mutex> HoldOffForks();

// Any thread may call its methods, its own too.
class PeriodicThread {
 public:
  PeriodicThread(std::chrono::milliseconds period, std::function<void()> work);

  // Waits for work that is under way.
  ~PeriodicThread();

  // Starts the thread, unless this process has it: a forked child does not. Throws if there is no
  // thread to be had.
  void Start();

  // Has the work done without waiting for the period.
  void Wake();

 private:
  class Thread;

  const std::chrono::milliseconds period_;
  const std::function<void()> work_;
  std::mutex mutex_;
  std::unique_ptr<Thread> thread_;
};

}  // namespace tbe
