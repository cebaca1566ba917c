// The GPU engine's side of its store: it places tables, and applies updates in stream order.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "cuda/offload/row_cache.h"
#include "cuda/runtime.h"
#include "cuda/stream_order.h"
#include "cuda/tables/graph_tables.h"
#include "cuda/tables/staged_writes.h"
#include "tbe/cuda/options.h"
#include "tbe/internal/versions/table_versions.h"

namespace tbe::cuda {

// Every seat of a GPU engine's store is one.
class GpuSeat : public Seat {
 public:
  GpuSeat(const Plan& plan, const Scratch& scratch, OwnedEvent event)
      : Seat(plan), timeline(std::move(event)), graph_tables(plan, scratch) {}

  StreamOrder timeline;  // of the context's lookups
  GraphTables graph_tables;

  // Whether its next lookup must call FollowUpdates. The store's gate guards it.
  bool lags_updates = true;
};

class GpuTables final : public Store::Device {
 public:
  static absl::StatusOr<std::shared_ptr<GpuTables>> Create(const CudaOptions& options);

  absl::StatusOr<std::vector<Table>> Place(std::vector<Table> tables,
                                           const Model* current) override;
  absl::Status Download(void* to, const void* from, int64_t bytes) const override;
  absl::Status CheckOnHost(const RowChange& change) const override;
  absl::Status Stage(const Snapshot& now, absl::Span<const TablePatch> patches) override;
  absl::Status Queue(const Gate::Presences& seats) override;
  absl::Status Finish() override;
  void Drain(SeatSpan seats) const override;
  void FinishSwap(SeatSpan seats, const Snapshot& now) override;
  bool replays_graphs() const override { return true; }
  int64_t cache_bytes() const override { return cache_->bytes(); }

  const Gpu& gpu() const { return gpu_; }

  // Makes `stream` wait for the updates so far. Call it during a visit.
  absl::Status FollowUpdates(cudaStream_t stream) const { return updates_.Precede(stream); }

  // Makes the host wait for them instead.
  absl::Status WaitForUpdates() const { return updates_.Wait(); }

  // A context adds 1 when it first captures a lookup, and -1 when it and its graphs are gone.
  void CountCapturedContexts(int change) const { captured_contexts_ += change; }

  // Whether the user has supplied an allocator or a log sink.
  bool has_callbacks() const { return has_callbacks_; }

  // The first placement settles these. A staged table is one whose rows are not on the GPU.
  bool IsOffloaded(const std::string& table) const { return offloaded_.count(table) != 0; }
  RowCache& cache() const { return *cache_; }
  Executor& executor() const { return *options_.executor; }

 private:
  // Rows that an update outdates in the cache.
  struct Outdated {
    CachePool pool;
    uint32_t generation;
    const int64_t* ids;
    int64_t count;
  };

  GpuTables(Gpu gpu, const CudaOptions& options, OwnedEvent updated);

  absl::Status StageOutdated(const Snapshot& now, absl::Span<const TablePatch> patches);
  absl::Status QueueScatter(const Gate::Presences& seats);
  absl::Status QueueRounds();
  absl::Status Settle(absl::Span<const Table> tables);
  absl::Status CheckBudget(absl::Span<const Table> tables, const Model& current) const;

  const Gpu gpu_;
  PlacementOptions options_;
  const LogSink log_;
  const bool has_callbacks_;
  std::set<std::string> offloaded_;
  std::unique_ptr<RowCache> cache_;
  mutable std::atomic<int> captured_contexts_ = 0;

  // One each, so that none waits behind another's wait.
  OwnedStream update_stream_;
  OwnedStream drain_stream_;
  OwnedStream download_stream_;

  // The update under way. Its buffers are pinned.
  StreamOrder updates_;
  StagedWrites writes_;
  std::vector<Outdated> outdated_;
  Buffer outdated_ids_;
  Buffer controls_;  // of the contexts that have graphs, whose gates on the GPU the update closes
  Gate::Presences gated_;  // keeps those controls alive
};

}  // namespace tbe::cuda
