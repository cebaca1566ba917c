// Writing floats to the output.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "cuda/record.h"

namespace tbe::cuda {

__device__ inline uint32_t RoundPair(FloatType type, float low, float high) {
  if (type == FloatType::kF16) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

// Writes octet number `octet` of `out`, which is aligned to 16 bytes.
__device__ inline void StoreAlignedOctet(FloatType type, void* out, uint32_t octet,
                                         const float* values) {
  const auto halves = [&](FloatType to) {
    __stcg(static_cast<uint4*>(out) + octet,
           {RoundPair(to, values[0], values[1]), RoundPair(to, values[2], values[3]),
            RoundPair(to, values[4], values[5]), RoundPair(to, values[6], values[7])});
  };
  if (type == FloatType::kF16) {
    halves(FloatType::kF16);
  } else if (type == FloatType::kBf16) {
    halves(FloatType::kBf16);
  } else {
    float4* to = static_cast<float4*>(out) + uint64_t{octet} * 2;
    __stcg(to, {values[0], values[1], values[2], values[3]});
    __stcg(to + 1, {values[4], values[5], values[6], values[7]});
  }
}

// Writes the first `count` of `values`, but at most an octet, from element `place` of `out` on,
// with the widest stores that the address allows.
__device__ inline void StoreOctet(FloatType type, void* out, int place, const float* values,
                                  int count) {
  if (type == FloatType::kF32) {
    float* to = static_cast<float*>(out) + place;
    const bool aligned = reinterpret_cast<uintptr_t>(to) % 16 == 0;
#pragma unroll
    for (int i = 0; i < kOctet; i += 4) {
      if (aligned && i + 4 <= count) {
        __stcg(reinterpret_cast<float4*>(to + i),
               {values[i], values[i + 1], values[i + 2], values[i + 3]});
      } else {
#pragma unroll
        for (int j = i; j < i + 4; ++j) {
          if (j < count) __stcg(to + j, values[j]);
        }
      }
    }
    return;
  }
  uint32_t pairs[kOctet / 2];
#pragma unroll
  for (int i = 0; i < kOctet / 2; ++i) pairs[i] = RoundPair(type, values[2 * i], values[2 * i + 1]);
  uint16_t* to = static_cast<uint16_t*>(out) + place;
  const bool aligned = reinterpret_cast<uintptr_t>(to) % 8 == 0;
#pragma unroll
  for (int i = 0; i < kOctet; i += 4) {
    if (aligned && i + 4 <= count) {
      __stcg(reinterpret_cast<uint2*>(to + i), {pairs[i / 2], pairs[i / 2 + 1]});
    } else {
#pragma unroll
      for (int j = i; j < i + 4; ++j) {
        if (j < count) __stcg(to + j, static_cast<uint16_t>(pairs[j / 2] >> j % 2 * 16));
      }
    }
  }
}

}  // namespace tbe::cuda
