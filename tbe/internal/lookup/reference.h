// The definition of every lookup's bits: slow, scalar and plain. All buffers and tables are in host
// memory, and bad input gets what it gets from a Context, with the largest limits.
#pragma once

#include "absl/status/status.h"
#include "tbe/engine.h"

namespace tbe::reference {

absl::Status Pooled(const Plan& plan, const Request& request, const Output& out,
                    BadIds bad_ids = BadIds::kError);
absl::Status Sequence(const Plan& plan, const Request& request, const Output& out,
                      BadIds bad_ids = BadIds::kError);
absl::Status GatherPacked(const Plan& plan, const Request& request, const PackedOutput& out,
                          BadIds bad_ids = BadIds::kError);
absl::Status Dequantize(const PackedRows& rows, const Output& out);

// One column of the sum of the ids at positions `begin` up to `end`, taken as a bag or as a whole
// subtree of one. The caller holds a ScopedIeeeFloats.
float SumColumn(const TableLayout& table, const Request& request, int64_t begin, int64_t end,
                int column);

}  // namespace tbe::reference
