// These tools let a forked child go on using its parent's engines, whatever the parent's other
// threads were doing at the time.
//
// A child has a copy of all memory, but only the thread that forked. So state that another thread
// had half changed stays half changed, and a lock that it held stays locked. The library prevents
// that in two ways:
//
// - Short work holds a ForkGuard, and a fork waits for it. Every Mutex (mutex.h) holds one.
// - Long work, such as a swap, leaves the engine whole at every moment. Its locks and threads are
//   kept in a PerProcess (per_process.h), so the child gets new ones and forgets that work.
#pragma once

#include <atomic>
#include <cstdint>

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

}  // namespace tbe
