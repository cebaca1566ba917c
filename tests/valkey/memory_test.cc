// What a model takes on the servers, by their own count.
#include <string>
#include <utility>
#include <vector>

#include "tests/support/status.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"

namespace tbe::test {
namespace {

// In a cluster, and with about one block in a slot, each key costs the most.
TEST(Memory, IsAtMostAQuarterAboveTheModelsBytes) {
  constexpr int64_t kBytes = 8 << 20;
  const std::vector<uint8_t> rows(kBytes, 0x11);
  Servers servers(3);
  MustPublish(ModelOf(1), servers.Address("warm"));  // a command's first use allocates its counters
  const std::pair<RowFormat, int> shapes[] = {
      {RowFormat::kFp8, 1},     {RowFormat::kInt2, 1},      {RowFormat::kInt4, 16},
      {RowFormat::kInt4, 32},   {RowFormat::kInt4, 120},    {RowFormat::kInt4, 128},
      {RowFormat::kInt8, 256},  {RowFormat::kFp16, 128},    {RowFormat::kFp32, 512},
      {RowFormat::kFp32, 1024}, {RowFormat::kFp32, kMaxDim}};
  for (const std::string& name : {std::string("m"), std::string(256, '*')}) {
    for (const auto& [format, dim] : shapes) {
      if (name != "m" && dim != 120) continue;
      const int stride = RowBytes(format, dim);
      const TableLayout layout = {rows.data(), kBytes / stride, dim, stride, format};
      servers.CallAll({"FLUSHALL", "SYNC"});
      const int64_t before = servers.UsedMemory();
      MustPublish(Must(Model::FromTables({{"t", layout}})), servers.Address(name));
      const double ratio = static_cast<double>(servers.UsedMemory() - before) / layout.bytes();
      EXPECT_GT(ratio, 0.95);
      EXPECT_LE(ratio, 1.25) << TraitsOf(format).name << " of dim " << dim;
      RecordProperty(std::string(TraitsOf(format).name) + "_" + std::to_string(dim) + "_" +
                         std::to_string(name.size()),
                     std::to_string(ratio));
    }
  }
}

}  // namespace
}  // namespace tbe::test
