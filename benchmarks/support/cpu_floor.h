// The floor of a CPU lookup is the time of a loop that reads the same rows and fills the same
// output, but computes nothing. It shows how close the lookup is to the speed of the memory.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "benchmarks/support/segment.h"
#include "tbe/executor.h"

namespace tbe::bench {

// MoveBytes has this many variants, which prefetch into different levels of the cache. The floor is
// the time of the fastest.
inline constexpr int kMoveVariants = 2;

// Touches each cache line of the rows, and fills `out` with memset at the same pace.
void MoveBytes(Executor& pool, absl::Span<const Segment> segments, void* out, int64_t out_bytes,
               int variant);

}  // namespace tbe::bench
