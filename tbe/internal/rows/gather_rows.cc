#include "tbe/internal/rows/gather_rows.h"

#include <algorithm>
#include <cstring>

#include "hwy/cache_control.h"
#include "hwy/highway.h"

namespace tbe {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kLine = 64;
constexpr int kBytesInFlight = 8192;

// Rows are collected in bursts of this many before they are written. Strides are multiples of 4, so
// a burst fills whole cache lines.
constexpr int kRowsOfBurst = 16;
constexpr int kMaxBurstBytes = 16 << 10;

// Copies bytes with non-temporal writes, except for the unaligned ends.
HWY_ATTR void StreamBytes(uint8_t* to, const uint8_t* from, int64_t bytes) {
  constexpr int kVector = 16;
  const hn::FixedTag<uint8_t, kVector> d;
  int64_t at = std::min<int64_t>(-reinterpret_cast<intptr_t>(to) & (kVector - 1), bytes);
  std::memcpy(to, from, at);
  for (; at + kVector <= bytes; at += kVector) hn::Stream(hn::LoadU(d, from + at), d, to + at);
  std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace

// The rows lie far apart, so most of the time goes into waiting for
// memory, and about kBytesInFlight of them are prefetched ahead.
void GatherRows(const RowFetch& fetch) {
  const TableLayout table = fetch.table->layout;
  const int bytes = table.row_bytes();
  const int prefetched = std::min(bytes, kBytesInFlight);
  const int64_t ahead = std::max(kBytesInFlight / (bytes + kLine), 1);
  const int64_t stride = fetch.stride;
  const auto count = static_cast<int64_t>(fetch.rows.size());
  alignas(kLine) uint8_t burst[kMaxBurstBytes];
  for (int64_t i = -ahead; i < count; ++i) {
    if (i + ahead < count) {
      const uint8_t* row = table.row(fetch.rows[i + ahead]);
      for (int at = 0; at < prefetched - 4; at += kLine) __builtin_prefetch(row + at, 0, 2);
      __builtin_prefetch(row + prefetched - 1, 0, 2);
    }
    if (i < 0) continue;
    const uint8_t* row = table.row(fetch.rows[i]);
    if (stride * kRowsOfBurst > kMaxBurstBytes) {
      StreamBytes(fetch.out + i * stride, row, bytes);
      continue;
    }
    const int64_t before = i % kRowsOfBurst;
    std::memcpy(burst + before * stride, row, bytes);
    if (before + 1 == kRowsOfBurst || i + 1 == count) {
      StreamBytes(fetch.out + (i - before) * stride, burst, (before + 1) * stride);
    }
  }
  hwy::FlushStream();
}

}  // namespace tbe
