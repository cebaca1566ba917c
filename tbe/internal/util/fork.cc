#include "tbe/internal/util/fork.h"

#include <pthread.h>

#include <shared_mutex>

namespace tbe {
namespace {

// Each ForkGuard takes this lock in shared mode. A fork takes it exclusively, so that no guard
// exists when the process is copied. The child gets a new lock, since a parent's thread owns the
// old.
std::shared_mutex& ForkLock() {
  static std::shared_mutex* lock = [] {
    pthread_atfork([] { lock->lock(); }, [] { lock->unlock(); },
                   [] {
                     lock = new std::shared_mutex;
                     ++fork_depth;
                   });
    return new std::shared_mutex;
  }();
  return *lock;
}

// The lock is made as the library loads, so that no fork can find another thread making it.
[[maybe_unused]] const std::shared_mutex& made_at_load = ForkLock();

thread_local int guards = 0;

}  // namespace

std::atomic<uint32_t> fork_depth = 0;

ForkGuard::ForkGuard() {
  if (guards == 0) ForkLock().lock_shared();
  ++guards;
}

ForkGuard::~ForkGuard() {
  if (--guards == 0) ForkLock().unlock_shared();
}

}  // namespace tbe
