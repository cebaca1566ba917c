#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace tbe::valkey {

// One T for each process. A forked child must touch neither its parent's sockets nor the locks that
// other threads held at the fork, so it makes a T of its own and never destroys the inherited one.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  ~PerProcess() {
    const Owned* owned = owned_;
    if (owned != nullptr && owned->process == getpid()) delete owned;
  }

  // `make(const T* inherited)` returns a std::unique_ptr<T>. It may run in several threads at once.
  template <typename Make>
  T& Get(const Make& make) {
    Owned* seen = owned_;
    const pid_t process = getpid();
    if (seen != nullptr && seen->process == process) return *seen->value;
    auto own = std::make_unique<Owned>();
    own->process = process;
    own->value = make(seen != nullptr ? seen->value.get() : nullptr);
    return owned_.compare_exchange_strong(seen, own.get()) ? *own.release()->value : *seen->value;
  }

 private:
  struct Owned {
    pid_t process;
    std::unique_ptr<T> value;
  };

  std::atomic<Owned*> owned_ = nullptr;
};

}  // namespace tbe::valkey
