// This file rounds floats to the output's type and stores them. It has three writers: for aligned
// octets, for one octet at any address, and for the octets of a whole warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "quant/dispatch.h"
#include "quant/octets.h"

namespace tbe::cuda {

// Rounds two floats to a 16-bit type, and returns them in one word.
template <FloatType kType>
__device__ uint32_t RoundPair(float low, float high) {
  if constexpr (kType == FloatType::kF16) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    static_assert(kType == FloatType::kBf16, "the GPU cannot write this type");
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// Rounds an octet to `type`, which must not be FP32. Each writer below has one path for FP32, and
// passes every other type through here. So a new type that they cannot write fails to compile here.
__device__ inline uint4 RoundOctet(FloatType type, const float* values) {
  static_assert(kFloatTypes[0] == FloatType::kF32);
  return Dispatch<kFloatTypes, /*kIndex=*/1>(type, [&](auto known) -> uint4 {
    constexpr FloatType kType = decltype(known)::value;
    static_assert(SizeOf(kType) == 2, "the GPU's writers need a path for a type of this size");
    return {RoundPair<kType>(values[0], values[1]), RoundPair<kType>(values[2], values[3]),
            RoundPair<kType>(values[4], values[5]), RoundPair<kType>(values[6], values[7])};
  });
}

// Writes up to kCount octets to `out`, which is aligned to 16 bytes. They become octet number
// `first` of the output and every kStep-th after it. Those that would lie `room` or more octets
// after `first` are left out.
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
  Dispatch<kFloatTypes, /*kIndex=*/1>(type, [&](FloatType to) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const uint4 octet = RoundOctet(to, values + k * kOctet);
      if (k * kStep < room) __stcg(static_cast<uint4*>(out) + first + k * kStep, octet);
    }
  });
}

// Writes the first `count` of `values`, but at most an octet, from element `place` of `out` on. It
// uses the widest stores that the address allows.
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

// A WarpBuffer is shared memory with room for an octet of FP32 from each lane of a warp, at any
// offset from a 16-byte boundary.
using WarpBuffer = uint4[2 * 32 + 1];

// Writes the octets of a whole warp, all of whose lanes must call it. Each lane has `count`
// elements, at most an octet, for the output from `place` on, and the lanes' parts follow one
// another. If each lane stored its own, every store would fill only a part of a 32-byte sector of
// memory. So the elements pass through shared memory, and leave as aligned 16-byte stores.
template <typename Element>
__device__ __forceinline__ void StoreTogether(Element* out, int place,
                                              const uint32_t (&values)[kOctet], int count,
                                              WarpBuffer& buffer) {
  constexpr int kPerVector = sizeof(uint4) / sizeof(Element);
  const int lane = threadIdx.x % 32;
  const int warp_place = __shfl_sync(~0U, place, 0);
  const int begin = reinterpret_cast<uintptr_t>(out + warp_place) / sizeof(Element) % kPerVector;
  const int own = begin + place - warp_place;
  const int end = __shfl_sync(~0U, own + count, 31);
  Element* elements = reinterpret_cast<Element*>(buffer);
  Element* to = out + warp_place - begin;

  if (sizeof(Element) == 4 && __all_sync(~0U, own % kPerVector == 0 && count == kOctet)) {
    buffer[own / kPerVector] = {values[0], values[1], values[2], values[3]};
    buffer[own / kPerVector + 1] = {values[4], values[5], values[6], values[7]};
  } else {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (i < count) elements[own + i] = values[i];
    }
  }
  __syncwarp();
  const int whole_begin = begin == 0 ? 0 : kPerVector;
  const int whole_end = end & -kPerVector;
#pragma unroll
  for (int i = 0; i < kOctet / kPerVector; ++i) {
    const int at = whole_begin + (lane + 32 * i) * kPerVector;
    if (at < whole_end)
      __stcg(reinterpret_cast<uint4*>(to + at), *reinterpret_cast<uint4*>(elements + at));
  }
  // The first lanes take what comes before the whole vectors, and the next ones what comes after.
  const int at = lane < kPerVector ? lane : max(whole_begin, whole_end) + lane - kPerVector;
  if (at >= begin && at < (lane < kPerVector ? min(whole_begin, end) : end))
    __stcg(to + at, elements[at]);
  __syncwarp();
}

__device__ __noinline__ inline void StoreFloatsOfWarp(uint32_t* out, int place, uint4 low,
                                                      uint4 high, int count, WarpBuffer& buffer) {
  StoreTogether(out, place, {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, count,
                buffer);
}

__device__ __noinline__ inline void StoreHalvesOfWarp(uint16_t* out, int place, uint4 pairs,
                                                      int count, WarpBuffer& buffer) {
  StoreTogether(out, place,
                {pairs.x, pairs.x >> 16, pairs.y, pairs.y >> 16, pairs.z, pairs.z >> 16, pairs.w,
                 pairs.w >> 16},
                count, buffer);
}

// Rounds a lane's octet to `type`, and writes it with StoreTogether. Every Decoder's loop calls
// this several times, so the two functions above keep most of its code out of line.
__device__ inline void StoreOctetsOfWarp(FloatType type, void* out, int place, const float* values,
                                         int count, WarpBuffer& buffer) {
  if (type == FloatType::kF32) {
    uint4 quads[2];
    memcpy(quads, values, sizeof(quads));
    StoreFloatsOfWarp(static_cast<uint32_t*>(out), place, quads[0], quads[1], count, buffer);
  } else {
    StoreHalvesOfWarp(static_cast<uint16_t*>(out), place, RoundOctet(type, values), count, buffer);
  }
}

}  // namespace tbe::cuda
