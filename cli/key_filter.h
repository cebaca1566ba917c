// --tables. It is in a file of its own because <regex> is slow to compile.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tbe::cli {

// Tells whether a key contains a match of `pattern`, in ECMAScript's syntax and byte by byte.
absl::StatusOr<std::function<bool(absl::string_view key)>> KeyFilter(const std::string& pattern);

}  // namespace tbe::cli
