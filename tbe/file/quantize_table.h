// Quantizes a table that is in memory.
//
//   auto table = tbe::QuantizeTable("items", {floats.data(), rows, dim}, {tbe::RowFormat::kInt4});
//   auto model = tbe::Model::FromTables({*table});
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "tbe/memory.h"
#include "tbe/model.h"
#include "tbe/quant/quantize.h"

namespace tbe {

struct QuantizeOptions {
  RowFormat format = RowFormat::kInt4;
  QuantizeMethod method = QuantizeMethod::kMinMax;
  int stride = 0;                                  // bytes from a row to the next; 0: no padding
  int threads = 0;                                 // 0: one for each usable core
  std::shared_ptr<Allocator> allocator = nullptr;  // null: HugePageAllocator()
};

// The table owns its rows; `floats` is not needed afterwards. Refuses a NaN, an infinity and a row
// that the format cannot hold, naming the table and the first such row. It also refuses a table
// whose values are so small that the format would mostly lose it, naming one that fits. The bytes
// do not depend on the thread count. If `error` is given, it is set to what quantizing has cost.
absl::StatusOr<Table> QuantizeTable(std::string name, const FloatRows& floats,
                                    const QuantizeOptions& options = {},
                                    QuantizationError* error = nullptr);

}  // namespace tbe
