// The kernels of swaps and updates.
#include <algorithm>

#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace tbe::cuda {
namespace {

using tuning::kThreads;

struct SomeFeatures {
  static constexpr int kMost = 4000 / sizeof(DeviceFeature);  // arguments may take 4 KiB

  DeviceFeature features[kMost];
  DeviceFeature* to;
  int count;
};

__global__ void WriteFeatures(const __grid_constant__ SomeFeatures some) {
  if (threadIdx.x < some.count) some.to[threadIdx.x] = some.features[threadIdx.x];
}

// A warp takes a piece. Lookups wait for this kernel, so all its reads cross the bus at once.
__global__ void Scatter(const ScatterPiece* pieces, int64_t count) {
  constexpr int kWords = ScatterPiece::kMaxBytes / 4 / 32;
  const int64_t number = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / 32;
  if (number >= count) return;
  const ScatterPiece piece = pieces[number];
  uint32_t words[kWords];
#pragma unroll
  for (int j = 0; j < kWords; ++j) {
    const int at = (j * 32 + threadIdx.x % 32) * 4;
    words[j] = at < piece.bytes ? *reinterpret_cast<const uint32_t*>(piece.from + at) : 0;
  }
#pragma unroll
  for (int j = 0; j < kWords; ++j) {
#pragma unroll
    for (int byte = 0; byte < 4; ++byte) {
      const int at = (j * 32 + threadIdx.x % 32) * 4 + byte;
      if (at < piece.bytes) piece.to[at] = words[j] >> 8 * byte;
    }
  }
}

}  // namespace

cudaError_t LaunchWriteFeatures(DeviceFeature* to, const DeviceFeature* from, int count,
                                cudaStream_t stream) {
  for (int first = 0; first < count; first += SomeFeatures::kMost) {
    SomeFeatures some = {{}, to + first, std::min(SomeFeatures::kMost, count - first)};
    std::copy_n(from + first, some.count, some.features);
    const cudaError_t error = Launch(WriteFeatures, 1, some, {stream, false});
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

cudaError_t LaunchScatter(const ScatterPiece* pieces, int64_t count, cudaStream_t stream) {
  return LaunchThreads(Scatter, count * 32, stream, pieces, count);
}

cudaError_t LoadRefreshKernels() { return Load(WriteFeatures, Scatter); }

}  // namespace tbe::cuda
