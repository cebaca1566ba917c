#include "cuda/tables/placement.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "cuda/tables/upload.h"
#include "tbe/internal/util/log.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::Status CheckPlacement(const Model& model, const PlacementOptions& options) {
  for (const std::string& name : options.host_tables) {
    if (model.Find(name)) continue;
    return InvalidArgument("table ", Quoted(name),
                           " is to stay on the host, but the model lacks it");
  }
  if (options.cache_bytes < 0) {
    return InvalidArgument("a cache of ", options.cache_bytes, " bytes is negative");
  }
  if (options.gpu_budget_bytes && *options.gpu_budget_bytes < options.cache_bytes) {
    return InvalidArgument("a GPU budget of ", *options.gpu_budget_bytes,
                           " bytes is less than the cache's ", options.cache_bytes);
  }
  return absl::OkStatus();
}

std::vector<bool> ChooseGpuTables(absl::Span<const Table> tables, const PlacementOptions& options,
                                  const LogSink& log) {
  const std::set<std::string> named(options.host_tables.begin(), options.host_tables.end());
  std::vector<bool> on_gpu(tables.size());
  std::vector<size_t> by_size;
  int64_t bytes = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    on_gpu[i] = tables[i].source == nullptr && named.count(tables[i].name) == 0;
    if (!on_gpu[i]) continue;
    by_size.push_back(i);
    bytes += BytesOnGpu(tables[i]);
  }
  if (!options.gpu_budget_bytes) return on_gpu;

  std::stable_sort(by_size.begin(), by_size.end(), [&](size_t a, size_t b) {
    return BytesOnGpu(tables[a]) < BytesOnGpu(tables[b]);
  });
  const auto cache = [&] { return by_size.size() < tables.size() ? options.cache_bytes : 0; };
  std::vector<std::string> moved;
  while (bytes > *options.gpu_budget_bytes - cache()) {
    const Table& largest = tables[by_size.back()];
    on_gpu[by_size.back()] = false;
    by_size.pop_back();
    bytes -= BytesOnGpu(largest);
    moved.push_back(Quoted(largest.name));
  }
  Log(log, absl::StrCat(
               "a GPU budget of ", *options.gpu_budget_bytes, " bytes holds ", by_size.size(),
               " of ", tables.size(), " tables in ", bytes, " bytes and a cache of ", cache(),
               ", and leaves on the host: ", moved.empty() ? "none" : absl::StrJoin(moved, ", ")));
  return on_gpu;
}

absl::StatusOr<std::vector<bool>> ChooseGpuTablesOfSwap(absl::Span<const Table> tables,
                                                        const Model& served, int64_t cache_bytes,
                                                        PlacementOptions options,
                                                        const LogSink& log) {
  int64_t bytes = cache_bytes;
  for (const Table& table : served.tables()) bytes += table.gpu ? BytesOnGpu(table) : 0;
  const int64_t served_bytes = bytes;
  int64_t freed = 0;  // A rollback would take this room back, so no added table may have it.
  std::vector<bool> on_gpu(tables.size());
  std::vector<Table> added;
  std::vector<size_t> places;  // These are the indices that the added tables have in `tables`.
  for (size_t i = 0; i < tables.size(); ++i) {
    const std::optional<int> index = served.Find(tables[i].name);
    if (!index) {
      added.push_back(tables[i]);
      places.push_back(i);
    } else if (const Table& old = served.tables()[*index]; old.gpu) {
      on_gpu[i] = true;
      bytes += BytesOnGpu(tables[i]) - BytesOnGpu(old);
      freed += std::max<int64_t>(BytesOnGpu(old) - BytesOnGpu(tables[i]), 0);
    }
  }
  if (options.gpu_budget_bytes) {
    if (bytes > std::max(*options.gpu_budget_bytes, served_bytes)) {
      return absl::ResourceExhaustedError(absl::StrCat("the new version needs ", bytes,
                                                       " bytes on the GPU, but the budget is ",
                                                       *options.gpu_budget_bytes));
    }
    options.gpu_budget_bytes = std::max<int64_t>(*options.gpu_budget_bytes - bytes - freed, 0);
  }
  if (added.empty()) return on_gpu;
  options.cache_bytes = 0;  // The cache is counted already.
  const std::vector<bool> chosen = ChooseGpuTables(added, options, [&](absl::string_view line) {
    Log(log, absl::StrCat("placing the added tables in what is left: ", line));
  });
  for (size_t i = 0; i < places.size(); ++i) on_gpu[places[i]] = chosen[i];
  return on_gpu;
}

}  // namespace tbe::cuda
