// Threads: the interface through which a server supplies its own, and the default pool.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace tbe {

inline constexpr int kMaxThreads = 1024;

// Must be safe to call from several threads at once.
class Executor {
 public:
  virtual ~Executor() = default;

  // How many workers are worth asking for, the calling thread included. Constant, and at least 1.
  virtual int concurrency() const = 0;

  // Calls `work(0)`, and `work(1)` to `work(workers - 1)` at most once each, on any threads, and
  // returns when the calls that it made have returned. The workers take pieces of one job until
  // none is left and never wait for one another, so a busy executor may leave out all but the
  // first.
  virtual void Run(int workers, absl::FunctionRef<void(int worker)> work) = 0;
};

// How many threads can run at once: the cores in the calling thread's affinity, which follows
// `taskset` and the cpuset, but no more than the CPU quota of the process's control groups, rounded
// up. If OpenMP has bound the calling thread to one of its places, the cores of all its places
// count, and the library's threads may run on all of those.
int UsableCores();

// A pool in which the calling thread works too, so that `threads` = 1 starts none. 0 means one for
// each usable core. Idle threads soon sleep, and Run allocates nothing.
absl::StatusOr<std::shared_ptr<Executor>> NewThreadPool(int threads = 0);

}  // namespace tbe
