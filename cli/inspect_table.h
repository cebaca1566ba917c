// This file declares the forms of `tbe inspect` that look into one table.
#pragma once

#include "absl/status/status.h"
#include "cli/arguments.h"

namespace tbe::cli {

// Prints the row that --id reads in --table or through --feature, and how the id reaches it.
absl::Status InspectId(const Arguments& arguments);

// Prints the keys of --table, with the number of each key's row.
absl::Status InspectKeys(const Arguments& arguments);

}  // namespace tbe::cli
