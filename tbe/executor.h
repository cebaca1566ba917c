// An Executor runs the library's work on several threads. By default an engine starts a pool of its
// own. Pass it an Executor to use your server's threads instead, or to share one pool among
// engines.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace tbe {

inline constexpr int kMaxThreads = 1024;

// The library may call an Executor from several threads at once, so it must be thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  // Returns the most workers that the library should ask for, counting the calling thread. The
  // value must be at least 1, and must never change.
  virtual int concurrency() const = 0;

  // Runs one job. It must call `work(0)`, and may call each of `work(1)` to `work(workers - 1)` at
  // most once. It may make the calls on any threads, and must return only when they have all
  // returned. Each call takes pieces of the job until none is left, and never waits for another
  // call. So a busy executor may leave out all but the first, and the job still gets done.
  virtual void Run(int workers, absl::FunctionRef<void(int worker)> work) = 0;
};

// Returns the count of usable cores, which is what a thread count of 0 means throughout the
// library. They are the cores in the calling thread's affinity mask, which follows `taskset` and
// the cpuset. The count is capped at the CPU quota of the process's control groups, rounded up.
//
// OpenMP may have bound the calling thread to one of its places, which are the sets of cores that
// it gives its threads. The cores of all its places then count, and the library's threads may run
// on any of them.
int UsableCores();

// Makes the library's own kind of pool. The thread that calls Run counts as one of the `threads`,
// so a count of 1 starts none, and 0 means UsableCores(). Idle threads soon sleep, and Run
// allocates nothing. A count outside 0 to kMaxThreads is InvalidArgument, and the error is
// ResourceExhausted if the system cannot start the threads.
absl::StatusOr<std::shared_ptr<Executor>> NewThreadPool(int threads = 0);

}  // namespace tbe
