// This file declares the search that picks one option for each table, so that the sum of their
// errors is least and the sum of their sizes is within a limit. That is known as the
// multiple-choice knapsack problem.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

namespace tbe {

struct Option {
  int64_t bytes;
  double error;  // This is finite, and not negative.
};

// Returns the index of the chosen option of each table. Every table must have an option, and the
// smallest options together must fit in `limit`. Of two choices with the same error, the smaller
// wins. The only error is that the call was cancelled.
//
// The result is the best one, unless the search has to follow more than about a million partial
// choices in all. It then follows only the most promising ones, which bounds its time and memory.
absl::StatusOr<std::vector<int>> ChooseOptions(const std::vector<std::vector<Option>>& tables,
                                               int64_t limit);

}  // namespace tbe
