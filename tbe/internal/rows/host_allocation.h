// Host memory for the tables that the library reads. Not for users.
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

struct Allocation {
  uint8_t* data;
  std::shared_ptr<const void> owner;
};

// An owner that keeps two alive.
inline std::shared_ptr<const void> JoinOwners(std::shared_ptr<const void> a,
                                              std::shared_ptr<const void> b) {
  return std::make_shared<std::array<std::shared_ptr<const void>, 2>>(
      std::array{std::move(a), std::move(b)});
}

// Memory of each size, which the caller is about to fill. A large one has a block of its own, to be
// freed when that table alone is swapped out. Small ones share blocks, and so their huge pages.
//
// Linux grants more than it has, and kills the process that then touches it. So without an
// `allocator`, more than AvailableHostBytes is ResourceExhausted.
absl::StatusOr<std::vector<Allocation>> AllocateToFill(absl::Span<const int64_t> sizes,
                                                       const std::shared_ptr<Allocator>& allocator);

}  // namespace tbe
