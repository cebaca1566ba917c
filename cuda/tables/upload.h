#pragma once

#include "absl/status/statusor.h"
#include "cuda/runtime.h"
#include "tbe/model.h"

namespace tbe::cuda {

// What UploadTable's result takes.
int64_t BytesOnGpu(const Table& table);

// The table on `gpu`: a copy of it, made a few MiB at a time, or itself if it is there already.
absl::StatusOr<Table> UploadTable(const Gpu& gpu, const Table& table);

}  // namespace tbe::cuda
