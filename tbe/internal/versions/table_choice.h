// This file decides which tables a swap takes from a model, and which served table each replaces.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "tbe/engine.h"
#include "tbe/internal/versions/snapshot.h"

namespace tbe {

using TableNames = std::set<std::string>;

struct TableChoice {
  Model model;       // This is the given model, with its tables named as the engine names them.
  TableNames names;  // The swap takes these of its tables.
  GivenNames given_names;  // These are for the tables that have been renamed.
};

// Returns the names of the tables that `model` has and `other` lacks.
TableNames OnlyIn(const Model& model, const Model& other);

// A TorchRec table may come under another of its names than the engine has for it (see
// tbe/internal/convert/table_names.h). This gives such tables the engine's names, and takes
// no table yet. A name that has stood for a served table before stands for it again, even if
// another name of `model` would fit too.
absl::StatusOr<TableChoice> WithServedNames(const Model& model, const Snapshot& now);

// Applies the rules of Engine::Swap. If the engine does not add tables by itself, the result has
// only those that it serves or that `options` names.
absl::StatusOr<TableChoice> ChooseTables(const Model& model, const SwapOptions& options,
                                         const Snapshot& now, bool adds_tables);

}  // namespace tbe
