// This file declares the writer of model files, which Model::Save and the conversions share.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "tbe/file/convert.h"
#include "tbe/model.h"

namespace tbe {

// Writes `model` to `path`, and replaces the file there atomically. `force` is as in SaveOptions.
//
// Each of `threads` threads holds 1 MiB or one row at a time, and each row is read only once, so a
// table's `read` callback may compute its rows. The file's bytes do not depend on the thread count.
// If several chunks fail, the error is that of the first one in the file.
absl::Status WriteModelFile(const Model& model, const std::string& path, bool force,
                            int threads = 0, const Progress& progress = nullptr);

// Returns the size of the file that WriteModelFile would write. It reads no row.
absl::StatusOr<int64_t> ModelFileBytes(const Model& model);

}  // namespace tbe
