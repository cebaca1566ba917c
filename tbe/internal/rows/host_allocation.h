// This file declares how the library allocates host memory for the tables that it loads.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/internal/util/process_limits.h"
#include "tbe/memory.h"

namespace tbe {

// An Allocation is a range of memory, with the owner that keeps it alive.
struct Allocation {
  uint8_t* data;
  std::shared_ptr<const void> owner;
};

// Returns an owner that keeps both `a` and `b` alive.
inline std::shared_ptr<const void> JoinOwners(std::shared_ptr<const void> a,
                                              std::shared_ptr<const void> b) {
  return std::make_shared<std::array<std::shared_ptr<const void>, 2>>(
      std::array{std::move(a), std::move(b)});
}

// Returns one allocation for each of `sizes`, which the caller is about to fill. A large one gets a
// block of its own, so that it is freed when that table alone is swapped out. Small ones share
// blocks, so that they can share huge pages.
//
// Linux grants more memory than it has, and kills the process that then touches it. So if
// `allocator` is null, a total above AvailableHostBytes() is refused with ResourceExhausted.
absl::StatusOr<std::vector<Allocation>> AllocateToFill(absl::Span<const int64_t> sizes,
                                                       const std::shared_ptr<Allocator>& allocator);

}  // namespace tbe
