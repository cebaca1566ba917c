// This file declares the second pass of the GPU's quantizer, which counts the rows that their
// format loses. It is needed only if LaunchQuantize has met a tiny row (see quant/row_fate.h).
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/kernels.h"

namespace tbe::cuda {

// LaunchQuantize leaves this in `first_refused` if it refuses no row, but some row is tiny.
inline constexpr uint64_t kSomeRowIsTiny = ~uint64_t{1};

// Counts how many of the rows have each RowFate. `counts` is kRowFates values in GPU memory.
cudaError_t LaunchCountRowFates(const QuantizeParams& call, int64_t* counts, cudaStream_t stream);

}  // namespace tbe::cuda
