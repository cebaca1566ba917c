// GPU memory for the hot rows of tables that are elsewhere. All the contexts of an engine share it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cuda/offload/fetch_kernels.h"
#include "cuda/runtime.h"
#include "cuda/stream_order.h"
#include "tbe/model.h"

namespace tbe::cuda {

// The stride of a table's rows in the cache and among the staged rows.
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

  CachePool PoolOf(const TableLayout& table) const { return pools_.at(FetchedStride(table)); }
  int64_t bytes() const { return memory_.size(); }

  // `queue` queues work that uses the cache, which then follows all such earlier work. So that it
  // holds up no other, `stream` has no long work ahead of it.
  absl::Status Use(cudaStream_t stream, absl::FunctionRef<absl::Status(uint32_t clock)> queue);

 private:
  explicit RowCache(OwnedEvent event) : timeline_(std::move(event)) {}

  Buffer memory_;
  std::map<int, CachePool> pools_;
  std::mutex mutex_;
  StreamOrder timeline_;
  uint32_t clock_ = 0;
};

}  // namespace tbe::cuda
