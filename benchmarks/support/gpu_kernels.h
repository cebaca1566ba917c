// These are the benchmarks' own kernels, which make random data and measure the floor of a lookup.
// Each function queues a launch, and leaves any failure for cudaGetLastError to report.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "benchmarks/support/segment.h"
#include "benchmarks/support/synthetic.h"

namespace tbe::bench {

void LaunchFillRows(const RandomRows& source, int64_t rows, uint8_t* to);
void LaunchFillIds(const IdSource& source, int64_t count, int32_t* to);
void LaunchEmpty(cudaStream_t stream);

// LaunchGather reads every byte of the rows and does nothing with them. Its variants differ in how
// they spread the rows over threads, and the floor is the time of the fastest. It takes one launch
// for each 16 segments.
inline constexpr int kGatherVariants = 8;
void LaunchGather(const Segment* segments, int count, int variant, cudaStream_t stream);

}  // namespace tbe::bench
