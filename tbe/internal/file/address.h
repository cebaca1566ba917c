// This file declares how Model::Load recognizes the address of a cluster, and how it reaches the
// cluster's client without depending on it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/model.h"

namespace tbe {

// Returns whether `path` begins with a scheme and "://". A file that has such a name can be opened
// as "./NAME".
bool IsAddress(absl::string_view path);

// Opens the model that is published at `address`. //:valkey defines this. In a program without that
// target, missing_parts.cc makes it return an error.
absl::StatusOr<Model> OpenAddress(const std::string& address, const LoadOptions& options);

}  // namespace tbe
