#include "cuda/gpu_tables.h"

#include <algorithm>
#include <cstring>

#include "cuda/placement.h"
#include "cuda/upload.h"
#include "tbe/status_macros.h"
#include "tbe/transfer.h"

namespace tbe::cuda {
namespace {

int64_t Words(int64_t bytes) { return (bytes + 3) / 4; }

}  // namespace

GpuTables::GpuTables(Gpu gpu, const CudaOptions& options, OwnedEvent updated)
    : gpu_(std::move(gpu)),
      options_(options.placement),
      log_(options.log),
      updates_(std::move(updated)) {}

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
    staged_.insert(tables[i].name);
    layouts.push_back(tables[i].layout);
  }
  if (!staged_.empty() && options_.executor == nullptr) {
    TBE_ASSIGN_OR_RETURN(options_.executor, NewThreadPool(options_.threads));
  }
  const ScopedSetup setup(gpu_.device);
  TBE_ASSIGN_OR_RETURN(cache_, RowCache::Create(gpu_, layouts, options_.cache_bytes));
  return absl::OkStatus();
}

absl::Status GpuTables::CheckBudget(absl::Span<const Table> tables, const Model& current) const {
  if (!options_.gpu_budget_bytes) return absl::OkStatus();
  const auto bytes_of = [&](const Table& table) {
    return IsStaged(table.name) ? 0 : BytesOnGpu(table);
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
        IsStaged(table.name) ? Readable(table, download) : UploadTable(gpu_, table);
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
  constexpr int kMost = ScatterPiece::kMaxBytes;
  const absl::Span<const Table> tables = now.model.tables();
  const auto is_cached = [&](const TablePatch& patch) {
    const Table& table = tables[patch.table];
    return !table.gpu && !patch.ids.empty() && cache_->PoolOf(table.layout).sets != 0;
  };
  int64_t words = 0;
  int64_t ids = 0;
  piece_count_ = 0;
  for (const TablePatch& patch : patches) {
    if (is_cached(patch)) ids += static_cast<int64_t>(patch.ids.size());
    if (!tables[patch.table].gpu) continue;
    for (const Write& write : patch.writes) {
      words += Words(write.bytes);
      piece_count_ += (write.bytes + kMost - 1) / kMost;
    }
  }
  Parts parts;
  parts.Add<ScatterPiece>(piece_count_);
  const int64_t first_word = parts.Add<uint32_t>(words);
  const int64_t first_id = parts.Add<int64_t>(ids);
  TBE_RETURN_IF_ERROR(Within(Reserve(batch_, parts.bytes(), PinnedAllocator(gpu_.device)),
                             "pinned memory for the batch"));

  auto* piece = reinterpret_cast<ScatterPiece*>(batch_.data());
  uint8_t* bytes = batch_.data() + first_word;
  auto* id = reinterpret_cast<int64_t*>(batch_.data() + first_id);
  outdated_.clear();
  for (const TablePatch& patch : patches) {
    const Table& table = tables[patch.table];
    if (is_cached(patch)) {
      // The cache knows ids, and an array remap may give others the same rows.
      const bool all = table.layout.remap.kind == Remap::Kind::kArray;
      outdated_.push_back({cache_->PoolOf(table.layout), now.serials[patch.table],
                           all ? nullptr : id, static_cast<int64_t>(patch.ids.size())});
      id = std::copy(patch.ids.begin(), patch.ids.end(), id);
    }
    if (!table.gpu) continue;
    for (const Write& write : patch.writes) {
      std::memcpy(bytes, write.from, write.bytes);
      for (int at = 0; at < write.bytes; at += kMost) {
        *piece++ = {write.to + at, bytes + at, std::min(write.bytes - at, kMost)};
      }
      bytes += 4 * Words(write.bytes);
    }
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
      return ToStatus(LaunchForget(rows.pool, rows.serial, rows.ids, rows.count, stream),
                      "launch the update");
    }));
  }
  if (piece_count_ != 0) {
    for (const std::shared_ptr<Presence>& presence : seats) {
      auto& seat = static_cast<GpuSeat&>(*presence);
      TBE_RETURN_IF_ERROR(seat.timeline.Precede(stream));
      seat.lags_updates = true;
    }
    const auto* pieces = reinterpret_cast<const ScatterPiece*>(batch_.data());
    TBE_RETURN_IF_ERROR(ToStatus(LaunchScatter(pieces, piece_count_, stream), "launch the update"));
  }
  return updates_.End(stream);
}

absl::Status GpuTables::Finish() {
  constexpr int64_t kKeptBytes = 64 << 20;
  const TraceRange range("tbe Update: wait");
  const ScopedSetup setup(gpu_.device);
  TBE_RETURN_IF_ERROR(updates_.Wait());
  if (batch_.size() > kKeptBytes) batch_ = {};
  return absl::OkStatus();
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
