// A thread that does one chore now and then.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>

namespace tbe {

class Periodic {
 public:
  // Throws if there is no thread to be had.
  Periodic(std::chrono::milliseconds period, std::function<void()> chore);

  // Waits for a chore that is under way.
  ~Periodic();

  // Has the chore done again without waiting for the period.
  void Wake();

  // In a forked child the thread is gone. A fork waits for a chore that is under way.
  bool inherited() const;

 private:
  struct State;

  pid_t process_;
  std::unique_ptr<State> state_;
};

}  // namespace tbe
