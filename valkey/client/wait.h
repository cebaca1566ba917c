// This file defines the client's clock, and ways to wait that a ScopedCancellation can interrupt.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/status/status.h"
#include "tbe/cancel.h"

namespace tbe::valkey {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// Returns when a thread that waits until `end` is to wake up and call CheckCancelled.
inline Clock::time_point NextCancelCheck(Clock::time_point end) {
  if (ScopedCancellation::current() == nullptr) return end;
  return std::min(end, Clock::now() + std::chrono::milliseconds(50));
}

// Sleeps until `end`, or returns Cancelled earlier.
inline absl::Status SleepUntil(Clock::time_point end) {
  while (Clock::now() < end) {
    if (absl::Status cancelled = CheckCancelled(); !cancelled.ok()) return cancelled;
    std::this_thread::sleep_until(NextCancelCheck(end));
  }
  return absl::OkStatus();
}

}  // namespace tbe::valkey
