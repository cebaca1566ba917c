// This file declares the error messages for checkpoints in formats that tbe does not read. Where
// possible, a message gives a line of Python that converts the checkpoint.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace tbe {

// This many bytes from the start of a file are enough to tell what it is.
inline constexpr int kForeignStartBytes = 1024;

// Returns the error for the file at `path`, which begins with `start` and has no safetensors
// header.
absl::Status ExplainForeignFile(const std::string& path, absl::string_view start);

// Returns the error for the safetensors file at `path`, which one rank of a PyTorch distributed
// checkpoint has saved. The message begins with `finding`, which says what gave that away.
absl::Status ExplainDistributedCheckpoint(const std::string& path, absl::string_view finding);

}  // namespace tbe
