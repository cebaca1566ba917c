#include "tbe/internal/util/periodic_thread.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <new>
#include <shared_mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "tbe/internal/util/affinity.h"

namespace tbe {
namespace {

// Background tasks take this lock in shared mode. A fork takes it exclusively, so that none is
// running when the process is copied.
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

std::shared_lock<std::shared_mutex> HoldOffForks() { return std::shared_lock(ForkLock()); }

class PeriodicThread::Thread {
 public:
  explicit Thread(const PeriodicThread& chore)
      : thread_(StartThread([this, &chore] {
          while (Sleep(chore.period_)) chore.work_();
        })) {}

  void Wake() { Signal(woken_); }

  void Stop() {
    Signal(stopping_);
    thread_.join();
  }

  // Then its locks are as the parent's thread left them, and it can only be abandoned.
  bool inherited() const { return getpid() != process_; }

 private:
  void Signal(bool& flag) {
    const std::lock_guard lock(mutex_);
    flag = true;
    signalled_.notify_one();
  }

  // Returns false when it is time to stop.
  bool Sleep(std::chrono::milliseconds period) {
    std::unique_lock lock(mutex_);
    signalled_.wait_for(lock, period, [&] { return woken_ || stopping_; });
    woken_ = false;
    return !stopping_;
  }

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable signalled_;
  bool woken_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

PeriodicThread::PeriodicThread(std::chrono::milliseconds period, std::function<void()> work)
    : period_(period), work_(std::move(work)) {}

PeriodicThread::~PeriodicThread() {
  if (thread_ == nullptr) return;
  if (thread_->inherited()) {
    std::ignore = thread_.release();
  } else {
    thread_->Stop();
  }
}

void PeriodicThread::Start() {
  ForkLock();  // made here, so that no fork finds the thread making it
  const std::lock_guard lock(mutex_);
  if (thread_ != nullptr && !thread_->inherited()) return;
  std::ignore = thread_.release();
  thread_ = std::make_unique<Thread>(*this);
}

void PeriodicThread::Wake() {
  const std::lock_guard lock(mutex_);
  if (thread_ != nullptr && !thread_->inherited()) thread_->Wake();
}

}  // namespace tbe
