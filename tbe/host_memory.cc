#include "tbe/host_memory.h"

#include <algorithm>
#include <fstream>
#include <numeric>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// What follows `key` on the first line that begins with it.
std::optional<std::string> TextAfter(const std::string& path, absl::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (absl::string_view rest = line; absl::ConsumePrefix(&rest, key)) return std::string(rest);
  }
  return std::nullopt;
}

std::optional<int64_t> NumberAfter(const std::string& path, absl::string_view key = "") {
  int64_t number = 0;
  const std::string text = TextAfter(path, key).value_or("");
  if (!absl::SimpleAtoi(absl::StripSuffix(text, "kB"), &number)) return std::nullopt;
  return number;
}

}  // namespace

int64_t AvailableHostBytes(const std::string& root) {
  const std::optional<int64_t> kib = NumberAfter(root + "/proc/meminfo", "MemAvailable:");
  int64_t available = kib ? *kib * 1024 : INT64_MAX;
  const std::string group = TextAfter(root + "/proc/self/cgroup", "0::").value_or("") + "/";
  for (size_t end = group.find('/'); end != std::string::npos; end = group.find('/', end + 1)) {
    const std::string files =
        absl::StrCat(root, "/sys/fs/cgroup", group.substr(0, end), "/memory.");
    const std::optional<int64_t> limit = NumberAfter(files + "max");
    if (!limit) continue;
    const int64_t page_cache = NumberAfter(files + "stat", "active_file ").value_or(0) +
                               NumberAfter(files + "stat", "inactive_file ").value_or(0);
    available =
        std::min(available, *limit - NumberAfter(files + "current").value_or(0) + page_cache);
  }
  return std::max<int64_t>(available, 0);
}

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
  std::vector<int64_t> blocks = {0};  // their sizes
  size_t shared = 0;
  std::vector<std::pair<size_t, int64_t>> places;  // a block, and an offset in it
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
