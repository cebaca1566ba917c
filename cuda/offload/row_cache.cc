#include "cuda/offload/row_cache.h"

#include <algorithm>
#include <utility>

#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::StatusOr<std::unique_ptr<RowCache>> RowCache::Create(const Gpu& gpu,
                                                           absl::Span<const TableLayout> tables,
                                                           int64_t bytes) {
  TBE_ASSIGN_OR_RETURN(OwnedEvent event, NewEvent());
  std::unique_ptr<RowCache> cache(new RowCache(std::move(event)));
  TBE_ASSIGN_OR_RETURN(cache->memory_,
                       Within(gpu.Allocate(cache->Divide(tables, bytes)), "the cache"));
  if (cache->bytes() == 0) return cache;
  TBE_ASSIGN_OR_RETURN(const OwnedStream stream, NewStream());
  TBE_RETURN_IF_ERROR(cache->Open(stream.get()));
  return cache;
}

int64_t RowCache::Divide(absl::Span<const TableLayout> tables, int64_t bytes) {
  pools_.clear();
  strides_.clear();
  std::map<int, double> weights;  // by stride
  double all = 0;
  for (const TableLayout& table : tables) {
    const int stride = strides_.emplace_back(FetchedStride(table));
    const auto weight = static_cast<double>(std::min(table.rows * stride, bytes) + 1);
    weights[stride] += weight;
    all += weight;
  }
  int64_t size = 0;
  for (const auto& [stride, weight] : weights) {
    const int64_t set_bytes = kCacheWays * (stride + int64_t{sizeof(CacheTag)});
    const auto share = static_cast<int64_t>(static_cast<double>(bytes) * (weight / all));
    const int64_t sets = std::min<int64_t>(std::min(share, bytes - size) / set_bytes, UINT32_MAX);
    pools_[stride].sets = static_cast<uint32_t>(sets);
    size += sets * set_bytes;
  }
  return size;
}

absl::Status RowCache::Open(cudaStream_t stream) {
  int64_t ways = 0;
  for (const auto& [stride, pool] : pools_) ways += int64_t{pool.sets} * kCacheWays;
  auto* tags = reinterpret_cast<CacheTag*>(memory_.data());
  auto* rows = reinterpret_cast<uint8_t*>(tags + ways);
  for (auto& [stride, pool] : pools_) {
    pool.tags = std::exchange(tags, tags + int64_t{pool.sets} * kCacheWays);
    pool.rows = std::exchange(rows, rows + int64_t{pool.sets} * kCacheWays * stride);
  }
  TBE_RETURN_IF_ERROR(Use(stream, [&](uint32_t /*clock*/) {
    return ToStatus(cudaMemsetAsync(memory_.data(), 0, ways * sizeof(CacheTag), stream),
                    "empty the cache");
  }));
  TBE_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(stream), "finish emptying the cache"));
  is_open_ = true;
  return absl::OkStatus();
}

CachePool RowCache::PoolOf(const TableLayout& table) const {
  if (!is_open_) return {};
  const auto found = pools_.find(FetchedStride(table));
  return found != pools_.end() ? found->second : CachePool();
}

void RowCache::CloseUnlessItSuits(const Model& served) {
  auto stride = strides_.begin();
  for (const Table& table : served.tables()) {
    if (table.gpu) continue;
    if (stride == strides_.end() || *stride != FetchedStride(table.layout)) {
      is_open_ = false;
      return;
    }
    ++stride;
  }
}

void RowCache::ReopenFor(const Model& served, cudaStream_t stream) {
  if (is_open_ || bytes() == 0) return;
  CatchExceptions([&] {
    std::vector<TableLayout> offloaded;
    for (const Table& table : served.tables()) {
      if (!table.gpu) offloaded.push_back(table.layout);
    }
    Divide(offloaded, bytes());
    return Open(stream);
  }).IgnoreError();
}

absl::Status RowCache::Use(cudaStream_t stream, absl::FunctionRef<absl::Status(uint32_t)> queue) {
  if (memory_.size() == 0) return queue(0);
  const LongMutexLock lock(mutex_);
  const uint32_t clock = clock_ += 2;
  return order_.Append(stream, [&] { return queue(clock); });
}

}  // namespace tbe::cuda
