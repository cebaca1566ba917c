// This file declares QuantizeTable, which makes a table from a matrix of floats in host memory.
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

// QuantizeOptions says how QuantizeTable stores the rows, and which threads and memory it uses.
struct QuantizeOptions {
  RowFormat format = RowFormat::kInt4;
  QuantizeMethod method = QuantizeMethod::kMinMax;
  // This is the distance in bytes from one row to the next. 0 means that rows have no padding.
  int stride = 0;
  // 0 means one thread for each usable core.
  int threads = 0;
  // This supplies the memory for the rows. Null means HugePageAllocator().
  std::shared_ptr<Allocator> allocator = nullptr;
};

// Returns a table called `name` that holds `floats` in quantized form. The table owns its rows, and
// the caller may free the floats as soon as the call returns. The bytes do not depend on the thread
// count, and any number of calls may run at once. If `error` is not null, it receives the
// difference between the floats and the quantized rows.
//
// A NaN, an infinity, or a row whose range the format cannot hold gets InvalidArgument, with the
// name of the table and the number of the first such row. So does a table whose values are so small
// that the format would lose most rows, and the message then names a format that can hold them.
absl::StatusOr<Table> QuantizeTable(std::string name, const FloatRows& floats,
                                    const QuantizeOptions& options = {},
                                    QuantizationError* error = nullptr);

}  // namespace tbe
