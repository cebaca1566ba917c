// These functions copy tables to a GPU, in the layout that its kernels read fastest.
#pragma once

#include "absl/status/statusor.h"
#include "cuda/runtime.h"
#include "tbe/model.h"

namespace tbe::cuda {

// Returns how much GPU memory the result of UploadTable takes.
int64_t BytesOnGpu(const Table& table);

// Returns a copy of the table on `gpu`, made a few MiB at a time, or the table if it is there
// already.
absl::StatusOr<Table> UploadTable(const Gpu& gpu, const Table& table);

}  // namespace tbe::cuda
