// The example of the README.
#include <cstdint>
#include <iostream>
#include <vector>

#include "tbe/device/host_lookup.h"
#include "tbe/device/select.h"
#include "tbe/file/quantize_table.h"

namespace {

absl::Status Run() {
  // README begins
  const std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};  // 3 rows of dim 4
  auto table = tbe::QuantizeTable("items", {floats.data(), 3, 4}, {tbe::RowFormat::kInt4});
  if (!table.ok()) return table.status();
  auto model = tbe::Model::FromTables({*table});
  if (!model.ok()) return model.status();

  auto engine = tbe::CreateEngine(*model, "auto");  // the GPU if one is usable, or else the CPU
  if (!engine.ok()) return engine.status();
  auto context = (*engine)->NewContext();  // one for each thread
  if (!context.ok()) return context.status();

  const std::vector<int32_t> ids = {0, 1, 2}, offsets = {0, 2, 3};  // the bags {0, 1} and {2}
  std::vector<float> sums(8);
  absl::Status status = tbe::PooledFromHost(**engine, **context, {ids, offsets}, sums);
  if (!status.ok()) return status;
  for (float sum : sums) std::cout << sum << ' ';  // 15 1 5 19 5 15 0 6
  // README ends
  std::cout << '\n';
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
