// This file declares how the keys of a TorchRec table with managed collisions are found and read.
//
// Such a table is not looked up by row numbers. A module called its manager gives a row to each key
// that it has seen in training, and sends all other keys to the last row.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tbe/internal/convert/checkpoint.h"
#include "tbe/model.h"

namespace tbe {

// Returns the prefix of the keys under which the checkpoint has the state of the manager of the
// table `key`. It returns an empty string if the table has no manager.
std::string FindManager(const Checkpoint& checkpoint, const std::string& key);

// Returns `table` as a keyed table that does what the manager with this prefix does in inference.
// The message of an error names the table.
absl::StatusOr<Table> WithManagedKeys(Table table, const Checkpoint& checkpoint,
                                      const std::string& manager);

}  // namespace tbe
