#include "tbe/internal/util/process_limits.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace tbe {
namespace {

using Fields = std::vector<absl::string_view>;

// Returns what follows `key` on the first line that begins with it, or else an empty string.
std::string TextAfter(const std::string& path, absl::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (absl::string_view rest = line; absl::ConsumePrefix(&rest, key)) return std::string(rest);
  }
  return "";
}

// Parses a number. It returns nothing for "max" and for -1, by which the kernel means no limit.
std::optional<int64_t> NumberIn(absl::string_view text) {
  int64_t number = 0;
  if (!absl::SimpleAtoi(absl::StripSuffix(text, "kB"), &number) || number < 0) return std::nullopt;
  return number;
}

std::optional<int64_t> NumberAfter(const std::string& path, absl::string_view key = "") {
  return NumberIn(TextAfter(path, key));
}

bool ListHas(absl::string_view list, absl::string_view item) {
  const auto items = absl::StrSplit(list, ',');
  return std::find(items.begin(), items.end(), item) != items.end();
}

// A Location is a control group's path below the directory where its hierarchy is mounted.
struct Location {
  std::string mount_point;
  std::string path;
};

// Finds the group `path` in the hierarchy of version 1 that has `controller`, or in that of version
// 2 if `controller` is empty. A container may have only a subtree of the hierarchy mounted.
Location Locate(const std::string& root, absl::string_view controller, const std::string& path) {
  // If no mount is found, the hierarchy is assumed to be in its usual place.
  Location best = {absl::StrCat("/sys/fs/cgroup/", controller), path};
  bool is_found = false;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // A line is "ID PARENT DEVICE SUBTREE MOUNT_POINT ... - TYPE SOURCE OPTIONS": see proc(5).
    const size_t dash = line.find(controller.empty() ? " - cgroup2 " : " - cgroup ");
    if (dash == std::string::npos) continue;
    const Fields fields = absl::StrSplit(line, ' ');
    std::string subtree;
    std::string mount_point;
    if (fields.size() < 5 || (!controller.empty() && !ListHas(fields.back(), controller)) ||
        !absl::CUnescape(absl::StripSuffix(fields[3], "/"), &subtree) ||
        !absl::CUnescape(fields[4], &mount_point) || !absl::StartsWith(path + "/", subtree + "/")) {
      continue;
    }
    // Among mounts at the same place, the last hides the others. Otherwise the best mount is the
    // one that shows the most groups above this one.
    Location found = {std::move(mount_point), path.substr(subtree.size())};
    if (!is_found || found.mount_point == best.mount_point ||
        found.path.size() > best.path.size()) {
      best = std::move(found);
    }
    is_found = true;
  }
  return best;
}

// Returns the directories, each with a final slash, of the process's group and of those above it.
std::vector<std::string> GroupDirectories(const std::string& root, absl::string_view controller) {
  // A controller is in one hierarchy only: in version 1 if that lists it, and else in version 2.
  std::optional<std::string> path;
  bool is_version_1 = false;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; !is_version_1 && std::getline(groups, line);) {
    // A line is "ID:CONTROLLERS:PATH".
    const Fields fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    is_version_1 = ListHas(fields[1], controller);
    if (is_version_1 || fields[1].empty()) path = std::string(absl::StripSuffix(fields[2], "/"));
  }
  // A group outside the process's cgroup namespace is not below any that the process can see.
  if (!path || absl::StartsWith(*path + "/", "/../")) return {};

  const Location group = Locate(root, is_version_1 ? controller : "", *path);
  std::vector<std::string> directories;
  std::string directory = root + group.mount_point;
  for (const absl::string_view name : absl::StrSplit(group.path, '/')) {
    absl::StrAppend(&directory, name, "/");
    directories.push_back(directory);
  }
  return directories;
}

// Returns `limit` less the memory that the group uses and cannot reclaim. The lines of memory.stat
// that include the groups below begin with `stat_prefix`.
int64_t FreeBytes(const std::string& group, int64_t limit, const char* usage_file,
                  const std::string& stat_prefix) {
  if (limit == INT64_MAX) return limit;
  const std::string stat = group + "memory.stat";
  const int64_t page_cache = NumberAfter(stat, stat_prefix + "active_file ").value_or(0) +
                             NumberAfter(stat, stat_prefix + "inactive_file ").value_or(0);
  return limit - std::max<int64_t>(NumberAfter(group + usage_file).value_or(0) - page_cache, 0);
}

}  // namespace

int64_t CpuQuotaCores(const std::string& root) {
  int64_t cores = INT64_MAX;
  const auto apply = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota > 0 && period > 0) cores = std::min(cores, (*quota - 1) / *period + 1);
  };
  for (const std::string& group : GroupDirectories(root, "cpu")) {
    const std::pair<std::string, std::string> max =
        absl::StrSplit(TextAfter(group + "cpu.max"), ' ');
    apply(NumberIn(max.first), NumberIn(max.second));
    apply(NumberAfter(group + "cpu.cfs_quota_us"), NumberAfter(group + "cpu.cfs_period_us"));
  }
  return cores;
}

int64_t AvailableHostBytes(const std::string& root) {
  const std::optional<int64_t> kib = NumberAfter(root + "/proc/meminfo", "MemAvailable:");
  int64_t available = kib ? *kib * 1024 : INT64_MAX;
  for (const std::string& group : GroupDirectories(root, "memory")) {
    const auto limit = [&](const char* file, const char* key = "") {
      return NumberAfter(group + file, key).value_or(INT64_MAX);
    };
    // Version 1 also tells the least limit of the groups above, which a container cannot see.
    const int64_t version_1 = std::min(limit("memory.limit_in_bytes"),
                                       limit("memory.stat", "hierarchical_memory_limit "));
    const int64_t version_2 = std::min(limit("memory.max"), limit("memory.high"));
    available = std::min({available, FreeBytes(group, version_1, "memory.usage_in_bytes", "total_"),
                          FreeBytes(group, version_2, "memory.current", "")});
  }
  return std::max<int64_t>(available, 0);
}

}  // namespace tbe
