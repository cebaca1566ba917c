#include "tbe/internal/rows/host_allocation.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "tbe/status_macros.h"

namespace tbe {

absl::StatusOr<std::vector<Allocation>> AllocateToFill(
    absl::Span<const int64_t> sizes, const std::shared_ptr<Allocator>& allocator) {
  constexpr int64_t kLargeBytes = 2 << 20;
  constexpr int64_t kSharedBytes = 8 << 20;
  const double needed = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  if (allocator == nullptr && needed > kSharedBytes) {
    if (const int64_t available = AvailableHostBytes(); needed > static_cast<double>(available)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("out of memory: the tables need ", static_cast<int64_t>(needed / (1 << 20)),
                       " MiB on the host, which has ", available >> 20, " MiB available"));
    }
  }
  std::vector<int64_t> blocks = {0};  // These are the blocks' sizes.
  size_t shared = 0;                  // This is the block that takes the next small allocation.
  std::vector<std::pair<size_t, int64_t>> places;  // Each is a block and an offset in it.
  for (const int64_t size : sizes) {
    const bool large = size >= kLargeBytes;
    if (large || blocks[shared] + size > kSharedBytes) {
      if (!large) shared = blocks.size();
      blocks.push_back(0);
    }
    const size_t block = large ? blocks.size() - 1 : shared;
    places.emplace_back(block, blocks[block]);
    blocks[block] += (size + Allocator::kAlignment - 1) & -Allocator::kAlignment;
  }
  std::vector<Buffer> buffers;
  for (const int64_t size : blocks) {
    TBE_ASSIGN_OR_RETURN(buffers.emplace_back(), Buffer::Allocate(size, allocator));
  }
  std::vector<Allocation> allocations;
  allocations.reserve(places.size());
  for (const auto& [block, offset] : places) {
    allocations.push_back({buffers[block].data() + offset, buffers[block].owner()});
  }
  return allocations;
}

}  // namespace tbe
