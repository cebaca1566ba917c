#include "cuda/offload/gatherer.h"

#include <algorithm>
#include <thread>

#include "cuda/kernels/tuning.h"
#include "cuda/runtime.h"
#include "tbe/internal/rows/gather_rows.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

void Gatherer::Cut(const Misses& misses) {
  pieces_.clear();
  for (size_t f = 0; f < misses.features.size(); ++f) {
    const FetchedFeature& feature = misses.features[f];
    const auto count = static_cast<int32_t>(feature.misses);
    if (count == 0) continue;
    const auto fit = static_cast<int32_t>(tuning::GatherPieceBytes(misses.bytes) / feature.stride);
    const int32_t step = fit / 16 * 16 + 16;  // This makes a piece whole cache lines.
    for (int32_t first = 0; first < count; first += step) {
      pieces_.push_back({static_cast<int>(f), first, std::min(step, count - first),
                         feature.miss_offset + int64_t{first} * feature.stride});
    }
  }
}

// The rows that exist move to the front of the piece.
RowFetch Gatherer::FindRows(const Misses& misses, const Table& table, Piece& piece) {
  const FetchedFeature& feature = misses.features[piece.feature];
  const int32_t start = feature.start + piece.first;
  const int64_t* ids = misses.ids + start;
  uint32_t* rows = misses.rows + start;
  int32_t found = piece.count;
  if (feature.remapped) {
    found = 0;
    constexpr int kAhead = 16;
    for (int32_t i = 0; i < piece.count; ++i) {
      if (i + kAhead < piece.count) __builtin_prefetch(table.layout.remap.EntryOf(ids[i + kAhead]));
      const uint32_t row = FindRow(table.layout, ids[i]);
      misses.slots[start + i] = row != kNoRow ? piece.first + found : kNoRow;
      if (row != kNoRow) rows[found++] = row;
    }
  }
  piece.found = found;
  return {
      &table, {rows, static_cast<size_t>(found)}, misses.on_host + piece.offset, feature.stride};
}

absl::Status Gatherer::Run(const Misses& misses, const Plan& plan, const Model& model,
                           Executor& executor, Reader& reader, Progress progress) {
  const TraceRange range("tbe gather");
  Cut(misses);
  const auto table_of = [&](const Piece& piece) -> const Table& {
    return TableIn(model, plan, plan.features()[piece.feature].table);
  };

  // A source gets the whole request at once.
  std::vector<RowFetch> remote;
  for (Piece& piece : pieces_) {
    const Table& table = table_of(piece);
    if (table.source != nullptr) remote.push_back(FindRows(misses, table, piece));
  }
  TBE_RETURN_IF_ERROR(FetchRows(remote));

  std::vector<std::atomic<bool>> done(pieces_.size());
  size_t ready = 0;  // So many pieces from the first on are done.
  const auto report = [&] {
    while (ready < pieces_.size() && done[ready].load(std::memory_order_acquire)) ++ready;
    progress(ready < pieces_.size() ? pieces_[ready].offset : misses.bytes);
  };

  const std::thread::id caller = std::this_thread::get_id();
  const int64_t worth =
      remote.size() == pieces_.size() ? 1 : misses.bytes / tuning::GatherPieceBytes(misses.bytes);
  std::atomic<size_t> next = 0;
  executor.Run(static_cast<int>(std::clamp<int64_t>(worth, 1, executor.concurrency())), [&](int) {
    for (size_t i = next++; i < pieces_.size(); i = next++) {
      const Table& table = table_of(pieces_[i]);
      if (table.source == nullptr) GatherRows(FindRows(misses, table, pieces_[i]));
      done[i].store(true, std::memory_order_release);
      if (std::this_thread::get_id() == caller) report();
    }
  });
  for (const Piece& piece : pieces_) reader.features[piece.feature].fetched_rows.Add(piece.found);
  return absl::OkStatus();
}

}  // namespace tbe::cuda
