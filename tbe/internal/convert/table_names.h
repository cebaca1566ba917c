// This file declares the names that one TorchRec table can have in a model, and how a swap matches
// them.
//
// A state dict has the table `users` under a key such as `sparse.embedding_bags.users.weight`.
// Quantizing a checkpoint names the table by that key. Importing one gives it its short name,
// `users`, or its full name, `sparse.embedding_bags.users`, if two tables have the same short name.
// The PyTorch modules name it as an import does.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tbe {

// A TorchRecKey has the parts of a key such as `sparse.embedding_bags.users.weight`. They point
// into that key.
struct TorchRecKey {
  // Returns nothing unless `key` is `[MODULE.]embedding_bags.NAME.weight` or
  // `[MODULE.]embeddings.NAME.weight`.
  static std::optional<TorchRecKey> Parse(absl::string_view key);

  absl::string_view module;      // This is "sparse.", with its dot, and may be empty.
  absl::string_view short_name;  // This is "users".
  absl::string_view full_name;   // This is "sparse.embedding_bags.users".
};

// Returns, for each of the `given` names, the index of the `served` name that stands for the same
// table, or nothing if there is none. Neither list may repeat a name, and no index is returned
// twice.
//
// Equal names are matched first. Two of the remaining names match if one is a TorchRec table's key
// or full name, and the other is a shorter name of that table. Two different keys never match. If
// that rule gives a name more than one match, the result is InvalidArgument, which names them.
absl::StatusOr<std::vector<std::optional<int>>> MatchTableNames(
    absl::Span<const std::string> given, absl::Span<const std::string> served);

}  // namespace tbe
