#include "tbe/periodic.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <new>
#include <shared_mutex>
#include <thread>
#include <tuple>
#include <utility>

namespace tbe {
namespace {

// Chores hold it shared, and a fork alone: the child must not inherit locks that a chore has.
std::shared_mutex& ForkLock() {
  static std::shared_mutex* const lock = [] {
    auto* made = new std::shared_mutex;
    pthread_atfork(
        [] { ForkLock().lock(); }, [] { ForkLock().unlock(); },
        [] { new (&ForkLock()) std::shared_mutex; });  // its owner is the parent's thread
    return made;
  }();
  return *lock;
}

}  // namespace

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
  state_->thread =
      std::thread([&state = *state_, &no_fork = ForkLock(), period, chore = std::move(chore)] {
        while (state.Sleep(period)) {
          const std::shared_lock lock(no_fork);
          chore();
        }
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
