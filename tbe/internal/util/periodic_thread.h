// A PeriodicThread is a background thread that calls one function at intervals.
#pragma once

#include <chrono>
#include <functional>

#include "tbe/internal/util/fork.h"

namespace tbe {

// Any thread may call its methods, and so may the function that it runs.
class PeriodicThread {
 public:
  PeriodicThread(std::chrono::milliseconds period, std::function<void()> work);

  // Waits for a call of the function that is under way.
  ~PeriodicThread();

  // Starts the thread, unless this process has it already. A forked child does not inherit it. This
  // throws if the system refuses another thread.
  void Start();

  // Makes the thread call the function now, if it has been started.
  void Wake();

 private:
  class Thread;

  const std::chrono::milliseconds period_;
  const std::function<void()> work_;
  PerProcess<Thread> thread_;
};

}  // namespace tbe
