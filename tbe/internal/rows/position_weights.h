// This file reads position weights (tbe/feature.h) for an engine that cannot read their table in
// place.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/model.h"
#include "tbe/plan.h"

namespace tbe {

// Returns how many of the position weights in `table` a feature can need, if it has `ids` ids.
int64_t CountPositionWeights(const Table& table, const PlannedFeature& feature, int64_t ids);

// Writes the first `count` weights to `out`. The table is remote or in host memory.
absl::Status ReadPositionWeights(const Table& table, int64_t count, float* out);

}  // namespace tbe
