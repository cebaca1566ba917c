// How Model::Load reaches the client of a cluster without depending on it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/model.h"

namespace tbe {

// Whether `path` begins with a scheme and "://". A file of such a name is reached as "./NAME".
bool IsAddress(absl::string_view path);

// //:valkey defines this. In a program without that, missing_parts.cc makes it return an error.
absl::StatusOr<Model> OpenAddress(const std::string& address, const LoadOptions& options);

}  // namespace tbe
