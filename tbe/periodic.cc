#include "tbe/periodic.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

namespace tbe {

struct Periodic::State {
  void Signal(bool& flag) {
    const std::lock_guard lock(mutex);
    flag = true;
    signalled.notify_one();
  }

  // Returns false when it is time to stop.
  bool Sleep(std::chrono::milliseconds period) {
    std::unique_lock lock(mutex);
    signalled.wait_for(lock, period, [&] { return woken || stopping; });
    woken = false;
    return !stopping;
  }

  std::mutex mutex;
  std::condition_variable signalled;
  bool woken = false;
  bool stopping = false;
  std::thread thread;
};

Periodic::Periodic(std::chrono::milliseconds period, std::function<void()> chore)
    : process_(getpid()), state_(std::make_unique<State>()) {
  state_->thread = std::thread([&state = *state_, period, chore = std::move(chore)] {
    while (state.Sleep(period)) chore();
  });
}

Periodic::~Periodic() {
  if (inherited()) {
    std::ignore = state_.release();  // its locks are as the parent's thread left them
    return;
  }
  state_->Signal(state_->stopping);
  state_->thread.join();
}

void Periodic::Wake() {
  if (!inherited()) state_->Signal(state_->woken);
}

bool Periodic::inherited() const { return getpid() != process_; }

}  // namespace tbe
