// These functions decide which of a model's tables go to the GPU, and which stay in host memory.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/cuda/options.h"

namespace tbe::cuda {

// Refuses options that name a table which the model lacks, or whose sizes cannot be met.
absl::Status CheckPlacement(const Model& model, const PlacementOptions& options);

// Returns for each table whether it goes to the GPU. Under a budget the smallest tables go first.
// That leaves the fewest tables on the host, and the rows of small tables are read the most often.
std::vector<bool> ChooseGpuTables(absl::Span<const Table> tables, const PlacementOptions& options,
                                  const LogSink& log);

// Returns the same for the tables that a swap brings. One that replaces a table of `served` goes
// where that one is, and the swap is refused if those exceed the budget. The tables that the swap
// adds are placed as by ChooseGpuTables, in what the budget leaves beside the larger of the old and
// the new version of each other table.
absl::StatusOr<std::vector<bool>> ChooseGpuTablesOfSwap(absl::Span<const Table> tables,
                                                        const Model& served, int64_t cache_bytes,
                                                        PlacementOptions options,
                                                        const LogSink& log);

}  // namespace tbe::cuda
