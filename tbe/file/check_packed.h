// Checks rows that somebody else has packed, before they are served.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/layout.h"

namespace tbe {

// Integer rows in another layout than the one that `layout` claims would be served as garbage. This
// returns InvalidArgument if a scale or a bias is not finite, or if the rows evidently keep their
// scale and bias in another place, as PyTorch does at their end. It judges by what quantizers
// write, so fewer than four rows are too few to show that. Rows of floats always pass. A layout
// that is inconsistent or null is refused too.
//
// It reads every row of a table of up to 64 MiB, and 16,384 evenly spread rows of a larger one. The
// rows are the caller's, in host memory, and any number of calls may run at once. The message
// numbers the rows from `first_row`, and does not name the table.
absl::Status CheckPackedRows(const TableLayout& layout, int64_t first_row = 0);

}  // namespace tbe
