// Keeps part of a table from being taken for the whole. Each rank of a PyTorch distributed
// checkpoint saves its part of a tensor under the tensor's own name, and records in the file's
// metadata where that part begins, but not how large the whole is.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "tbe/internal/file/safetensors.h"

namespace tbe {

// Refuses `file`, which was opened at `path`, if it is a single rank's. That shows in a tensor that
// does not begin at 0, in the file's name, or in a file beside it that continues one of its
// tensors. A file without that metadata passes at once. The message names the file.
absl::Status CheckTensorsAreWhole(const std::string& path, const Safetensors& file);

}  // namespace tbe
