// This file declares how rows are gathered from a table in host memory, for a GPU to read next.
#pragma once

#include "tbe/row_source.h"

namespace tbe {

// Returns a source that fetches from any table in host memory. It cannot fail, and works on the
// calling thread. It uses non-temporal writes, which bypass the processor's caches, because
// a copy to the GPU is slow to read data that a core still holds. It is fastest if `out` is aligned
// to 64 bytes.
const RowSource& HostRows();

}  // namespace tbe
