// The memory that an update takes and gives back, by the kernel's account.
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "tbe/cpu/engine.h"
#include "tbe/remap.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// `field` is "VmRSS:" for the resident memory, or "VmHWM:" for its peak.
int64_t StatusBytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (absl::StartsWith(line, field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  return 0;
}

bool ResetPeak() { return !(std::ofstream("/proc/self/clear_refs") << "5" << std::flush).fail(); }

TEST(UpdateMemory, IsAtMostThreeTimesTheBatchAndIsGivenBack) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer adds memory of its own, and holds on to what is freed";
#endif
  if (!ResetPeak()) GTEST_SKIP() << "this kernel cannot reset the peak of resident memory";
  constexpr int64_t kRows = 2'000'000;
  constexpr int kDim = 32;
  constexpr RowFormat kFormat = RowFormat::kInt4;
  const int row_bytes = RowBytes(kFormat, kDim);
  CpuOptions options;
  options.threads = 1;
  options.capacities = {{"k", kRows}};
  const Table empty = Must(WithKeys({"k", {nullptr, 0, kDim, row_bytes, kFormat}}, {}));
  const auto engine = Must(CpuEngine::Create(Must(Model::FromTables({empty})), options));
  const std::vector<uint8_t> rows(kRows * row_bytes, 0x11);
  std::vector<int64_t> keys(kRows);
  std::iota(keys.begin(), keys.end(), int64_t{1} << 40);

  const auto bytes = static_cast<int64_t>(rows.size());
  const int64_t before = StatusBytes("VmRSS:");
  for (const char* kind : {"inserts", "overwrites"}) {
    SCOPED_TRACE(kind);
    ASSERT_TRUE(ResetPeak());
    Must(engine->Update({RowChange::Packed("k", keys, {rows.data(), kRows, kDim, kFormat})}));
    EXPECT_LE(StatusBytes("VmHWM:") - before, 3 * bytes);
    EXPECT_LE(StatusBytes("VmRSS:") - before, bytes / 4);
    EXPECT_EQ(Must(engine->Stats()).tables[0].keys, kRows);
  }
}

}  // namespace
}  // namespace tbe::test
