// A PerProcess<T> holds one T for each process. A forked child must not touch its parent's threads
// and sockets, nor the locks that other threads held at the fork. So the child makes a T of its own
// when it first needs one, and never destroys the one that it inherited.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "tbe/internal/util/fork.h"

namespace tbe {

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
