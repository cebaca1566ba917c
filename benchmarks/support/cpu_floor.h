// The floor of a CPU lookup: a loop that only moves the same bytes.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "benchmarks/support/segment.h"
#include "tbe/executor.h"

namespace tbe::bench {

// They differ in the cache that they prefetch into. The floor is the fastest of them.
inline constexpr int kMoveVariants = 2;

// Touches each cache line of the rows, and fills `out` with memset at the same pace.
void MoveBytes(Executor& pool, absl::Span<const Segment> segments, void* out, int64_t out_bytes,
               int variant);

}  // namespace tbe::bench
