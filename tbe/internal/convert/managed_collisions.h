// This file declares how the keys of a TorchRec table with managed collisions are found and read.
//
// Such a table is not looked up by row numbers. A module called its manager gives a row to each key
// that it has seen in training, and sends all other keys to the last row. If the table is cut among
// ranks, each rank manages a range of the keys, and sends those that it lacks to its own last row.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/internal/convert/checkpoint.h"
#include "tbe/model.h"

namespace tbe {

// Returns the prefix of the keys under which the checkpoint has the state of the manager of the
// table `key`. It returns an empty string if the table has no manager.
std::string FindManager(const Checkpoint& checkpoint, const std::string& key);

// Returns `table` as a keyed table that does what the manager with this prefix does in inference.
// A keyed table has only one default row, so it gets that of the rank with the most keys, and
// `notes` gets a sentence if other ranks have keys too. The message of an error names the table.
absl::StatusOr<Table> WithManagedKeys(Table table, const Checkpoint& checkpoint,
                                      const std::string& manager, std::vector<std::string>& notes);

}  // namespace tbe
