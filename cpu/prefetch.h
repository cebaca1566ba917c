#pragma once

#include <cstdint>

#include "tbe/cpu/kernels.h"

namespace tbe::cpu {

// Into the second-level cache, which can wait for more lines at once than the first.
__attribute__((always_inline)) inline void PrefetchLine(const uint8_t* byte) {
  __builtin_prefetch(byte, 0, 2);
}

// A row is as a rule aligned to four bytes, and one of 68 then never touches a third line.
__attribute__((always_inline)) inline void PrefetchRow(const uint8_t* row, int64_t bytes) {
  PrefetchLine(row);
  for (int64_t at = kCacheLine; at < bytes - 4; at += kCacheLine) PrefetchLine(row + at);
  PrefetchLine(row + bytes - 1);
}

template <int kBytes>
__attribute__((always_inline)) inline void PrefetchRow(const uint8_t* row) {
  PrefetchLine(row);
#pragma GCC unroll 8
  for (int at = kCacheLine; at < kBytes - 4; at += kCacheLine) PrefetchLine(row + at);
  PrefetchLine(row + kBytes - 1);
}

}  // namespace tbe::cpu
