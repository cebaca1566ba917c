// Linux grants memory that it lacks, so the library must look before it fills any.
#include <filesystem>

#include "tbe/internal/rows/host_allocation.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using AvailableMemory = InEmptyDirectory;

void Put(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  WriteFile(path, text);
}

TEST_F(AvailableMemory, IsTheLeastOfTheMachineAndOfEachControlGroup) {
  EXPECT_EQ(AvailableHostBytes("."), INT64_MAX);
  Put("proc/meminfo", "MemTotal:  900 kB\nMemFree:    1 kB\nMemAvailable:     100 kB\n");
  EXPECT_EQ(AvailableHostBytes("."), 102'400);
  Put("proc/self/cgroup", "1:cpu:/other\n0::/pod/server\n");
  Put("sys/fs/cgroup/pod/server/memory.max", "max\n");
  EXPECT_EQ(AvailableHostBytes("."), 102'400);
  Put("sys/fs/cgroup/pod/memory.max", "50000\n");
  Put("sys/fs/cgroup/pod/memory.current", "45000\n");
  Put("sys/fs/cgroup/pod/memory.stat", "anon 7\ninactive_file 300\nactive_file 20\n");
  EXPECT_EQ(AvailableHostBytes("."), 5320);
  Put("sys/fs/cgroup/memory.max", "1000\n");  // as a container sees its own
  Put("sys/fs/cgroup/memory.current", "1200\n");
  EXPECT_EQ(AvailableHostBytes("."), 0);
}

TEST_F(AvailableMemory, BoundsASwapOfWhichEachTableWouldBeGranted) {
  const auto unread = [](const char* name, int64_t rows) {
    Table table = {name, {nullptr, rows, 1024, 4096, RowFormat::kFp32}};
    table.read = [](int64_t, int64_t, uint8_t*) { return absl::InternalError("it was read"); };
    return table;
  };
  const auto engine = Must(CpuEngine::Create(ModelOf({unread("a", 0), unread("b", 0)})));
  const int64_t rows = AvailableHostBytes() / 4096 * 9 / 10;
  EXPECT_TRUE(IsError(engine->Swap(ModelOf({unread("a", rows), unread("b", rows)})).status(),
                      absl::StatusCode::kResourceExhausted, "MiB available"));
  EXPECT_EQ(engine->version(), 1);
}

TEST(AllocateToFill, SharesBlocksOfABoundedSizeAmongSmallTablesOnly) {
  constexpr int64_t kSmall = 3 << 19;
  const auto memory =
      Must(AllocateToFill({5, 2 << 20, kSmall, kSmall, kSmall, kSmall, kSmall, kSmall}, nullptr));
  EXPECT_EQ(memory[2].data, memory[0].data + Allocator::kAlignment);
  EXPECT_EQ(memory[1].owner.use_count(), 1);
  EXPECT_EQ(memory[6].owner, memory[0].owner);
  EXPECT_EQ(memory[7].owner.use_count(), 1);
}

}  // namespace
}  // namespace tbe::test
