// DiskPlacement decides which of an engine's tables stay on disk, and holds the cache that they
// share. DiskOptions in tbe/engine.h has the rules.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tbe/engine.h"
#include "tbe/internal/rows/cached_source.h"
#include "tbe/internal/util/mutex.h"

namespace tbe {

// Any number of threads may use it at once. Its methods throw if memory runs out.
class DiskPlacement {
 public:
  // Refuses options that name a table which the model lacks, or whose sizes cannot be met.
  static absl::Status Check(const Model& model, const EngineOptions& options);

  // `options` have been checked, and outlive it. `allocator` supplies the cache.
  DiskPlacement(const EngineOptions& options, const std::shared_ptr<Allocator>& allocator);

  // Turns those of `tables` that are to stay on disk into disk tables, once a backend has placed
  // them. `current` is as for TableBackend::Place.
  absl::Status Place(std::vector<Table>& tables, const Model* current);

  int64_t cache_bytes() const { return cache_->allocated_bytes(); }

 private:
  // Returns for each table whether it stays on disk.
  absl::StatusOr<std::vector<bool>> Choose(const std::vector<Table>& tables,
                                           const Model* current) const;
  absl::Status MeetBudget(const std::vector<Table>& tables, const Model* current,
                          std::vector<bool>& on_disk) const;
  void LogReading(const Table& table);

  const EngineOptions& options_;
  const std::shared_ptr<SharedCache> cache_;

  Mutex mutex_;
  std::string logged_reading_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tbe
