// This file declares how the subcommands take a list of features from their flags.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/arguments.h"
#include "tbe/feature.h"
#include "tbe/model.h"

namespace tbe::cli {

// This part of --help describes the file that --features_file names.
inline constexpr char kFeaturesFileHelp[] = R"(
A features file is a JSON list. Each item is a table's name, which sums, or an object with the key
table and any of pooling, max_length, padding_id, modulo and position_weights:

  ["users", {"table": "items", "pooling": "mean", "max_length": 50, "modulo": true}]
)";

// FeatureFlags holds what --features or --features_file says. At most one of its lists has items.
struct FeatureFlags {
  // Reads the features file, if there is one. It refuses a file that is also the command's
  // `output`.
  static absl::StatusOr<FeatureFlags> Parse(const Arguments& arguments, const std::string& output);

  // Returns the features that a new model is to store, which may be none.
  std::vector<Feature> ToStore() const;

  // Returns the features of a lookup in `model`. Without either flag, they are those that the model
  // stores, or else one for each table. `pooling` is the value of --pooling. Plain names of tables
  // need it, and features that have a pooling of their own must agree with it.
  absl::StatusOr<std::vector<Feature>> ToLookUp(const Model& model,
                                                std::optional<Pooling> pooling) const;

  std::vector<std::string> names;
  std::vector<Feature> from_file;
};

}  // namespace tbe::cli
