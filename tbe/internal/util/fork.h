// These tools let a forked child go on using its parent's engines, whatever the parent's other
// threads were doing at the time.
//
// A child has a copy of all memory, but only the thread that forked. So state that another thread
// had half changed stays half changed, and a lock that it held stays locked. The library prevents
// that in two ways:
//
// - Short work holds a ForkGuard, and a fork waits for it. Every Mutex (mutex.h) holds one.
// - Long work, such as a swap, leaves the engine whole at every moment. Its locks and threads are
//   kept in a PerProcess, so the child gets new ones and forgets that work.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace tbe {

// A fork waits until no ForkGuard is left. A thread may nest them. While it holds one, it must not
// wait for anything that the forking thread may hold, such as the lock of Python's interpreter.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// This number is one higher in a forked child than in its parent, and is far cheaper to read than
// the process id.
extern std::atomic<uint32_t> fork_depth;

// A PerProcess<T> holds one T for each process. A forked child must not touch its parent's threads
// and sockets, nor the locks that other threads held at the fork. So the child makes a T of its own
// when it first needs one, and never destroys the one that it inherited.
//
// Any number of threads may use it at once.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  ~PerProcess() {
    if (Find() != nullptr) delete owned_.load();
  }

  // Returns this process's T, or null if it has none yet.
  T* Find() const {
    const Owned* owned = owned_;
    return owned != nullptr && owned->depth == fork_depth ? owned->value.get() : nullptr;
  }

  // Returns this process's T. If it has none yet, `make(const T* inherited)` returns one in a
  // std::unique_ptr. Several threads may call `make` at once, and all but one result are dropped.
  template <typename Make>
  T& Get(const Make& make) {
    Owned* seen = owned_;
    if (seen != nullptr && seen->depth == fork_depth) return *seen->value;
    auto own = std::make_unique<Owned>();
    own->depth = fork_depth;
    own->value = make(seen != nullptr ? seen->value.get() : nullptr);
    return owned_.compare_exchange_strong(seen, own.get()) ? *own.release()->value : *seen->value;
  }

  T& Get() {
    return Get([](const T* /*inherited*/) { return std::make_unique<T>(); });
  }

 private:
  struct Owned {
    uint32_t depth;
    std::unique_ptr<T> value;
  };

  std::atomic<Owned*> owned_ = nullptr;
};

}  // namespace tbe
