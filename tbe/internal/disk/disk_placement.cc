#include "tbe/internal/disk/disk_placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "tbe/internal/disk/disk_source.h"
#include "tbe/internal/util/log.h"
#include "tbe/internal/util/process_limits.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

int64_t CacheBytes(const DiskOptions& options) {
  constexpr int64_t kUsualBytes = int64_t{256} << 20;
  const int64_t share = options.host_budget_bytes.value_or(INT64_MAX) / 4;
  return options.cache_bytes.value_or(std::min(kUsualBytes, share));
}

// Returns the host memory that a table takes, or will take once its rows have been read.
int64_t HostBytes(const Table& table, bool on_disk) {
  if (table.gpu) return 0;
  const bool has_rows = !on_disk && table.source == nullptr;
  return table.layout.remap.bytes() + (has_rows ? table.layout.bytes() : 0);
}

const Table* Replaced(const Table& table, const Model* current) {
  const std::optional<int> index = current != nullptr ? current->Find(table.name) : std::nullopt;
  return index ? &current->tables()[*index] : nullptr;
}

}  // namespace

absl::Status DiskPlacement::Check(const Model& model, const EngineOptions& options) {
  const DiskOptions& disk = options.disk;
  for (const std::string& name : disk.tables) {
    if (!model.Find(name)) {
      return InvalidArgument("table ", Quoted(name), " is to stay on disk, but the model lacks it");
    }
    if (options.capacities.count(name) != 0) {
      return InvalidArgument("table ", Quoted(name),
                             " has a capacity, but is to stay on disk, where it takes no updates");
    }
  }
  if (disk.deadline.count() <= 0 || disk.deadline > std::chrono::hours(24)) {
    return InvalidArgument("a disk's deadline of ", disk.deadline.count(),
                           " ms is outside 1 ms to a day");
  }
  if (disk.host_budget_bytes.value_or(0) < 0 || disk.cache_bytes.value_or(0) < 0) {
    return InvalidArgument("the budget or the cache in host memory is negative");
  }
  const int64_t cache = CacheBytes(disk);
  if (disk.host_budget_bytes && *disk.host_budget_bytes < cache) {
    return InvalidArgument("a host budget of ", *disk.host_budget_bytes,
                           " bytes is less than the cache's ", cache);
  }
  // The cache takes its memory only as it fills, when Linux could do nothing but kill the process.
  if (disk.cache_bytes && cache > AvailableHostBytes()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a cache of ", cache, " bytes is more than the host's available memory"));
  }
  return absl::OkStatus();
}

DiskPlacement::DiskPlacement(const EngineOptions& options,
                             const std::shared_ptr<Allocator>& allocator)
    : options_(options),
      cache_(std::make_shared<SharedCache>(CacheBytes(options.disk), allocator)) {}

absl::Status DiskPlacement::Place(std::vector<Table>& tables, const Model* current) {
  TBE_ASSIGN_OR_RETURN(const std::vector<bool> on_disk, Choose(tables, current));
  std::map<const InputFile*, std::vector<Table*>> by_file;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (on_disk[i]) by_file[FileRowsOf(tables[i])->part->tensor.file.get()].push_back(&tables[i]);
  }
  for (const auto& [file, of_file] : by_file) {
    TBE_RETURN_IF_ERROR(DiskSource::Serve(of_file, cache_, options_.disk.deadline));
    LogReading(*of_file.front());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<bool>> DiskPlacement::Choose(const std::vector<Table>& tables,
                                                        const Model* current) const {
  const std::set<std::string> named(options_.disk.tables.begin(), options_.disk.tables.end());
  std::vector<bool> on_disk(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    const Table& table = tables[i];
    const Table* old = Replaced(table, current);
    on_disk[i] =
        named.count(table.name) != 0 || (old != nullptr && DiskSource::Of(*old) != nullptr);
    if (!on_disk[i] || FileRowsOf(table) != nullptr) continue;
    return InvalidArgument(
        "table ", Quoted(table.name),
        " is to stay on disk, but it does not come straight from a model file. Load a file, or "
        "swap one in, with `stream` in C and C++ and not with `map`");
  }
  if (options_.disk.host_budget_bytes) TBE_RETURN_IF_ERROR(MeetBudget(tables, current, on_disk));
  return on_disk;
}

// A table that replaces one in memory stays in memory, because it may have to take updates.
absl::Status DiskPlacement::MeetBudget(const std::vector<Table>& tables, const Model* current,
                                       std::vector<bool>& on_disk) const {
  int64_t bytes = 0;
  bool has_cache = std::find(on_disk.begin(), on_disk.end(), true) != on_disk.end();
  for (const Table& table : current != nullptr ? current->tables() : absl::Span<const Table>()) {
    bytes += HostBytes(table, false);
    has_cache = has_cache || DiskSource::Of(table) != nullptr;
  }
  const int64_t served_bytes = current != nullptr ? bytes + cache_bytes() : 0;
  std::vector<size_t> by_size;
  for (size_t i = 0; i < tables.size(); ++i) {
    const Table& table = tables[i];
    const Table* old = Replaced(table, current);
    bytes += HostBytes(table, on_disk[i]) - (old != nullptr ? HostBytes(*old, false) : 0);
    const bool can_move =
        FileRowsOf(table) != nullptr && options_.capacities.count(table.name) == 0;
    if (old == nullptr && !on_disk[i] && can_move) by_size.push_back(i);
  }
  std::stable_sort(by_size.begin(), by_size.end(), [&](size_t a, size_t b) {
    return tables[a].layout.bytes() < tables[b].layout.bytes();
  });

  const int64_t budget = *options_.disk.host_budget_bytes;
  const auto needed = [&] { return bytes + (has_cache ? CacheBytes(options_.disk) : 0); };
  std::vector<std::string> moved;
  for (; needed() > budget && !by_size.empty(); by_size.pop_back()) {
    const Table& largest = tables[by_size.back()];
    on_disk[by_size.back()] = has_cache = true;
    bytes -= largest.layout.bytes();
    moved.push_back(Quoted(largest.name));
  }
  // A rollback does not check the budget, so the served tables may be over it already.
  if (needed() > std::max(budget, served_bytes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tables need ", bytes, " bytes of host memory and their cache ",
                     needed() - bytes, ", but the budget is ", budget,
                     ". A cache whose size is not set takes up to a quarter of the budget. Remaps "
                     "stay in memory, and so does a table that has a capacity, replaces one in "
                     "memory, or is not streamed from a file"));
  }
  if (current == nullptr || !moved.empty()) {
    Log(options_.log,
        absl::StrCat("a host budget of ", budget, " bytes holds ", bytes, " of tables and ",
                     needed() - bytes, " of cache. Of the new tables, it leaves on disk: ",
                     moved.empty() ? "none" : absl::StrJoin(moved, ", ")));
  }
  return absl::OkStatus();
}

// An hourly swap does not repeat the line, unless its file is read in another way.
void DiskPlacement::LogReading(const Table& table) {
  const DiskSource& source = *DiskSource::Of(table);
  const std::string reading = source.file().DescribeReading();
  {
    const MutexLock lock(mutex_);
    if (std::exchange(logged_reading_, reading) == reading) return;
  }
  Log(options_.log,
      absl::StrCat("the disk tables in ", source.rows(0).quoted_path, " are read ", reading));
}

}  // namespace tbe
