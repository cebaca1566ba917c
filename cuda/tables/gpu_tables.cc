#include "cuda/tables/gpu_tables.h"

#include <algorithm>

#include "cuda/tables/placement.h"
#include "cuda/tables/upload.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

GpuTables::GpuTables(Gpu gpu, const CudaOptions& options, OwnedEvent updated)
    : gpu_(std::move(gpu)),
      options_(options.placement),
      log_(options.log),
      has_callbacks_(options.allocator || options.placement.host_allocator || options.log),
      updates_(std::move(updated)),
      writes_(gpu_.device) {}

absl::StatusOr<std::shared_ptr<GpuTables>> GpuTables::Create(const CudaOptions& options) {
  TBE_ASSIGN_OR_RETURN(Gpu gpu, Gpu::Open(options.device, options.allocator));
  const ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_ASSIGN_OR_RETURN(OwnedEvent updated, NewEvent());
  std::shared_ptr<GpuTables> tables(new GpuTables(std::move(gpu), options, std::move(updated)));
  for (OwnedStream* stream :
       {&tables->update_stream_, &tables->drain_stream_, &tables->download_stream_}) {
    TBE_ASSIGN_OR_RETURN(*stream, NewStream());
  }
  return tables;
}

absl::Status GpuTables::Settle(absl::Span<const Table> tables) {
  const std::vector<bool> on_gpu = ChooseGpuTables(tables, options_, log_);
  std::vector<TableLayout> layouts;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (on_gpu[i]) continue;
    offloaded_.insert(tables[i].name);
    layouts.push_back(tables[i].layout);
  }
  if (!offloaded_.empty() && options_.executor == nullptr) {
    TBE_ASSIGN_OR_RETURN(options_.executor, NewThreadPool(options_.threads));
  }
  const ScopedSetup setup(gpu_.device);
  TBE_ASSIGN_OR_RETURN(cache_, RowCache::Create(gpu_, layouts, options_.cache_bytes));
  return absl::OkStatus();
}

absl::Status GpuTables::CheckBudget(absl::Span<const Table> tables, const Model& current) const {
  if (!options_.gpu_budget_bytes) return absl::OkStatus();
  const auto bytes_of = [&](const Table& table) {
    return IsOffloaded(table.name) ? 0 : BytesOnGpu(table);
  };
  int64_t bytes = cache_->bytes();
  for (const Table& table : current.tables()) bytes += bytes_of(table);
  for (const Table& table : tables) {
    bytes += bytes_of(table) - bytes_of(current.tables()[*current.Find(table.name)]);
  }
  if (bytes <= *options_.gpu_budget_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the new version needs ", bytes,
                                                   " bytes on the GPU, but the budget is ",
                                                   *options_.gpu_budget_bytes));
}

absl::StatusOr<std::vector<Table>> GpuTables::Place(std::vector<Table> tables,
                                                    const Model* current) {
  const TraceRange range(current == nullptr ? "tbe load" : "tbe Swap: load");
  TBE_RETURN_IF_ERROR(current == nullptr ? Settle(tables) : CheckBudget(tables, *current));
  const auto download = [this](void* to, const void* from, int64_t bytes) {
    return Download(to, from, bytes);
  };
  for (Table& table : tables) {
    absl::StatusOr<Table> placed =
        IsOffloaded(table.name) ? Readable(table, download) : UploadTable(gpu_, table);
    TBE_RETURN_IF_ERROR(Within(placed.status(), "table ", Quoted(table.name)));
    table = *std::move(placed);
  }
  return ReadIntoHost(std::move(tables), options_.host_allocator);
}

absl::Status GpuTables::Download(void* to, const void* from, int64_t bytes) const {
  return gpu_.Copy(to, from, bytes, download_stream_.get());
}

absl::Status GpuTables::CheckOnHost(const RowChange& change) const {
  const ScopedDevice current(gpu_.device);
  for (const void* data : {change.ids.data, change.floats.data, change.packed.data}) {
    if (data == nullptr) continue;
    cudaPointerAttributes attributes;
    TBE_RETURN_IF_ERROR(ToStatus(cudaPointerGetAttributes(&attributes, data), "locate a buffer"));
    if (attributes.type == cudaMemoryTypeDevice) {
      return InvalidArgument("its ids or rows are in GPU memory, but an update takes host memory");
    }
  }
  return absl::OkStatus();
}

absl::Status GpuTables::Stage(const Snapshot& now, absl::Span<const TablePatch> patches) {
  const TraceRange range("tbe Update: stage");
  std::vector<const Writes*> writes;
  for (const TablePatch& patch : patches) {
    if (now.model.tables()[patch.table].gpu) writes.push_back(&patch.writes);
  }
  writes_.Begin(std::move(writes));
  // Replays are held off for one kernel only (graph_gate.cuh), so that must find all the writes.
  TBE_RETURN_IF_ERROR(captured_contexts_ != 0 ? writes_.StageRest() : writes_.StageRound());
  return StageOutdated(now, patches);
}

