// This file chooses the cores on which the library's own threads run.
#pragma once

#include <sched.h>

#include <optional>
#include <thread>
#include <utility>

namespace tbe {

// A ScopedProcessAffinity keeps new threads from being confined to one core by OpenMP.
//
// A new thread inherits the affinity of the thread that starts it, which is right if `taskset` has
// set that. But an OpenMP runtime that is told to bind its threads, as by OMP_PROC_BIND=true, binds
// the main thread as soon as it is loaded. It binds it to one place, which is OpenMP's word for a
// set of cores, and is often a single core.
//
// If the calling thread is bound to one of OpenMP's places, it may run on all of them while this
// object lives, and so may the threads that it starts meanwhile. OpenMP chooses its places among
// the cores that the process had before. Any other thread keeps its affinity.
class ScopedProcessAffinity {
 public:
  ScopedProcessAffinity();
  ScopedProcessAffinity(const ScopedProcessAffinity&) = delete;
  ScopedProcessAffinity& operator=(const ScopedProcessAffinity&) = delete;
  ~ScopedProcessAffinity();

 private:
  std::optional<cpu_set_t> to_restore_;
};

// Starts a thread under a ScopedProcessAffinity. It throws as std::thread does.
template <typename Work>
std::thread StartThread(Work work) {
  const ScopedProcessAffinity affinity;
  return std::thread(std::move(work));
}

}  // namespace tbe
