#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "hwy/base.h"

namespace tbe::cpu {

// Into the second-level cache, which can wait for more lines at once than the first.
HWY_INLINE void PrefetchLine(const void* byte) {
  __builtin_prefetch(byte, 0, 2);
  asm volatile("");  // GCC deletes the calls of a function that does nothing but prefetch
}

// A row is as a rule aligned to four bytes, and one of 68 then never touches a third line.
HWY_INLINE void PrefetchBytes(const uint8_t* first, int64_t count) {
  PrefetchLine(first);
  for (int64_t at = kCacheLine; at < count - 4; at += kCacheLine) PrefetchLine(first + at);
  PrefetchLine(first + count - 1);
}

template <int kCount>
HWY_INLINE void PrefetchBytes(const uint8_t* first) {
  PrefetchLine(first);
  HWY_UNROLL(8)
  for (int at = kCacheLine; at < kCount - 4; at += kCacheLine) PrefetchLine(first + at);
  PrefetchLine(first + kCount - 1);
}

}  // namespace tbe::cpu
