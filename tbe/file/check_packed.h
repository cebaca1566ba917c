// This file declares a check for rows that another library has quantized, to be run before they are
// served. Rows carry no mark of their format, so rows in another layout than the one that is
// claimed for them would be looked up without an error, and give garbage.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/layout.h"

namespace tbe {

// Returns InvalidArgument if the rows are evidently not in the format that `layout` states. That is
// so if a scale or a bias is not finite, or if the rows keep their scale and bias in another place.
// PyTorch, for example, puts them at the end of a row, and tbe at its start. The second test
// compares the rows with what quantizers usually write, and it needs at least four rows. Rows of a
// float format always pass. A layout that is inconsistent, or whose rows are null, is refused too.
//
// It reads every row of a table of up to 64 MiB, and 16,384 evenly spaced rows of a larger one. The
// caller owns the rows, which must be in host memory. Any number of calls may run at once. The
// message numbers the rows from `first_row`, and does not name the table.
absl::Status CheckPackedRows(const TableLayout& layout, int64_t first_row = 0);

}  // namespace tbe
