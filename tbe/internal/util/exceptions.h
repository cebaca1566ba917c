// The library throws nothing at its callers, but the standard library throws when memory runs out.
// Each public call that allocates therefore runs inside CatchExceptions.
#pragma once

#include <exception>
#include <new>

#include "absl/status/status.h"

namespace tbe {

// Returns the Status or StatusOr that `work` returns. If `work` throws, it returns that as an
// error.
template <typename Work>
auto CatchExceptions(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& exception) {
    return absl::InternalError(exception.what());
  }
}

}  // namespace tbe
