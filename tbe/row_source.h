// The one interface under the engines for rows that stay elsewhere: on the host, or in a cluster. A
// source hands over packed rows and no more: the engine pools them, so the bits are the same.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/model.h"

namespace tbe {

// Rows of one table, and where they go.
struct RowFetch {
  const Table* table;
  absl::Span<const uint32_t> rows;  // row numbers, each below the table's count. They may repeat
  uint8_t* out;                     // the caller's. Row i goes to `out + i * stride`
  int stride;                       // at least the size of a row; the padding is unspecified
};

// One version of a model's rows, which never change. Any number of threads may call it at once.
class RowSource {
 public:
  virtual ~RowSource() = default;

  // Blocks until all the rows are there, or returns why one is not; the outputs are then
  // unspecified. An engine calls it once for each lookup. Table::number_in_source tells the tables.
  virtual absl::Status Fetch(absl::Span<const RowFetch> fetches) const = 0;

  // The model that has replaced this one, if any. An engine asks every kFollowMilliseconds, on a
  // thread of its own, and swaps it in. It also asks at once when Fetch returns DataLoss, since
  // this version's rows may have been deleted, and then tries the lookup again in the successor.
  virtual absl::StatusOr<std::optional<Model>> Successor() const { return std::nullopt; }

  // How long one lookup may take, counted from LookupStart(), with such further tries.
  virtual std::chrono::milliseconds deadline() const { return std::chrono::seconds(3); }

  // The rows that Fetch found in a cache of its own, and the memory of that cache.
  virtual int64_t cache_hits(const Table& /*table*/) const { return 0; }
  virtual int64_t cache_bytes() const { return 0; }
};

inline constexpr int kFollowMilliseconds = 250;

// When the lookup began for which this thread is fetching rows, or the present time if there is no
// such lookup. A source counts its deadline from here, so that further tries do not extend it.
std::chrono::steady_clock::time_point LookupStart();

// Copies `count` rows from row `first` on to `out`, `table.layout.stride` bytes apart, from
// wherever the table has them, except from a GPU. Any number of calls may run at once.
absl::Status ReadRows(const Table& table, int64_t first, int64_t count, uint8_t* out);

}  // namespace tbe
