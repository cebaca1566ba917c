// This file exports the kernel of the GPU's floor (gpu_kernels.h) as C functions, so that
// peers/floor.py can call it through ctypes.
#include "benchmarks/support/gpu_kernels.h"

extern "C" int tbe_floor_variants() { return tbe::bench::kGatherVariants; }

// Returns a cudaError_t.
extern "C" int tbe_floor_gather(const tbe::bench::Segment* segments, int count, int variant,
                                cudaStream_t stream) {
  tbe::bench::LaunchGather(segments, count, variant, stream);
  return cudaGetLastError();
}
