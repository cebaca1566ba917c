#pragma once

#include "absl/status/statusor.h"
#include "cuda/runtime.h"
#include "tbe/model.h"

namespace tbe::cuda {

// The table on `gpu`: a copy of it, or itself if it is there already.
absl::StatusOr<Table> UploadTable(const Gpu& gpu, const Table& table);

}  // namespace tbe::cuda
