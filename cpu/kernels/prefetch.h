// This file has the prefetches with which the CPU asks for rows and ids before it needs them.
#pragma once

#include <algorithm>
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

// A RowStartPrefetcher asks for the first cache lines of several rows at once. A core walks the
// page tables only for the prefetches that are in its window of instructions, and decoding one wide
// row of codes nearly fills that window. This helps only with very short bags of tables in memory,
// and does nothing otherwise. In a longer bag, the first tile's pass prefetches many rows anyway.
class RowStartPrefetcher {
 public:
  RowStartPrefetcher(const RowList& list, const BagList& bags)
      : later_rows_(list.rows + list.prefetching.ahead),
        count_(std::min(bags.offsets[bags.count], bags.limit) - bags.offsets[0]),
        next_(list.prefetching.from_memory && !bags.MeanLengthReaches(4) ? 0 : INT64_MAX) {}

  // The kernel calls this before it reads a bag that begins at row `i`.
  HWY_INLINE void Reach(int64_t i) {
    constexpr int kRowsAtOnce = 16;
    if (i < next_) return;
    next_ = std::min(i + kRowsAtOnce, count_);
    for (; i < next_; ++i) PrefetchLine(later_rows_[i]);
  }

 private:
  const uint8_t* const* later_rows_;
  int64_t count_;
  int64_t next_;  // The rows before this one need no more prefetching.
};

}  // namespace tbe::cpu
