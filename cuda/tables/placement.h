// Which tables go on the GPU.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/cuda/options.h"

namespace tbe::cuda {

absl::Status CheckPlacement(const Model& model, const PlacementOptions& options);

// For each table, whether it goes on the GPU. Under a budget the smallest go first: that leaves
// the fewest to the host, and the rows of small tables are read the most often.
std::vector<bool> ChooseGpuTables(absl::Span<const Table> tables, const PlacementOptions& options,
                                  const LogSink& log);

}  // namespace tbe::cuda
