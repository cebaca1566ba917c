// Writing floats to the output.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "cuda/kernels/row_shape.h"

namespace tbe::cuda {

__device__ inline uint32_t RoundPair(FloatType type, float low, float high) {
  if (type == FloatType::kF16) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

// An octet as FP16 or BF16.
__device__ inline uint4 RoundOctet(FloatType type, const float* values) {
  const auto round = [&](FloatType to) -> uint4 {
    return {RoundPair(to, values[0], values[1]), RoundPair(to, values[2], values[3]),
            RoundPair(to, values[4], values[5]), RoundPair(to, values[6], values[7])};
  };
  return type == FloatType::kF16 ? round(FloatType::kF16) : round(FloatType::kBf16);
}

// Writes kCount octets of `out`, which is aligned to 16 bytes: number `first`, and then every
// kStep-th, as long as they are among the next `room`.
template <int kCount, int kStep>
__device__ __forceinline__ void StoreAlignedOctets(FloatType type, void* out, uint32_t first,
                                                   int room, const float* values) {
  if (type == FloatType::kF32) {
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) {
      const float* quad = values + 4 * i;
      float4* to = static_cast<float4*>(out) + uint64_t{first} * 2 + i / 2 * 2 * kStep + i % 2;
      if (i / 2 * kStep < room) __stcg(to, {quad[0], quad[1], quad[2], quad[3]});
    }
    return;
  }
  const auto store = [&](FloatType to) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const uint4 octet = RoundOctet(to, values + k * kOctet);
      if (k * kStep < room) __stcg(static_cast<uint4*>(out) + first + k * kStep, octet);
    }
  };
  type == FloatType::kF16 ? store(FloatType::kF16) : store(FloatType::kBf16);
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
  const uint4 rounded = RoundOctet(type, values);
  const uint32_t pairs[] = {rounded.x, rounded.y, rounded.z, rounded.w};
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

// Room for an octet of FP32 from each lane of a warp, at any offset from 16 bytes.
using WarpStage = uint4[2 * 32 + 1];

// The lanes of a warp have consecutive stretches of the output: `count` elements, at most an octet,
// from `place` on. Stored as they are, those would each fill a part of a sector, so they pass
// through shared memory and leave as aligned 16-byte stores. Every lane of the warp calls it.
template <typename Element>
__device__ __forceinline__ void StoreTogether(Element* out, int place,
                                              const uint32_t (&values)[kOctet], int count,
                                              WarpStage& stage) {
  constexpr int kPerVector = sizeof(uint4) / sizeof(Element);
  const int lane = threadIdx.x % 32;
  const int warp_place = __shfl_sync(~0U, place, 0);
  const int begin = reinterpret_cast<uintptr_t>(out + warp_place) / sizeof(Element) % kPerVector;
  const int own = begin + place - warp_place;
  const int end = __shfl_sync(~0U, own + count, 31);
  Element* staged = reinterpret_cast<Element*>(stage);
  Element* to = out + warp_place - begin;

  if (sizeof(Element) == 4 && __all_sync(~0U, own % kPerVector == 0 && count == kOctet)) {
    stage[own / kPerVector] = {values[0], values[1], values[2], values[3]};
    stage[own / kPerVector + 1] = {values[4], values[5], values[6], values[7]};
  } else {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (i < count) staged[own + i] = values[i];
    }
  }
  __syncwarp();
  const int whole_begin = begin == 0 ? 0 : kPerVector;
  const int whole_end = end & -kPerVector;
#pragma unroll
  for (int i = 0; i < kOctet / kPerVector; ++i) {
    const int at = whole_begin + (lane + 32 * i) * kPerVector;
    if (at < whole_end)
      __stcg(reinterpret_cast<uint4*>(to + at), *reinterpret_cast<uint4*>(staged + at));
  }
  // The first lanes take what comes before the whole vectors, and the next ones what comes after.
  const int at = lane < kPerVector ? lane : max(whole_begin, whole_end) + lane - kPerVector;
  if (at >= begin && at < (lane < kPerVector ? min(whole_begin, end) : end))
    __stcg(to + at, staged[at]);
  __syncwarp();
}

__device__ __noinline__ inline void StoreFloatsOfWarp(uint32_t* out, int place, uint4 low,
                                                      uint4 high, int count, WarpStage& stage) {
  StoreTogether(out, place, {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, count,
                stage);
}

__device__ __noinline__ inline void StoreHalvesOfWarp(uint16_t* out, int place, uint4 pairs,
                                                      int count, WarpStage& stage) {
  StoreTogether(out, place,
                {pairs.x, pairs.x >> 16, pairs.y, pairs.y >> 16, pairs.z, pairs.z >> 16, pairs.w,
                 pairs.w >> 16},
                count, stage);
}

// StoreTogether, for any type. It is called from many places, so its body is out of line.
__device__ inline void StoreOctetsOfWarp(FloatType type, void* out, int place, const float* values,
                                         int count, WarpStage& stage) {
  if (type == FloatType::kF32) {
    uint4 quads[2];
    memcpy(quads, values, sizeof(quads));
    StoreFloatsOfWarp(static_cast<uint32_t*>(out), place, quads[0], quads[1], count, stage);
  } else {
    StoreHalvesOfWarp(static_cast<uint16_t*>(out), place, RoundOctet(type, values), count, stage);
  }
}

}  // namespace tbe::cuda
