// Cancelling the library's long calls: loads, swaps, saves, quantizing and publishing.
//
//   std::atomic<bool> stop = false;  // another thread sets it
//   const tbe::CancelCheck check = [&] { return stop.load(); };
//   const tbe::ScopedCancellation scope(&check);
//   absl::StatusOr<tbe::Model> model = tbe::Model::Load(path);  // may return Cancelled
//
// A cancelled call ends as any failed call does: files and engines stay as they were. A call that
// has already switched to its new file or version finishes instead, and returns OK.
#pragma once

#include <functional>

#include "absl/status/status.h"

namespace tbe {

// Returns true once the work is to stop. The library calls it after about each MiB of work, from
// several threads at once, so it must be quick and thread-safe.
using CancelCheck = std::function<bool()>;

// While it lives, the long calls that this thread makes obey `check`. The caller owns the check,
// which must outlive the scope. A null check shields the calls from an outer scope.
class ScopedCancellation {
 public:
  explicit ScopedCancellation(const CancelCheck* check);
  ScopedCancellation(const ScopedCancellation&) = delete;
  ScopedCancellation& operator=(const ScopedCancellation&) = delete;
  ~ScopedCancellation();

  // The check of this thread's innermost scope, or null. Code that hands work to another thread
  // opens a scope with it there.
  static const CancelCheck* current();

 private:
  const CancelCheck* outer_;
};

// Returns Cancelled if this thread's check asks for that, and OK otherwise.
absl::Status CheckCancelled();

}  // namespace tbe
