// A RowCache keeps the most used rows of host and remote tables in GPU memory. All the contexts of
// an engine share one.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cuda/offload/fetch_kernels.h"
#include "cuda/runtime.h"
#include "cuda/stream_order.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/model.h"

namespace tbe::cuda {

// Returns the stride of a table's rows in the cache and among the fetched rows.
inline int FetchedStride(const TableLayout& table) {
  return WholeOctetStride(table.format, table.dim);
}

// Any number of threads may use it, with its GPU current.
class RowCache {
 public:
  // Tables of one stride share a pool. Each adds to it in proportion to its size, but counts as no
  // larger than the cache, so that a huge table leaves room for the others.
  static absl::StatusOr<std::unique_ptr<RowCache>> Create(const Gpu& gpu,
                                                          absl::Span<const TableLayout> tables,
                                                          int64_t bytes);

  // Returns a pool without sets if the cache is closed, or has none for the table's stride. Call it
  // inside Reader::Read or as the writer, and do not keep the result beyond that.
  CachePool PoolOf(const TableLayout& table) const;
  int64_t bytes() const { return memory_.size(); }

  // A swap that adds an offloaded table, or changes the stride of one, needs other pools. It closes
  // the cache before it switches, so that new lookups go without it. Once the lookups that were
  // under way have ended, nobody knows of the old pools, and the swap divides the memory anew. The
  // second call does nothing if the cache is open. If it fails, the next swap tries again.
  void CloseUnlessItSuits(const Model& served);
  void ReopenFor(const Model& served, cudaStream_t stream);

  // `queue` queues work that uses the cache, which then follows all such earlier work. `stream`
  // must have no long work queued, because all the other users of the cache would wait for that
  // too.
  absl::Status Use(cudaStream_t stream, absl::FunctionRef<absl::Status(uint32_t clock)> queue);

 private:
  explicit RowCache(OwnedEvent event) : order_(std::move(event)) {}

  // Divides `bytes` among the tables' pools, and returns how many of them the pools take.
  int64_t Divide(absl::Span<const TableLayout> tables, int64_t bytes);

  // Gives each pool its place in the memory, empties the pools, and opens the cache.
  absl::Status Open(cudaStream_t stream);

  Buffer memory_;
  std::atomic<bool> is_open_ = false;

  // These two change only while the cache is closed.
  std::map<int, CachePool> pools_;
  std::vector<int> strides_;  // This has the stride of each table that the pools were made for.

  LongMutex mutex_;
  StreamOrder order_ ABSL_GUARDED_BY(mutex_);
  uint32_t clock_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tbe::cuda
