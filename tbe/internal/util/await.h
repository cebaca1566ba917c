// Await waits for a condition by polling it. The thread that makes the condition true then has
// nobody to wake, which keeps lookups cheap.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "tbe/cancel.h"

namespace tbe {

using Clock = std::chrono::steady_clock;

// The usual wait is for one lookup or one update. A thread that slept through it would wake late,
// and often on another's core, so it only yields for this long.
inline constexpr std::chrono::microseconds kSpinTime(1000);

// Returns true once `done()` is true, or false after `limit`.
template <typename Condition>
bool Await(const Condition& done, Clock::duration limit = Clock::duration::max()) {
  const Clock::time_point start = Clock::now();
  while (!done()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > limit) return false;
    if (waited > kSpinTime) {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 8, kSpinTime));
    } else {
      std::this_thread::yield();
    }
  }
  return true;
}

// Waits without a limit, but gives up if the thread's call is cancelled (tbe/cancel.h).
template <typename Condition>
absl::Status AwaitOrCancel(const Condition& done) {
  absl::Status status;
  Await([&] { return done() || !(status = CheckCancelled()).ok(); });
  return status;
}

}  // namespace tbe
