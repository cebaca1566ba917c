// This file declares the cache that keeps the most used rows of disk and remote tables in host
// memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/memory.h"

namespace tbe {

// A RowCache holds rows of any size in a fixed amount of memory. Rows are appended to a ring
// buffer, in which they overwrite the oldest. A row that is found in the oldest quarter of the ring
// is appended again, so rows that are in use stay. Any number of threads may use the cache at once.
class RowCache {
 public:
  // A Row is a row to be found or inserted. The caller owns `data`. A key must stand for the same
  // bytes for ever, because nothing is ever invalidated.
  struct Row {
    uint64_t key;
    uint8_t* data;
    int32_t bytes;
    bool found = false;
  };

  // Returns a cache of at most `bytes` bytes, with an index that suits rows of `typical_row_bytes`.
  // It returns null if `bytes` is too little to be of use.
  static absl::StatusOr<std::unique_ptr<RowCache>> Create(int64_t bytes, int64_t typical_row_bytes,
                                                          std::shared_ptr<Allocator> allocator);

  // Copies out the rows that it has, and marks them found.
  void Find(absl::Span<Row> rows);

  // Copies in the rows that are not marked found.
  void Insert(absl::Span<Row> rows);

  int64_t bytes() const { return memory_.size(); }

 private:
  class Shard;

  RowCache() = default;

  // Calls `visit` for each row that is not marked found, with the row's shard locked. It goes shard
  // by shard, so that one lock serves many rows.
  template <typename Visit>
  void ForEachNotFound(absl::Span<Row> rows, const Visit& visit);

  Buffer memory_;
  std::vector<std::shared_ptr<Shard>> shards_;
};

}  // namespace tbe
