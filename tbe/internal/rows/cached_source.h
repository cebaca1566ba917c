// A CachedSource is a RowSource that keeps its most used rows in host memory. The sources of disk
// tables and of a cluster derive from it, and only have to read the rows that the cache lacks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tbe/internal/rows/row_cache.h"
#include "tbe/internal/util/fork.h"
#include "tbe/row_source.h"

namespace tbe {

// The sources of all the versions of a model share one SharedCache, so that a swap needs no second
// cache. A forked child starts with an empty one. Any number of threads may use it at once.
class SharedCache {
 public:
  SharedCache(int64_t bytes, std::shared_ptr<Allocator> allocator)
      : bytes_(bytes), allocator_(std::move(allocator)) {}

  // Returns the cache, which the first call allocates, or null if there is to be none.
  absl::StatusOr<RowCache*> Get(int64_t typical_row_bytes);

  // Returns the size of the cache, which is 0 until it has been allocated.
  int64_t allocated_bytes() const;

  // Reserves `count` keys and returns the first. No key is ever reused, so the cache cannot mistake
  // a row of one version for that of another.
  uint64_t NewKeys(int64_t count) { return next_key_.fetch_add(count); }

 private:
  struct State {
    std::mutex mutex;
    // Guarded by mutex. It never changes once `bytes` is set, and may then be read without the
    // lock.
    std::unique_ptr<RowCache> cache;
    std::atomic<int64_t> bytes = 0;
  };

  const int64_t bytes_;
  const std::shared_ptr<Allocator> allocator_;
  std::atomic<uint64_t> next_key_ = 0;
  PerProcess<State> state_;
};

class CachedSource : public RowSource {
 public:
  absl::Status Fetch(absl::Span<const RowFetch> fetches) const final;

  int64_t cache_hits(const Table& table) const final { return hits_[table.number_in_source]; }

 protected:
  // A Miss is a row that the cache lacks. Its packed bytes, without padding, are to go to `out`.
  struct Miss {
    int table;
    uint32_t row;
    uint8_t* out;
  };

  // `tables` has the layout of each table, by its number in the source. `name` comes before each
  // error's message.
  CachedSource(std::shared_ptr<SharedCache> cache, std::vector<TableLayout> tables,
               std::string name);

  // Reads the rows, which are sorted by table and then by row. It may throw if memory runs out.
  virtual absl::Status Read(absl::Span<const Miss> misses) const = 0;

  const TableLayout& layout(int table) const { return tables_[table]; }

  // Allocates the cache now, in place of the first fetch.
  absl::Status AllocateCache() const { return cache_->Get(typical_row_bytes_).status(); }

 private:
  absl::StatusOr<std::vector<RowCache::Row>> RowsOf(absl::Span<const RowFetch> fetches) const;
  absl::Status FetchOrThrow(absl::Span<const RowFetch> fetches) const;

  const std::shared_ptr<SharedCache> cache_;
  const std::vector<TableLayout> tables_;
  const std::string name_;
  std::vector<uint64_t> first_keys_;
  int64_t typical_row_bytes_;
  mutable std::vector<std::atomic<int64_t>> hits_;
};

}  // namespace tbe
