// A RowSource supplies the rows of remote tables, which an engine fetches for each lookup instead
// of holding them. The client of a Valkey or Redis cluster is one. To serve rows from storage of
// your own, implement RowSource and set Table::source (tbe/model.h).
//
// A source only hands over packed rows. The engine does all the arithmetic, so the output has the
// same bits as if the table were in memory.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/model.h"

namespace tbe {

// A RowFetch asks for some rows of one table. The engine owns all that it points to, which is valid
// only during the call of Fetch.
struct RowFetch {
  // The source tells its tables apart by `table->number_in_source`.
  const Table* table;

  // These are row numbers, each below the table's count of rows. A number may occur more than once.
  absl::Span<const uint32_t> rows;

  // The source writes the row `rows[i]` to `out + i * stride`. The stride is at least the size of a
  // packed row, and it does not matter what the bytes between the rows hold afterwards.
  uint8_t* out;
  int stride;
};

// A Publication identifies one version of a source's model.
struct Publication {
  int64_t order = 0;      // This is higher for a version that was published later.
  std::string name = {};  // This stands for the version in a message.
};

// A RowSource holds one version of a model's rows, which never change. To change them, offer a new
// model through Successor. Any number of threads may call it at once, so it must be thread-safe.
class RowSource {
 public:
  virtual ~RowSource() = default;

  // Writes all the rows that are asked for, and blocks until that is done. An engine calls it once
  // for each lookup. If it returns an error, the lookup fails with that, and ignores the outputs.
  // OutOfRange becomes Internal, because callers take it for a bad id and use the rest of the
  // output. A slow Fetch should call CheckCancelled (tbe/cancel.h), which ends the fetch of a
  // dropped ticket.
  virtual absl::Status Fetch(absl::Span<const RowFetch> fetches) const = 0;

  // Returns the model that has replaced this one, or none. An engine asks every
  // kFollowMilliseconds, on a thread of its own, and swaps the new model in. It also asks at once
  // when Fetch returns DataLoss, because this version's rows may have been deleted. It then repeats
  // the lookup in the new model.
  virtual absl::StatusOr<std::optional<Model>> Successor() const { return std::nullopt; }

  // Returns which version this is. An engine follows a successor even if that was published before
  // this version, as after a server has restarted from an old snapshot, but then it logs a warning.
  virtual Publication publication() const { return {}; }

  // Returns how long one lookup may take, from LookupStart() on and including such repeats. The
  // engine uses this only to limit its wait for the new model after a DataLoss. It never interrupts
  // Fetch, so Fetch must itself return an error once LookupStart() + deadline() has passed.
  virtual std::chrono::milliseconds deadline() const { return std::chrono::seconds(3); }

  // A source that has a cache of its own reports here how many rows of a table Fetch has found in
  // it, and how much memory it takes. Engine::Stats passes both on.
  virtual int64_t cache_hits(const Table& /*table*/) const { return 0; }
  virtual int64_t cache_bytes() const { return 0; }
};

inline constexpr int kFollowMilliseconds = 250;

// Returns the time at which the lookup began for which this thread is fetching rows, or the present
// time if there is no such lookup. A source counts its deadline from this time, so that repeating a
// lookup does not extend the deadline.
std::chrono::steady_clock::time_point LookupStart();

// Copies the `count` packed rows that begin with row `first` to `out`, `table.layout.stride` bytes
// apart. The table may be in host memory, streamed or remote. The caller owns `out`, and any number
// of calls may run at once. A table on a GPU, or a row that the table lacks, is InvalidArgument.
absl::Status ReadRows(const Table& table, int64_t first, int64_t count, uint8_t* out);

}  // namespace tbe
