// These functions convert a list of features (tbe/feature.h) to and from JSON. A model file stores
// its features in this form, and the command reads them from such a file:
//
//   ["user",
//    {"table": "item", "pooling": "padded", "max_length": 50, "modulo": true},
//    {"table": "tag", "pooling": "mean", "padding_id": 0, "position_weights": "tag_positions"}]
//
// An item of the list is a table's name, which stands for a feature that sums. Or it is an object
// whose keys are the names of Feature's fields. Only "table" is required, and an option that is
// absent or null has its default. Any number of calls may run at once.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/feature.h"

namespace tbe {

// Parses a list of at most kMaxFeatures features from UTF-8 text. A padding id is read exactly, and
// may be from -2^63 to 2^64 - 1. One of 2^63 or more keeps its bits, and so becomes negative.
//
// Bad input gets InvalidArgument. If an item has an unknown key or a value of the wrong type, the
// message gives the item's number, counted from 0. This does not check the features against a
// model, which Model::WithFeatures and Plan::Create do.
absl::StatusOr<std::vector<Feature>> ParseFeatures(absl::string_view json);

// Returns the features as one line of printable ASCII, without the options that have their
// defaults. ParseFeatures gives back the same list if the features are valid and their names are
// UTF-8. JSON cannot hold any other name, so that is written with C's escapes for its bytes.
std::string FeaturesToJson(absl::Span<const Feature> features);

}  // namespace tbe
