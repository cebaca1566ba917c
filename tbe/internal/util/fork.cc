#include "tbe/internal/util/fork.h"

#include <pthread.h>

#include <new>
#include <shared_mutex>

namespace tbe {
namespace {

// Each ForkGuard takes this lock in shared mode. A fork takes it exclusively, so that no guard
// exists when the process is copied. The child makes it anew, since its owner is a parent's thread.
std::shared_mutex& ForkLock() {
  static std::shared_mutex* const lock = [] {
    auto* made = new std::shared_mutex;
    pthread_atfork([] { ForkLock().lock(); }, [] { ForkLock().unlock(); },
                   [] {
                     new (&ForkLock()) std::shared_mutex;
                     ++fork_depth;
                   });
    return made;
  }();
  return *lock;
}

thread_local int guards = 0;

}  // namespace

ForkGuard::ForkGuard() {
  if (guards == 0) ForkLock().lock_shared();
  ++guards;
}

ForkGuard::~ForkGuard() {
  if (--guards == 0) ForkLock().unlock_shared();
}

}  // namespace tbe
