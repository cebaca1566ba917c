#include "tbe/cancel.h"

#include <utility>

namespace tbe {
namespace {

thread_local const CancelCheck* innermost = nullptr;

}  // namespace

ScopedCancellation::ScopedCancellation(const CancelCheck* check)
    : outer_(std::exchange(innermost, check)) {}

ScopedCancellation::~ScopedCancellation() { innermost = outer_; }

const CancelCheck* ScopedCancellation::current() { return innermost; }

absl::Status CheckCancelled() {
  if (innermost == nullptr || *innermost == nullptr || !(*innermost)()) return absl::OkStatus();
  return absl::CancelledError("the call was cancelled");
}

}  // namespace tbe
