// A DiskSource is the RowSource of the disk tables that come from one model file.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tbe/internal/disk/disk_reader.h"
#include "tbe/internal/file/stored_part.h"
#include "tbe/internal/rows/cached_source.h"

namespace tbe {

// Returns where a streamed table's rows are in its model file, or null if it has no such file.
const FileRows* FileRowsOf(const Table& table);

// Turns a disk table back into the streamed table that it was made from. Other tables stay as they
// are.
Table WithoutDiskSource(Table table);

class DiskSource final : public CachedSource {
 public:
  // Turns streamed tables of one file into disk tables. If they were loaded with `verify`, it first
  // reads all their rows and checks them.
  static absl::Status Serve(const std::vector<Table*>& tables,
                            const std::shared_ptr<SharedCache>& cache,
                            std::chrono::milliseconds deadline);

  // Returns the source of a disk table, or null for any other table.
  static const DiskSource* Of(const Table& table) {
    return dynamic_cast<const DiskSource*>(table.source.get());
  }

  const OpenFile& file() const { return reader_.file(); }
  const FileRows& rows(int table) const { return rows_[table]; }

  std::chrono::milliseconds deadline() const override { return deadline_; }

 private:
  DiskSource(std::vector<FileRows> rows, const std::vector<TableLayout>& layouts,
             std::shared_ptr<SharedCache> cache, std::chrono::milliseconds deadline);

  absl::Status Read(absl::Span<const Miss> misses) const override;
  absl::Status Verify(int table) const;

  const std::vector<FileRows> rows_;
  const std::chrono::milliseconds deadline_;
  const DiskReader reader_;
};

}  // namespace tbe
