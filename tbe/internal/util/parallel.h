// ForEachPiece runs work that may fail on several threads, and reports the same failure every time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tbe/executor.h"

namespace tbe {

// This limits the workers of one job. Each may hold a few MiB, and more of them would not make
// memory or a disk any faster.
inline constexpr int kMaxFileWorkers = 128;

// Returns how many rows a thread moves at a time, which is as many as fit in 1 MiB, and at least
// one. A model file has one checksum for each such piece, so this is a part of the file's format.
constexpr int64_t RowsPerPiece(int64_t stride) { return std::max<int64_t>((1 << 20) / stride, 1); }

// Calls `work` for each piece from 0 up to `pieces`, with the number of a worker, which is below
// kMaxFileWorkers. After a failure it starts no later piece. It returns the failure of the lowest
// piece that has one, so the result does not depend on the count of threads. All the workers obey
// the calling thread's ScopedCancellation.
absl::Status ForEachPiece(Executor& executor, int64_t pieces,
                          absl::FunctionRef<absl::Status(int64_t piece, int worker)> work);

}  // namespace tbe