absl::Status GpuTables::StageOutdated(const Snapshot& now, absl::Span<const TablePatch> patches) {
  const absl::Span<const Table> tables = now.model.tables();
  const auto is_cached = [&](const TablePatch& patch) {
    const Table& table = tables[patch.table];
    return !table.gpu && !patch.ids.empty() && cache_->PoolOf(table.layout).sets != 0;
  };
  int64_t ids = 0;
  for (const TablePatch& patch : patches) {
    if (is_cached(patch)) ids += static_cast<int64_t>(patch.ids.size());
  }
  TBE_RETURN_IF_ERROR(
      Within(Reserve(outdated_ids_, ids * int64_t{sizeof(int64_t)}, PinnedAllocator(gpu_.device)),
             "pinned memory for the batch"));
  auto* id = reinterpret_cast<int64_t*>(outdated_ids_.data());
  outdated_.clear();
  for (const TablePatch& patch : patches) {
    if (!is_cached(patch)) continue;
    // The cache knows ids, and an array remap may give others the same rows.
    const TableLayout& layout = tables[patch.table].layout;
    const bool all = layout.remap.kind == Remap::Kind::kArray;
    outdated_.push_back({cache_->PoolOf(layout), now.table_generations[patch.table],
                         all ? nullptr : id, static_cast<int64_t>(patch.ids.size())});
    id = std::copy(patch.ids.begin(), patch.ids.end(), id);
  }
  return absl::OkStatus();
}

absl::Status GpuTables::Queue(const Gate::Presences& seats) {
  const TraceRange range("tbe Update: queue");
  const ScopedSetup setup(gpu_.device);
  TBE_RETURN_IF_ERROR(setup.status());
  cudaStream_t stream = update_stream_.get();
  for (const Outdated& rows : outdated_) {
    TBE_RETURN_IF_ERROR(cache_->Use(stream, [&](uint32_t /*clock*/) {
      return ToStatus(LaunchForget(rows.pool, rows.generation, rows.ids, rows.count, stream),
                      "launch the update");
    }));
  }
  if (writes_.piece_count() != 0) TBE_RETURN_IF_ERROR(QueueScatter(seats));
  return updates_.End(stream);
}

absl::Status GpuTables::QueueScatter(const Gate::Presences& seats) {
  cudaStream_t stream = update_stream_.get();
  gated_.clear();
  for (const std::shared_ptr<Presence>& presence : seats) {
    auto& seat = static_cast<GpuSeat&>(*presence);
    TBE_RETURN_IF_ERROR(seat.timeline.Precede(stream));
    seat.lags_updates = true;
    if (seat.graph_tables.is_bound()) gated_.push_back(presence);
  }
  if (gated_.empty()) return QueueRounds();
  if (!writes_.all_are_staged()) {  // a first capture has come since Stage
    writes_.Rewind();
    TBE_RETURN_IF_ERROR(writes_.StageRest());
  }

  // Growing this buffer waits for the GPU while lookups are held off, so it starts large.
  const auto count = static_cast<int>(gated_.size());
  TBE_RETURN_IF_ERROR(Reserve(controls_, std::max(count, 4096) * int64_t{sizeof(void*)},
                              PinnedAllocator(gpu_.device)));
  auto* controls = reinterpret_cast<ControlBlock**>(controls_.data());
  for (int i = 0; i < count; ++i) {
    controls[i] = static_cast<GpuSeat&>(*gated_[i]).graph_tables.control();
  }
  return ToStatus(LaunchScatterBetweenReplays(writes_.pieces(), writes_.piece_count(), controls,
                                              count, gpu_.occupancy, stream),
                  "launch the update");
}

// The last round is only queued. For a batch that has several, the host waits for the others.
absl::Status GpuTables::QueueRounds() {
  cudaStream_t stream = update_stream_.get();
  while (true) {
    TBE_RETURN_IF_ERROR(ToStatus(LaunchScatter(writes_.pieces(), writes_.piece_count(), stream),
                                 "launch the update"));
    if (writes_.all_are_staged()) return absl::OkStatus();
    TBE_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(stream), "wait for the update"));
    TBE_RETURN_IF_ERROR(writes_.StageRound());  // which has its memory already
  }
}

absl::Status GpuTables::Finish() {
  const TraceRange range("tbe Update: wait");
  const ScopedSetup setup(gpu_.device);
  TBE_RETURN_IF_ERROR(updates_.Wait());
  gated_.clear();
  writes_.End();
  if (outdated_ids_.size() > StagedWrites::kRoundBytes) outdated_ids_ = {};
  return absl::OkStatus();
}

void GpuTables::FinishSwap(SeatSpan seats, const Snapshot& now) {
  const ScopedSetup setup(gpu_.device);
  const auto graphs_of = [](const std::shared_ptr<Seat>& seat) -> GraphTables& {
    return static_cast<GpuSeat&>(*seat).graph_tables;
  };
  for (const auto& seat : seats) graphs_of(seat).NoteSwap(now);
  Drain(seats);
  for (const auto& seat : seats) graphs_of(seat).QueueSwap(now, update_stream_.get());
  ToStatus(cudaStreamSynchronize(update_stream_.get()), "wait for the replays").IgnoreError();
  for (const auto& seat : seats) graphs_of(seat).FinishSwap(now);
}

// These calls fail only when the GPU has stopped all work.
void GpuTables::Drain(SeatSpan seats) const {
  if (seats.empty()) return;
  const TraceRange range("tbe Swap: drain");
  const ScopedSetup setup(gpu_.device);
  for (const std::shared_ptr<Seat>& seat : seats) {
    static_cast<const GpuSeat&>(*seat).timeline.Precede(drain_stream_.get()).IgnoreError();
  }
  ToStatus(cudaStreamSynchronize(drain_stream_.get()), "wait for the lookups").IgnoreError();
}

}  // namespace tbe::cuda
