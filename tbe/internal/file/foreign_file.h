// Messages for checkpoints that tbe does not read. Where it can, each gives a line of Python that
// converts the checkpoint to a safetensors file.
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

// Returns the error for the file at `path`, which is one of a PyTorch distributed checkpoint's.
// `finding` says how that shows, and begins the message.
absl::Status ExplainDistributedCheckpoint(const std::string& path, absl::string_view finding);

}  // namespace tbe
