// This file implements the loop that gives the floor of a CPU lookup. See cpu_floor.h.
#include "benchmarks/support/cpu_floor.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace tbe::bench {
namespace {

constexpr int kCacheLine = 64;
constexpr int64_t kPieceRows = 2048;  // what a thread takes at a time
constexpr int64_t kRowsPerFill = 16;

template <int kLocality>
void TouchRows(const Segment& segment, int64_t begin, int64_t end) {
  constexpr int kAhead = 32;
  const int last = segment.row_bytes - 1;
  const auto row_at = [&](int64_t i) {
    return segment.table + (segment.rows != nullptr ? segment.rows[i] : i) * segment.row_bytes;
  };
  unsigned digest = 0;
  for (int64_t i = begin; i < end; ++i) {
    const uint8_t* ahead = row_at(std::min<int64_t>(i + kAhead, segment.count - 1));
    const uint8_t* row = row_at(i);
    for (int at = 0; at < last; at += kCacheLine) {
      __builtin_prefetch(ahead + at, 0, kLocality);
      digest += row[at];
    }
    __builtin_prefetch(ahead + last, 0, kLocality);
    digest += row[last];
  }
  asm volatile("" : : "r"(digest));
}

}  // namespace

void MoveBytes(Executor& pool, absl::Span<const Segment> segments, void* out, int64_t out_bytes,
               int variant) {
  int64_t rows = 0;
  for (const Segment& segment : segments) rows += segment.count;
  const double bytes_per_row = static_cast<double>(out_bytes) / static_cast<double>(rows);
  const auto place_of = [&](int64_t row) {
    return static_cast<int64_t>(static_cast<double>(row) * bytes_per_row);
  };
  const auto touch = variant == 0 ? TouchRows<3> : TouchRows<2>;
  std::atomic<int64_t> next = 0;
  pool.Run(rows > kPieceRows ? pool.concurrency() : 1, [&](int /*worker*/) {
    const Segment* segment = segments.data();
    int64_t start = 0;  // of `segment`, among all the rows
    for (int64_t at = next.fetch_add(kPieceRows); at < rows; at = next.fetch_add(kPieceRows)) {
      const int64_t end = std::min(at + kPieceRows, rows);
      while (at < end) {
        for (; start + segment->count <= at; ++segment) start += segment->count;
        const int64_t step = out_bytes == 0 ? kPieceRows : kRowsPerFill;
        const int64_t stop = std::min({at + step, end, start + segment->count});
        touch(*segment, at - start, stop - start);
        if (out_bytes != 0) {
          std::memset(static_cast<char*>(out) + place_of(at), 0, place_of(stop) - place_of(at));
        }
        at = stop;
      }
    }
  });
}

}  // namespace tbe::bench
