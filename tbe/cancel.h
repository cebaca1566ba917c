// A ScopedCancellation lets you stop the library's long calls, which are loads, swaps, saves,
// quantizing and publishing.
//
//   std::atomic<bool> stop = false;  // Another thread, or a signal handler, sets this.
//   const tbe::CancelCheck check = [&] { return stop.load(); };
//   const tbe::ScopedCancellation scope(&check);
//   absl::StatusOr<tbe::Model> model = tbe::Model::Load(path);  // This may return Cancelled.
//
// A cancelled call leaves files and engines as they were, as any failed call does. A call that has
// already switched to its new file or version finishes instead, and returns OK.
#pragma once

#include <functional>

#include "absl/status/status.h"

namespace tbe {

// A CancelCheck is your function that returns true once the work is to stop. The library calls it
// after about each MiB of work, from several threads at once, so it must be quick and thread-safe.
using CancelCheck = std::function<bool()>;

// While a ScopedCancellation exists, the long calls of the thread that made it obey `check`. The
// caller owns the check, which must outlive the scope. Scopes may be nested, and only the innermost
// counts. So a scope with a null check protects its calls from being cancelled.
class ScopedCancellation {
 public:
  explicit ScopedCancellation(const CancelCheck* check);
  ScopedCancellation(const ScopedCancellation&) = delete;
  ScopedCancellation& operator=(const ScopedCancellation&) = delete;
  ~ScopedCancellation();

  // Returns the check of this thread's innermost scope, or null if there is none. Code that hands
  // work to another thread opens a scope with that check there.
  static const CancelCheck* current();

 private:
  const CancelCheck* outer_;
};

// Returns Cancelled if this thread's check asks for that, and OK otherwise.
absl::Status CheckCancelled();

}  // namespace tbe
