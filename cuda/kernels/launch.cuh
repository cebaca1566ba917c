#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/tuning.h"

namespace tbe::cuda {

template <typename Arguments>
cudaError_t Launch(void (*kernel)(Arguments), dim3 blocks, const Arguments& arguments,
                   LaunchTarget queue) {
  cudaLaunchAttribute overlap = {};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = blocks;
  config.blockDim = dim3(tuning::kThreads);
  config.stream = queue.stream;
  config.attrs = &overlap;
  config.numAttrs = queue.overlap_launch ? 1 : 0;
  return cudaLaunchKernelEx(&config, kernel, arguments);
}

// At least so many threads, for a kernel that waits for the one before it in the usual way.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchThreads(void (*kernel)(Parameters...), int64_t threads, cudaStream_t stream,
                          const Arguments&... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3((threads + tuning::kThreads - 1) / tuning::kThreads);
  config.blockDim = dim3(tuning::kThreads);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename... Kernels>
cudaError_t Load(Kernels... kernels) {
  cudaFuncAttributes attributes;
  cudaError_t error = cudaSuccess;
  ((error = error != cudaSuccess ? error : cudaFuncGetAttributes(&attributes, kernels)), ...);
  return error;
}

// With LaunchTarget::overlap_launch a kernel starts while the one before it still runs, which hides
// the cost of launching. It must call this before it reads or writes any global memory.
__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace tbe::cuda
