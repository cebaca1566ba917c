// GpuTables is the GPU's side of swaps and updates. It decides which tables go to the GPU and
// copies them there. It also orders each update and swap after the lookups that contexts have
// queued, by their CUDA events, so that the host need not hold lookups up while the GPU works.
#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "cuda/offload/row_cache.h"
#include "cuda/tables/graph_tables.h"
#include "cuda/tables/staged_writes.h"
#include "tbe/cuda/options.h"
#include "tbe/internal/lookup/backend.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/internal/util/periodic_thread.h"

namespace tbe {

// This is the part of a GPU context that writers use too. The context's Reader holds it.
struct GpuReaderState {
  GpuReaderState(const Plan& plan, const cuda::Scratch& scratch, cuda::OwnedEvent event)
      : scratch(scratch), order(std::move(event)), graph_tables(plan, this->scratch) {}

  const cuda::Scratch scratch;
  cuda::StreamOrder order;  // It has all the work that the context queues.
  cuda::GraphTables graph_tables;

  // If this is set, the next lookup must first wait for the updates. The ReaderGate guards it.
  bool lags_updates = true;
};

namespace cuda {

class GpuTables : public Backend {
 public:
  GpuTables(Gpu device, const CudaOptions& options, OwnedEvent updated);
  absl::Status CreateStreams();

  std::optional<int> gpu() const override { return gpu_.device; }
  std::shared_ptr<Allocator> host_allocator() const override { return options_.host_allocator; }
  absl::StatusOr<std::vector<Table>> Place(std::vector<Table> tables,
                                           const Model* current) override;
  absl::Status Download(void* to, const void* from, int64_t bytes) const override;
  absl::Status CheckOnHost(const RowChange& change) const override;
  absl::Status AddCounts(const Reader& reader, Counts& counts) const override;
  int64_t cache_bytes() const override { return cache_->bytes(); }
  absl::Status PrepareUpdate(absl::Span<const TablePatch> patches) override;
  absl::Status EnqueueUpdate(const Readers& readers) override;
  absl::Status WaitForUpdate() override;
  void BeginSwap(const Snapshot& next) override { cache_->CloseUnlessItSuits(next.model); }
  void FinishSwap(const Readers& readers, const Snapshot& now) override;

  // ---- Contexts call the rest, from any thread.

  const Gpu& device() const { return gpu_; }

  // This orders work after the updates so far. Use it inside Reader::Read.
  const StreamOrder& updates() const { return updates_; }

  // Frees a snapshot that a context's graphs held, once the work that the context has queued so far
  // has ended. A background thread does that, because freeing GPU memory waits for the GPU.
  void Retire(std::shared_ptr<const Snapshot> snapshot,
              const std::shared_ptr<GpuReaderState>& holder);

  // A context adds 1 when it first captures a lookup, and -1 when it and its graphs are gone.
  void CountCapturedContexts(int change) { captured_contexts_ += change; }

  // Tells whether the user has supplied an allocator or a log sink.
  bool has_callbacks() const { return has_callbacks_; }

  // These two serve the lookups in offloaded tables. A table is offloaded if its rows are in host
  // memory, on disk or remote, so that each lookup must fetch them.
  RowCache& cache() const { return *cache_; }
  Executor& executor() const { return *executor_; }

  // Returns null if the engine has needed no executor so far.
  std::shared_ptr<Executor> executor_if_any() {
    const LongMutexLock lock(executor_mutex_);
    return executor_;
  }

 private:
  // These are rows in the cache that an update makes out of date.
  struct Outdated {
    CachePool pool;
    uint32_t generation;
    const int64_t* ids;
    int64_t count;
  };

  using Retired = std::pair<std::shared_ptr<const Snapshot>, std::shared_ptr<GpuReaderState>>;

  absl::Status StageOutdated(absl::Span<const TablePatch> patches);
  absl::Status QueueScatter(const Readers& readers);
  absl::Status QueueRounds();
  absl::Status PrepareToOffload(absl::Span<const Table> tables, const std::vector<bool>& on_gpu,
                                bool are_first);
  void FreeRetired();

  const Gpu gpu_;
  const PlacementOptions options_;
  const LogSink log_;
  const bool has_callbacks_;
  std::unique_ptr<RowCache> cache_;

  // The executor is set once, before the first offloaded table is served.
  LongMutex executor_mutex_;
  std::shared_ptr<Executor> executor_;

  std::atomic<int> captured_contexts_ = 0;

  // Downloads have a stream of their own, so that they never wait behind a writer's wait.
  OwnedStream update_stream_;
  OwnedStream download_stream_;

  // These belong to the update under way, so TableVersions::write_mutex_ guards them. The buffers
  // are in pinned memory.
  StreamOrder updates_;
  StagedWrites writes_;
  std::vector<Outdated> outdated_;
  Buffer outdated_ids_;
  Readers gated_;    // These have graphs, so the update closes their gates on the GPU.
  Buffer controls_;  // This lists their ControlBlocks.

  LongMutex freeing_mutex_;  // It makes FreeRetired wait for another thread that is freeing.
  Mutex retired_mutex_;
  std::vector<Retired> retired_ ABSL_GUARDED_BY(retired_mutex_);
  PeriodicThread freeing_thread_;  // It is the last member, so that it stops first.
};

}  // namespace cuda
}  // namespace tbe
