// The library's two kinds of mutex. A forked child finds both unlocked (see fork.h). A field says
// which one guards it with ABSL_GUARDED_BY, and Clang checks that.
#pragma once

#include <mutex>

#include "absl/base/thread_annotations.h"
#include "tbe/internal/util/fork.h"

namespace tbe {

// A Mutex is for short work, and a fork waits until it is released. Its holder takes no LongMutex.
struct ABSL_LOCKABLE Mutex {
  std::mutex native;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.native) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  const ForkGuard no_fork_;
  const std::lock_guard<std::mutex> lock_;
};

// A LongMutex is for work that may wait, and a fork does not wait for it. So its holder changes
// what a child needs only under a ForkGuard.
struct ABSL_LOCKABLE LongMutex {
  LongMutex() { native.Get(); }  // This allocates now, so that a destructor can lock it.

  PerProcess<std::mutex> native;
};

class ABSL_SCOPED_LOCKABLE LongMutexLock {
 public:
  explicit LongMutexLock(LongMutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_(mutex.native.Get()) {}
  ~LongMutexLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  const std::lock_guard<std::mutex> lock_;
};

}  // namespace tbe
