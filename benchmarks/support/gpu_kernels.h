// The benchmarks' own kernels. Each function queues one launch, and leaves a failure for
// cudaGetLastError.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "benchmarks/support/segment.h"
#include "benchmarks/support/synthetic.h"

namespace tbe::bench {

void LaunchFillRows(const RandomRows& source, int64_t rows, uint8_t* to);
void LaunchFillIds(const IdSource& source, int64_t count, int32_t* to);
void LaunchEmpty(cudaStream_t stream);

// Reads every byte of the rows and does nothing with them. The variants differ in how they spread
// the rows over threads; the floor is the fastest. Past 16 segments it takes more launches.
inline constexpr int kGatherVariants = 8;
void LaunchGather(const Segment* segments, int count, int variant, cudaStream_t stream);

}  // namespace tbe::bench
