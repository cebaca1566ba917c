#include "tbe/internal/disk/disk_source.h"

#include <algorithm>
#include <utility>

#include "tbe/internal/rows/copy_rows.h"
#include "tbe/status_macros.h"

namespace tbe {

// A program may have changed the layout of a table that it has loaded.
const FileRows* FileRowsOf(const Table& table) {
  const auto* rows = table.read.target<FileRows>();
  const std::vector<int64_t> shape = {table.layout.rows, table.layout.stride};
  return rows != nullptr && rows->part->tensor.shape == shape ? rows : nullptr;
}

Table WithoutDiskSource(Table table) {
  if (const DiskSource* source = DiskSource::Of(table)) {
    table.read = source->rows(table.number_in_source);
    table.source = nullptr;
  }
  return table;
}

DiskSource::DiskSource(std::vector<FileRows> rows, const std::vector<TableLayout>& layouts,
                       std::shared_ptr<SharedCache> cache, std::chrono::milliseconds deadline)
    : CachedSource(std::move(cache), layouts, rows.front().quoted_path),
      rows_(std::move(rows)),
      deadline_(deadline),
      reader_(rows_.front().part->tensor.file) {}

absl::Status DiskSource::Serve(const std::vector<Table*>& tables,
                               const std::shared_ptr<SharedCache>& cache,
                               std::chrono::milliseconds deadline) {
  std::vector<FileRows> rows;
  std::vector<TableLayout> layouts;
  for (const Table* table : tables) {
    rows.push_back(*FileRowsOf(*table));
    layouts.push_back(table->layout);
  }
  const std::shared_ptr<const DiskSource> source(
      new DiskSource(std::move(rows), layouts, cache, deadline));
  TBE_RETURN_IF_ERROR(Within(source->AllocateCache(), "the cache of disk tables"));
  const std::string& path = source->rows(0).quoted_path;
  for (int number = 0; number < static_cast<int>(tables.size()); ++number) {
    TBE_RETURN_IF_ERROR(Within(source->Verify(number), path));
    Table& table = *tables[number];
    table.read = nullptr;
    table.source = source;
    table.number_in_source = number;
  }
  return Within(source->file().CheckUnchanged(), path);
}

// The rows are read as lookups read them, so that they do not push other files out of the page
// cache. A swap should outlast a stall of the disk that a lookup would not, so it waits for longer.
absl::Status DiskSource::Verify(int table) const {
  const StoredPart& part = *rows_[table].part;
  if (!part.verify) return absl::OkStatus();
  const auto patience = std::max<Clock::duration>(deadline_, std::chrono::seconds(30));
  const int64_t stride = layout(table).stride;
  const auto verify = [&](int64_t first, int64_t count, std::vector<uint8_t>& scratch) {
    scratch.resize(count * stride);
    const Extent chunk = {part.tensor.offset + first * stride, count * stride, scratch.data()};
    TBE_RETURN_IF_ERROR(reader_.Read({chunk}, Clock::now() + patience));
    return part.VerifyChunk(first, first + count, scratch.data());
  };
  return ForEachPieceOfRows(layout(table), verify, /*keeps_disk_busy=*/true);
}

absl::Status DiskSource::Read(absl::Span<const Miss> misses) const {
  const Clock::time_point deadline = LookupStart() + deadline_;
  std::vector<Extent> extents;
  extents.reserve(misses.size());
  for (const Miss& miss : misses) {
    const TableLayout& table = layout(miss.table);
    const int64_t offset = rows_[miss.table].part->tensor.offset + int64_t{miss.row} * table.stride;
    extents.push_back({offset, table.row_bytes(), miss.out});
  }
  absl::Status status = reader_.Read(extents, deadline);
  if (!absl::IsDeadlineExceeded(status)) return status;
  return absl::DeadlineExceededError(
      absl::StrCat(status.message(), " of ", deadline_.count(), " ms"));
}

}  // namespace tbe
