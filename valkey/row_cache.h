// Hot rows of any size, in a fixed amount of memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/memory.h"

namespace tbe::valkey {

// Rows are appended to a ring, which overwrites the oldest. One that is found in the last part of
// its life is appended again, so rows in use stay. Any number of threads may use it.
class RowCache {
 public:
  struct Row {
    uint64_t key;  // stands for the same bytes for ever
    uint8_t* data;
    int32_t bytes;
    bool found = false;
  };

  // Takes at most `bytes`, with an index that suits rows of `typical_row_bytes`. Null if that is
  // too little to be of use.
  static absl::StatusOr<std::unique_ptr<RowCache>> Create(int64_t bytes, int64_t typical_row_bytes,
                                                          std::shared_ptr<Allocator> allocator);

  // Copies out the rows that it has, and marks them found.
  void Find(absl::Span<Row> rows);

  // Copies in the rows that are not marked found.
  void Insert(absl::Span<Row> rows);

  int64_t bytes() const { return memory_.size(); }

 private:
  class Shard;

  RowCache(Buffer memory, int shards, int64_t typical_row_bytes);

  // Shard by shard, so that one lock serves many rows.
  template <typename Visit>
  void ForEachNotFound(absl::Span<Row> rows, const Visit& visit);

  Buffer memory_;
  std::vector<std::shared_ptr<Shard>> shards_;
};

}  // namespace tbe::valkey
