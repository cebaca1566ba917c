// The reference defines the bits of every lookup. It is slow, scalar and plain. All buffers and
// tables are in host memory, and bad input gets what it gets from a Context with the largest
// limits.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "tbe/engine.h"

namespace tbe::reference {

// If `counts` is not null, it receives the `ids`, `bad_ids` and `missing_keys` of each feature.
// They are all 0 if the lookup fails for any other reason than a bad id.
using Counts = std::vector<TableCounts>;

absl::Status Pooled(const Plan& plan, const Request& request, const Output& out,
                    BadIds bad_ids = BadIds::kError, Counts* counts = nullptr);
absl::Status Sequence(const Plan& plan, const Request& request, const Output& out,
                      BadIds bad_ids = BadIds::kError, Counts* counts = nullptr);
absl::Status GatherPacked(const Plan& plan, const Request& request, const PackedOutput& out,
                          BadIds bad_ids = BadIds::kError, Counts* counts = nullptr);
absl::Status Dequantize(const PackedRows& rows, const Output& out);

}  // namespace tbe::reference
