// The conformance suite, on engines whose rows are on disk. Each model is read with io_uring and by
// threads. The two take turns in having a cache, and in going through the page cache.
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tbe/internal/disk/disk_source.h"
#include "tests/disk/restricted.h"
#include "tests/support/backend.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// Small enough to evict.
constexpr int64_t kCacheBytes = 16 << 10;

// Saving clears the spare bits of each row's last byte, but the suite expects packed rows to keep
// them. So this function writes them back, which makes the file's checksums wrong.
void SaveWithSpareBits(const Model& model, const std::string& path) {
  Must(model.Save(path));
  const Model saved = Streamed(path, /*verify=*/false);
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  for (size_t i = 0; i < model.tables().size(); ++i) {
    const TableLayout& from = model.tables()[i].layout;
    const Table& to = saved.tables()[i];
    std::string rows(to.layout.bytes(), '\xff');
    for (int64_t row = 0; row < from.rows; ++row) {
      std::memcpy(&rows[row * to.layout.stride], from.data + row * from.stride, from.row_bytes());
    }
    file.seekp(FileRowsOf(to)->part->tensor.offset) << rows;
  }
  EXPECT_TRUE(file.flush());
}

std::vector<Backend> DiskBackends(Device device, const Model& model,
                                  const std::vector<Feature>& features) {
  static int models = 0;
  ++models;
  const std::string path = absl::StrCat(testing::TempDir(), "/conformance-", getpid(), ".tbe");
  SaveWithSpareBits(model, path);
  std::vector<Backend> backends;
  for (const bool by_threads : {false, true}) {
    const bool cached = by_threads == (models % 2 == 0);
    const Refusals refusals = {by_threads, /*direct=*/by_threads == (models % 4 < 2)};
    DeviceOptions options = {{features, [](absl::string_view) {}}, cached ? 3 : 1};
    for (const Table& table : model.tables()) options.disk.tables.push_back(table.name);
    options.disk.cache_bytes = options.gpu_cache_bytes = cached ? kCacheBytes : 0;
    options.disk.deadline = std::chrono::minutes(1);
    Backend& backend = backends.emplace_back();
    backend.name = absl::StrCat(by_threads ? "threads" : "io_uring", cached ? ", cached" : "",
                                refusals.direct ? ", page cache" : "");
    WithRefusals(refusals, [&] {
      backend.engine = Must(CreateEngine(Streamed(path, /*verify=*/false),
                                         device == Device::kCpu ? "cpu" : "cuda", options));
    });
    const TableStats stats = Must(backend.engine->Stats()).tables[0];
    EXPECT_EQ(stats.residence, Residence::kDisk);
    EXPECT_EQ(stats.uses_io_uring, !by_threads && HasIoUring());
  }
  std::remove(path.c_str());
  return backends;
}

}  // namespace
}  // namespace tbe::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  tbe::test::ReplaceBackends(tbe::test::DiskBackends);
  return RUN_ALL_TESTS();
}
