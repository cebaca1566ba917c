// This file has the small tools of the pooled kernel that know nothing of embeddings: the numbers
// of threads, quick divisions, and sums over a warp or a block.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "cuda/kernels/tuning.h"

namespace tbe::cuda {

using tuning::kThreads;
inline constexpr int kWarps = kThreads / 32;

// Returns threadIdx.x. The optimizer cannot see that it is always the same, or it would compute all
// that follows from it once, and then spill the results to make room for the rows.
__device__ inline uint32_t Thread() {
  uint32_t thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

__device__ inline int Lane() { return Thread() % 32; }

// This is atomicAdd for shared memory. That function would first add up the values of a warp, which
// takes more instructions than it saves here.
__device__ __forceinline__ int AddInShared(int32_t& counter, int value) {
  asm volatile("atom.shared.add.s32 %0, [%1], %0;"
               : "+r"(value)
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(&counter)))
               : "memory");
  return value;
}

// Returns about 1 / value, in one instruction.
__device__ inline float Inverse(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Divides small numbers, which a float holds exactly. It is several times faster than `/`.
__device__ inline int DivideSmall(int dividend, int divisor) {
  return __float2int_rz((dividend + 0.5F) * Inverse(divisor));
}

// Returns the sum of `value` in this lane and in those before it. A whole warp calls it.
__device__ __forceinline__ uint32_t SumOfLanesUpTo(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    asm volatile(
        "{.reg .pred p; .reg .b32 lower; shfl.sync.up.b32 lower|p, %0, %1, 0, -1;"
        " @p add.u32 %0, %0, lower;}"
        : "+r"(value)
        : "r"(distance));
  }
  return value;
}

// Returns the sum of `value` over the block, and sets `before` to that over the earlier threads.
// Every thread calls it. `sums` is shared memory for one value from each warp.
template <typename T>
__device__ __forceinline__ T SumOverBlock(T value, T* sums, T& before) {
  T through = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T lower = __shfl_up_sync(~0U, through, distance);
    if (threadIdx.x % 32 >= distance) through += lower;
  }
  __syncthreads();
  if (threadIdx.x % 32 == 31) sums[threadIdx.x / 32] = through;
  __syncthreads();
  T sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp == threadIdx.x / 32) before = sum + through - value;
    sum += sums[warp];
  }
  return sum;
}

}  // namespace tbe::cuda
