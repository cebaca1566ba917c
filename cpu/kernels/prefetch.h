// This file has the prefetches with which the CPU asks for rows and ids before it needs them.
#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "hwy/base.h"

namespace tbe::cpu {

// Prefetches into the second-level cache, which can wait for more cache lines at once than the
// first.
HWY_INLINE void PrefetchLine(const void* byte) {
  __builtin_prefetch(byte, 0, 2);
  asm volatile("");  // Otherwise GCC deletes calls of a function that only prefetches.
}

// Prefetches `count` bytes. The loop stops 4 bytes early because rows are usually aligned to 4
// bytes. A row of 68 bytes then touches only two cache lines, and needs only two prefetches.
HWY_INLINE void PrefetchBytes(const uint8_t* first, int64_t count) {
  PrefetchLine(first);
  for (int64_t at = kCacheLine; at < count - 4; at += kCacheLine) PrefetchLine(first + at);
  PrefetchLine(first + count - 1);
}

// This does the same for a constant count, with no loop left at run time.
template <int kCount>
HWY_INLINE void PrefetchBytes(const uint8_t* first) {
  PrefetchLine(first);
  HWY_UNROLL(8)
  for (int at = kCacheLine; at < kCount - 4; at += kCacheLine) PrefetchLine(first + at);
  PrefetchLine(first + kCount - 1);
}

}  // namespace tbe::cpu
