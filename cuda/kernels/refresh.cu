// This file has the kernels that change what lookups read. They write the features of a context
// after a swap, and the rows of a table in an update.
#include <algorithm>
#include <cstring>

#include "cuda/kernels/graph_gate.cuh"
#include "cuda/kernels/kernels.h"
#include "cuda/kernels/launch.cuh"

namespace tbe::cuda {
namespace {

// SomeWords holds as many words as fit in the arguments of one kernel.
struct SomeWords {
  static constexpr int kMost = 1000;  // The limit is 4 KiB.

  uint32_t words[kMost];
  uint32_t* to;
  int count;
};

// A lane copies one word.
__global__ void WriteWords(const __grid_constant__ SomeWords some) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < some.count) some.to[i] = some.words[i];
}

// The kernel has one block, which closes the context's gate while it copies. A lane copies whole
// features.
__global__ void SwitchFeatures(ControlBlock* control, DeviceFeature* to, const DeviceFeature* from,
                               int count) {
  gate::Close(&control, 1);
  for (int f = threadIdx.x; f < count; f += kThreads) to[f] = from[f];
  gate::Open(&control, 1);
}

// Copies one piece from host memory. A whole warp calls it, and a lane copies every 32nd word.
__device__ void WritePiece(ScatterPiece piece) {
  constexpr int kWords = ScatterPiece::kMaxBytes / 4 / 32;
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

// A warp owns one piece, and a block four. Lookups wait for this kernel, so it has enough warps to
// read all the pieces from host memory at once.
__global__ void Scatter(const ScatterPiece* pieces, int64_t count) {
  const int64_t number = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / 32;
  if (number < count) WritePiece(pieces[number]);
}

__device__ void AwaitCount(const volatile AtomicWord& counter, int64_t count) {
  while (threadIdx.x == 0 && counter != count) __nanosleep(200);
  __syncthreads();
}

// This is Scatter for tables that captured lookups read. The first block to start closes the gates,
// and opens them when all the pieces are written. A warp owns one piece at a time, and takes the
// next from a shared counter. So the kernel ends even if lookups that wait at the gates keep the
// other blocks from starting.
__global__ void ScatterBetweenReplays(const ScatterPiece* pieces, int64_t count,
                                      ControlBlock* const* controls, int control_count,
                                      UpdateProgress* progress) {
  const bool is_first = __syncthreads_or(threadIdx.x == 0 && atomicAdd(&progress->blocks, 1) == 0);
  if (is_first) {
    gate::Close(controls, control_count);
    if (threadIdx.x == 0) atomicExch(&progress->gates_are_closed, 1);
  } else {
    AwaitCount(progress->gates_are_closed, 1);
  }
  const bool counts = threadIdx.x % 32 == 0;
  int64_t written = 0;
  for (;; ++written) {
    const int64_t number = __shfl_sync(~0U, counts ? atomicAdd(&progress->pieces_taken, 1) : 0, 0);
    if (number >= count) break;
    WritePiece(pieces[number]);
  }
  __threadfence();
  __syncwarp();
  if (counts) atomicAdd(&progress->pieces_written, written);
  if (!is_first) return;
  __syncwarp();
  AwaitCount(progress->pieces_written, count);
  gate::Open(controls, control_count);
}

}  // namespace

cudaError_t LaunchWriteWords(void* to, const void* from, int64_t bytes, cudaStream_t stream) {
  const int64_t count = bytes / sizeof(uint32_t);
  for (int64_t first = 0; first < count; first += SomeWords::kMost) {
    SomeWords some = {{},
                      static_cast<uint32_t*>(to) + first,
                      static_cast<int>(std::min<int64_t>(SomeWords::kMost, count - first))};
    std::memcpy(some.words, static_cast<const uint32_t*>(from) + first,
                some.count * sizeof(uint32_t));
    const cudaError_t error = LaunchThreads(WriteWords, some.count, stream, some);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

cudaError_t LaunchScatter(const ScatterPiece* pieces, int64_t count, cudaStream_t stream) {
  return LaunchThreads(Scatter, count * 32, stream, pieces, count);
}

cudaError_t LaunchScatterBetweenReplays(const ScatterPiece* pieces, int64_t count,
                                        ControlBlock* const* controls, int control_count,
                                        const Occupancy& occupancy, cudaStream_t stream) {
  UpdateProgress* progress = &controls[0]->update;
  const cudaError_t error = cudaMemsetAsync(progress, 0, sizeof(*progress), stream);
  if (error != cudaSuccess) return error;
  // The blocks wait for lookups under way, and so must leave room for those.
  const int64_t threads = std::min<int64_t>(count * 32, occupancy.multiprocessors * 2 * kThreads);
  return LaunchThreads(ScatterBetweenReplays, threads, stream, pieces, count, controls,
                       control_count, progress);
}

cudaError_t LaunchSwitchFeatures(ControlBlock* control, DeviceFeature* to,
                                 const DeviceFeature* from, int count, cudaStream_t stream) {
  return LaunchThreads(SwitchFeatures, kThreads, stream, control, to, from, count);
}

cudaError_t LoadRefreshKernels() {
  return Load(WriteWords, SwitchFeatures, Scatter, ScatterBetweenReplays);
}

}  // namespace tbe::cuda
