#include "cuda/tables/gpu_tables.h"

#include <algorithm>

#include "cuda/tables/placement.h"
#include "cuda/tables/upload.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// The tables that are to stay on disk are not copied to the GPU, just as host tables are not.
PlacementOptions KeepingDiskTablesOff(const CudaOptions& options) {
  PlacementOptions placement = options.placement;
  const std::vector<std::string>& on_disk = options.disk.tables;
  placement.host_tables.insert(placement.host_tables.end(), on_disk.begin(), on_disk.end());
  return placement;
}

}  // namespace

GpuTables::GpuTables(Gpu device, const CudaOptions& options, OwnedEvent updated)
    : gpu_(std::move(device)),
      options_(KeepingDiskTablesOff(options)),
      log_(options.log),
      has_callbacks_(options.allocator || options.placement.host_allocator || options.log),
      executor_(options_.executor),
      updates_(std::move(updated)),
      writes_(gpu_.device),
      freeing_thread_(std::chrono::hours(1), [this] { FreeRetired(); }) {}

absl::Status GpuTables::CreateStreams() {
  TBE_ASSIGN_OR_RETURN(update_stream_, NewStream());
  TBE_ASSIGN_OR_RETURN(download_stream_, NewStream());
  return absl::OkStatus();
}

// The engine's first tables settle the size of the cache.
absl::Status GpuTables::PrepareToOffload(absl::Span<const Table> tables,
                                         const std::vector<bool>& on_gpu, bool are_first) {
  std::vector<TableLayout> offloaded;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (!on_gpu[i]) offloaded.push_back(tables[i].layout);
  }
  if (const LongMutexLock lock(executor_mutex_); !offloaded.empty() && executor_ == nullptr) {
    TBE_ASSIGN_OR_RETURN(executor_, NewThreadPool(options_.threads));
  }
  if (!are_first) return absl::OkStatus();
  const ScopedSetup setup(gpu_.device);
  TBE_ASSIGN_OR_RETURN(cache_, RowCache::Create(gpu_, offloaded, options_.cache_bytes));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Table>> GpuTables::Place(std::vector<Table> tables,
                                                    const Model* current) {
  const TraceRange range(current == nullptr ? "tbe load" : "tbe Swap: load");
  if (current != nullptr) {
    freeing_thread_.Start();  // Only a swap leaves snapshots to retire.
    FreeRetired();            // The new tables may need their memory.
  }
  TBE_ASSIGN_OR_RETURN(const std::vector<bool> on_gpu,
                       current == nullptr ? ChooseGpuTables(tables, options_, log_)
                                          : ChooseGpuTablesOfSwap(tables, *current, cache_->bytes(),
                                                                  options_, log_));
  TBE_RETURN_IF_ERROR(PrepareToOffload(tables, on_gpu, current == nullptr));
  const auto download = [this](auto... arguments) { return Download(arguments...); };
  for (size_t i = 0; i < tables.size(); ++i) {
    Table& table = tables[i];
    TBE_ASSIGN_OR_RETURN(
        table, Within(on_gpu[i] ? UploadTable(gpu_, table) : Readable(table, download), "table ",
                      Quoted(table.name)));
  }
  return tables;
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

// The kernels keep these counts, so they cover the replays of graphs too.
absl::Status GpuTables::AddCounts(const Reader& reader, Counts& counts) const {
  std::vector<FeatureCounters> counters(reader.features.size() + 1);
  TBE_RETURN_IF_ERROR(Download(counters.data(), reader.gpu->scratch.counters,
                               static_cast<int64_t>(counters.size() * sizeof(FeatureCounters))));
  for (size_t f = 0; f < reader.features.size(); ++f) {
    TableCounts& table = counts.tables[reader.NameOf(reader.features[f])];
    table.ids += static_cast<int64_t>(counters[f].ids);
    table.cache_hits += static_cast<int64_t>(counters[f].cache_hits);
    table.bad_ids += static_cast<int64_t>(counters[f].bad_ids);
    table.missing_keys += static_cast<int64_t>(counters[f].missing_keys);
  }
  counts.requests += static_cast<int64_t>(counters.back().ids);
  return absl::OkStatus();
}

absl::Status GpuTables::PrepareUpdate(absl::Span<const TablePatch> patches) {
  const TraceRange range("tbe Update: stage");
  std::vector<const Writes*> writes;
  for (const TablePatch& patch : patches) {
    if (patch.table().gpu) writes.push_back(&patch.writes);
  }
  writes_.Begin(std::move(writes));
  // Replays are held off for one kernel only (graph_gate.cuh), so that must find all the writes.
  TBE_RETURN_IF_ERROR(captured_contexts_ != 0 ? writes_.StageRest() : writes_.StageRound());
  return StageOutdated(patches);
}

absl::Status GpuTables::StageOutdated(absl::Span<const TablePatch> patches) {
  const auto is_cached = [&](const TablePatch& patch) {
    const Table& table = patch.table();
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
    // The cache is keyed by id. An array remap may give other ids the same rows, so all of such a
    // table's rows are dropped.
    const TableLayout& layout = patch.table().layout;
    const bool all = layout.remap.kind == Remap::Kind::kArray;
    outdated_.push_back({cache_->PoolOf(layout), patch.served->generation(), all ? nullptr : id,
                         static_cast<int64_t>(patch.ids.size())});
    id = std::copy(patch.ids.begin(), patch.ids.end(), id);
  }
  return absl::OkStatus();
}

absl::Status GpuTables::EnqueueUpdate(const Readers& readers) {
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
  if (writes_.piece_count() != 0) TBE_RETURN_IF_ERROR(QueueScatter(readers));
  return updates_.End(stream);
}

absl::Status GpuTables::QueueScatter(const Readers& readers) {
  cudaStream_t stream = update_stream_.get();
  gated_.clear();
  for (const std::shared_ptr<Reader>& reader : readers) {
    TBE_RETURN_IF_ERROR(reader->gpu->order.Precede(stream));
    reader->gpu->lags_updates = true;
    if (reader->gpu->graph_tables.is_bound()) gated_.push_back(reader);
  }
  if (gated_.empty()) return QueueRounds();
  if (!writes_.all_are_staged()) {  // A context has captured its first lookup since PrepareUpdate.
    writes_.Rewind();
    TBE_RETURN_IF_ERROR(writes_.StageRest());
  }

  // Growing this buffer waits for the GPU while lookups are held off, so it starts large.
  const auto count = static_cast<int>(gated_.size());
  TBE_RETURN_IF_ERROR(Reserve(controls_, std::max(count, 4096) * int64_t{sizeof(void*)},
                              PinnedAllocator(gpu_.device)));
  auto* controls = reinterpret_cast<ControlBlock**>(controls_.data());
  for (int i = 0; i < count; ++i) {
    controls[i] = gated_[i]->gpu->scratch.control;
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
    TBE_RETURN_IF_ERROR(writes_.StageRound());  // This allocates nothing.
  }
}

absl::Status GpuTables::WaitForUpdate() {
  const TraceRange range("tbe Update: wait");
  const ScopedSetup setup(gpu_.device);
  TBE_RETURN_IF_ERROR(updates_.Wait());
  gated_.clear();
  writes_.End();
  if (outdated_ids_.size() > StagedWrites::kRoundBytes) outdated_ids_ = {};
  return absl::OkStatus();
}

// The calls of CUDA here fail only when the GPU has stopped all work, so their errors do not
// matter.
void GpuTables::FinishSwap(const Readers& readers, const Snapshot& now) {
  const TraceRange range("tbe Swap: drain");
  const ScopedSetup setup(gpu_.device);
  cudaStream_t stream = update_stream_.get();
  for (const auto& reader : readers) reader->gpu->graph_tables.NoteSwap(now);
  for (const auto& reader : readers) reader->gpu->order.Precede(stream).IgnoreError();
  ToStatus(cudaStreamSynchronize(stream), "wait for the lookups").IgnoreError();
  for (const auto& reader : readers) reader->gpu->graph_tables.QueueSwap(now, stream);
  ToStatus(cudaStreamSynchronize(stream), "wait for the replays").IgnoreError();
  for (const auto& reader : readers) reader->gpu->graph_tables.FinishSwap(now);
  cache_->ReopenFor(now.model, stream);
}

void GpuTables::Retire(std::shared_ptr<const Snapshot> snapshot,
                       const std::shared_ptr<GpuReaderState>& holder) {
  if (snapshot == nullptr) return;
  try {
    const MutexLock lock(retired_mutex_);
    retired_.emplace_back(snapshot, holder);
    snapshot = nullptr;  // The caller's thread must not be the one that frees it.
  } catch (const std::bad_alloc&) {
    holder->order.Wait().IgnoreError();
  }
  freeing_thread_.Wake();
}

void GpuTables::FreeRetired() {
  const LongMutexLock freeing(freeing_mutex_);
  std::vector<Retired> retired;
  {
    const MutexLock lock(retired_mutex_);
    retired.swap(retired_);
  }
  const ScopedSetup setup(gpu_.device);
  for (const auto& [snapshot, holder] : retired) holder->order.Wait().IgnoreError();
}

}  // namespace tbe::cuda
