// ForEachPiece runs work that may fail on several threads, and reports the same failure every time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tbe/executor.h"

namespace tbe {

// Workers may hold a few MiB each, and more of them than this gain nothing on memory or a disk.
inline constexpr int kMaxFileWorkers = 128;

// What has one checksum in a model file, and what a thread moves at a time: as many rows as fit
// 1 MiB, and at least one.
constexpr int64_t RowsPerPiece(int64_t stride) { return std::max<int64_t>((1 << 20) / stride, 1); }

// Calls `work` for each piece from 0 up to `pieces`, with a worker's number below kMaxFileWorkers.
// Stops early on a failure, and returns that of the lowest piece, whatever the thread count.
// All the workers obey the calling thread's ScopedCancellation.
absl::Status ForEachPiece(Executor& executor, int64_t pieces,
                          absl::FunctionRef<absl::Status(int64_t piece, int worker)> work);

}  // namespace tbe
