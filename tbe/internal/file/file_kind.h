// This file declares the checks that keep a mistyped command or path from overwriting a valuable
// file, such as a checkpoint.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace tbe {

// A FileKind is one of the kinds of file that tbe writes.
enum class FileKind : uint8_t {
  kModel,
  kLookupOutput,  // `tbe lookup` writes this kind.
};

// Returns FailedPrecondition if the file at `path` may hold anything but a file of this `kind`,
// whole or damaged. A missing file and an empty one pass. The message names the file.
absl::Status CheckReplaceable(const std::string& path, FileKind kind);

// Refuses an `output` that is the same file as one of `inputs`, even under another name.
absl::Status CheckNotAnInput(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace tbe
