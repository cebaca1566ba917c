// This is the first program of the README and of tbe/tbe.h. It sums two bags of rows of one table.
#include <cstdint>
#include <iostream>
#include <vector>

#include "tbe/tbe.h"

namespace {

absl::Status Run() {
  const std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};  // 3 rows of dim 4
  auto table = tbe::QuantizeTable("items", {floats.data(), 3, 4}, {tbe::RowFormat::kInt4});
  if (!table.ok()) return table.status();
  auto model = tbe::Model::FromTables({*table});
  if (!model.ok()) return model.status();
  auto engine = tbe::CreateEngine(*model, "auto");  // This takes a GPU if one is usable.
  if (!engine.ok()) return engine.status();

  const std::vector<int32_t> ids = {0, 1, 2}, offsets = {0, 2, 3};  // bags {0, 1} and {2}
  std::vector<float> sums(8);
  absl::Status status = (*engine)->Pooled({ids, offsets}, sums);
  if (!status.ok()) return status;
  for (float sum : sums) std::cout << sum << ' ';  // 15 1 5 19 5 15 0 6
  std::cout << '\n';
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
