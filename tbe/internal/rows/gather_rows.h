// This file declares how rows are gathered from a table in host memory, for a GPU to read next.
#pragma once

#include "tbe/row_source.h"

namespace tbe {

// Copies rows of a table in host memory, on the calling thread. It writes with non-temporal stores,
// which bypass the processor's caches, because a copy to the GPU is slow to read data that a core
// still holds. It is fastest if `out` is aligned to 64 bytes.
void GatherRows(const RowFetch& fetch);

}  // namespace tbe
