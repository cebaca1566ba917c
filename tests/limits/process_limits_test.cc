// Reading control groups, from files laid out as the kernel and container runtimes have them.
#include "tbe/internal/util/process_limits.h"

#include <filesystem>
#include <string>

#include "tests/files/files.h"

namespace tbe::test {
namespace {

using ControlGroups = InEmptyDirectory;

void Put(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  WriteFile(path, text);
}

TEST_F(ControlGroups, OfVersion2GiveTheTightestQuotaRoundedUp) {
  EXPECT_EQ(CpuQuotaCores("."), INT64_MAX);
  Put("proc/self/cgroup", "0::/pod/server\n");
  Put("sys/fs/cgroup/pod/server/cpu.max", "max 100000\n");
  EXPECT_EQ(CpuQuotaCores("."), INT64_MAX);
  Put("sys/fs/cgroup/pod/server/cpu.max", "400000 100000\n");
  EXPECT_EQ(CpuQuotaCores("."), 4);
  Put("sys/fs/cgroup/pod/cpu.max", "125000 50000\n");
  EXPECT_EQ(CpuQuotaCores("."), 3);
  Put("sys/fs/cgroup/cpu.max", "1000 100000\n");
  EXPECT_EQ(CpuQuotaCores("."), 1);
}

// Without a cgroup namespace a container sees its group's whole path, but only the group is
// mounted.
TEST_F(ControlGroups, OfVersion1AreFoundWhereTheyAreMounted) {
  Put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  Put("proc/self/mountinfo",
      "36 27 0:32 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "37 27 0:33 /docker/ab /elsewhere ro - cgroup cgroup rw,cpu,cpuacct\n"
      "38 27 0:33 /docker/abc /my\\040groups/cpu ro master:7 - cgroup cgroup rw,cpu,cpuacct\n"
      "39 27 0:34 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
  Put("my groups/cpu/cpu.cfs_period_us", "100000\n");
  Put("my groups/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CpuQuotaCores("."), INT64_MAX);
  Put("my groups/cpu/cpu.cfs_quota_us", "150000\n");
  EXPECT_EQ(CpuQuotaCores("."), 2);
}

TEST_F(ControlGroups, ThatDoNotHoldTheProcessSetNoLimit) {
  Put("proc/self/cgroup", "0::/../sibling\n");
  Put("sys/fs/cgroup/cpu.max", "100000 100000\n");
  Put("sys/fs/cgroup/memory.max", "1000\n");
  EXPECT_EQ(CpuQuotaCores("."), INT64_MAX);
  EXPECT_EQ(AvailableHostBytes("."), INT64_MAX);
}

TEST_F(ControlGroups, OfVersion2LimitMemoryByTheLowerOfMaxAndHigh) {
  Put("proc/self/cgroup", "0::/\n");
  Put("sys/fs/cgroup/memory.current", "1000\n");
  Put("sys/fs/cgroup/memory.max", "max\n");
  Put("sys/fs/cgroup/memory.high", "9000\n");
  EXPECT_EQ(AvailableHostBytes("."), 8000);
  Put("sys/fs/cgroup/memory.max", "5000\n");
  EXPECT_EQ(AvailableHostBytes("."), 4000);
}

TEST_F(ControlGroups, OfVersion1LimitMemoryAlsoFromAbove) {
  const std::string group = "sys/fs/cgroup/memory/pod/memory.";
  Put("proc/meminfo", "MemAvailable:     100 kB\n");
  Put("proc/self/cgroup", "4:memory:/pod\n0::/\n");
  Put(group + "limit_in_bytes", "9223372036854771712\n");  // the kernel's value for no limit
  Put(group + "usage_in_bytes", "45000\n");
  EXPECT_EQ(AvailableHostBytes("."), 102'400);
  Put(group + "limit_in_bytes", "50000\n");
  const std::string cache = "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 20\n";
  Put(group + "stat", cache);
  EXPECT_EQ(AvailableHostBytes("."), 5320);
  Put(group + "stat", cache + "hierarchical_memory_limit 46000\n");
  EXPECT_EQ(AvailableHostBytes("."), 1320);
}

}  // namespace
}  // namespace tbe::test
