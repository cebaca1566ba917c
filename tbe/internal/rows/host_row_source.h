#pragma once

#include "tbe/row_source.h"

namespace tbe {

// The source of any table in host memory, for rows that a GPU reads next. It cannot fail, works on
// the calling thread, and writes past the cache: a bulk copy is slow to take lines from a core.
// It is fastest where `out` is aligned to 64 bytes.
const RowSource& HostRows();

}  // namespace tbe
