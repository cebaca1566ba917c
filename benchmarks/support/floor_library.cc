// The floor's gather kernel for peers/floor.py.
#include "benchmarks/support/gpu_kernels.h"

extern "C" int tbe_floor_variants() { return tbe::bench::kGatherVariants; }

// Returns a cudaError_t.
extern "C" int tbe_floor_gather(const tbe::bench::Segment* segments, int count, int variant,
                                cudaStream_t stream) {
  tbe::bench::LaunchGather(segments, count, variant, stream);
  return cudaGetLastError();
}
