#include "tbe/internal/rows/cached_source.h"

#include <algorithm>
#include <tuple>

#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {

absl::StatusOr<RowCache*> SharedCache::Get(int64_t typical_row_bytes) {
  if (bytes_ == 0) return nullptr;
  State& state = state_.Get();
  if (state.bytes != 0) return state.cache.get();
  const std::lock_guard lock(state.mutex);
  if (state.cache == nullptr) {
    TBE_ASSIGN_OR_RETURN(state.cache, RowCache::Create(bytes_, typical_row_bytes, allocator_));
    if (state.cache != nullptr) state.bytes = state.cache->bytes();
  }
  return state.cache.get();
}

int64_t SharedCache::allocated_bytes() const {
  const State* state = state_.Find();
  return state != nullptr ? state->bytes.load() : 0;
}

CachedSource::CachedSource(std::shared_ptr<SharedCache> cache, std::vector<TableLayout> tables,
                           std::string name)
    : cache_(std::move(cache)),
      tables_(std::move(tables)),
      name_(std::move(name)),
      hits_(tables_.size()) {
  int64_t rows = 0;
  int64_t bytes = 0;
  for (const TableLayout& table : tables_) {
    first_keys_.push_back(cache_->NewKeys(table.rows));
    rows += table.rows;
    bytes += table.rows * table.row_bytes();
  }
  typical_row_bytes_ = bytes / std::max<int64_t>(rows, 1);
}

absl::Status CachedSource::Fetch(absl::Span<const RowFetch> fetches) const {
  return Within(CatchExceptions([&] { return FetchOrThrow(fetches); }), name_);
}

// Checks the fetches, and lists each wanted row with its cache key and its destination.
absl::StatusOr<std::vector<RowCache::Row>> CachedSource::RowsOf(
    absl::Span<const RowFetch> fetches) const {
  size_t count = 0;
  for (const RowFetch& fetch : fetches) count += fetch.rows.size();
  std::vector<RowCache::Row> rows;
  rows.reserve(count);
  for (const RowFetch& fetch : fetches) {
    const size_t number = fetch.table->number_in_source;
    if (number >= tables_.size() || fetch.stride < tables_[number].row_bytes()) {
      return InvalidArgument("table ", Quoted(fetch.table->name), " is not as it is stored");
    }
    const TableLayout& layout = tables_[number];
    const int bytes = layout.row_bytes();
    uint8_t* out = fetch.out;
    for (const uint32_t row : fetch.rows) {
      if (row >= layout.rows) {
        return InvalidArgument("table ", Quoted(fetch.table->name), " has no row ", row);
      }
      rows.push_back({first_keys_[number] + row, out, bytes});
      out += fetch.stride;
    }
  }
  return rows;
}

absl::Status CachedSource::FetchOrThrow(absl::Span<const RowFetch> fetches) const {
  TBE_ASSIGN_OR_RETURN(std::vector<RowCache::Row> rows, RowsOf(fetches));
  TBE_ASSIGN_OR_RETURN(RowCache* const cache, cache_->Get(typical_row_bytes_));
  if (cache != nullptr) cache->Find(absl::MakeSpan(rows));

  std::vector<Miss> misses;
  const RowCache::Row* next = rows.data();
  for (const RowFetch& fetch : fetches) {
    const int number = fetch.table->number_in_source;
    const size_t earlier_misses = misses.size();
    for (const uint32_t row : fetch.rows) {
      if (!next->found) misses.push_back({number, row, next->data});
      ++next;
    }
    hits_[number] += static_cast<int64_t>(fetch.rows.size() - (misses.size() - earlier_misses));
  }
  if (misses.empty()) return absl::OkStatus();
  std::sort(misses.begin(), misses.end(), [](const Miss& a, const Miss& b) {
    return std::tie(a.table, a.row) < std::tie(b.table, b.row);
  });
  TBE_RETURN_IF_ERROR(Read(misses));
  if (cache != nullptr) cache->Insert(absl::MakeSpan(rows));
  return absl::OkStatus();
}

}  // namespace tbe
