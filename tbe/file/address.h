// How Model::Load reaches the client of a cluster without depending on it.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/model.h"

namespace tbe {

// Whether `path` begins with a scheme and "://". A file of such a name is reached as "./NAME".
bool IsAddress(absl::string_view path);

// Defined by //:valkey, and null in a program that does not link it.
[[gnu::weak]] absl::StatusOr<Model> OpenAddress(const std::string& address,
                                                const LoadOptions& options);

}  // namespace tbe
