// What the GPU's quantizer needs, besides LaunchQuantize, to find rows that their format loses.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/kernels.h"

namespace tbe::cuda {

// LaunchQuantize leaves this in `first_refused` if it refuses no row, but some row is tiny.
inline constexpr uint64_t kSomeRowIsTiny = ~uint64_t{1};

// Sets `counts`, in GPU memory, to the number of the call's rows that have each RowFate.
cudaError_t LaunchCountRowFates(const QuantizeParams& call, int64_t* counts, cudaStream_t stream);

}  // namespace tbe::cuda
