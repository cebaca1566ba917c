// This file declares how a budget chooses the formats of a model's tables.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/conversion.h"
#include "tbe/model.h"

namespace tbe {

// Refuses options whose budget, requests and formats do not go together.
absl::Status CheckBudgetOptions(const QuantizeFileOptions& options);

struct FittedModel {
  Model model;

  // If there are requests, this has ConvertedTable::requested_error for each of the model's tables.
  std::vector<std::optional<double>> requested_errors = {};
  std::vector<std::string> notes = {};  // These go into the ConvertReport.
};

// Returns `model`, which `conversion` has made, with the formats that `options.budget` chooses. It
// measures each table's error in each format that could fit, by quantizing all the table's rows. It
// never calls a table's `read`, which the caller must replace to suit the new format.
absl::StatusOr<FittedModel> FitBudget(const Model& model, const Conversion& conversion,
                                      const QuantizeFileOptions& options);

}  // namespace tbe
