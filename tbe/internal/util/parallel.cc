#include "tbe/internal/util/parallel.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "tbe/cancel.h"
#include "tbe/internal/util/exceptions.h"

namespace tbe {

absl::Status ForEachPiece(Executor& executor, int64_t pieces,
                          absl::FunctionRef<absl::Status(int64_t, int)> work) {
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> end = pieces;  // A failure lowers this to the piece that failed.
  std::mutex mutex;
  absl::Status failure;
  const int workers = std::min(executor.concurrency(), kMaxFileWorkers);
  const CancelCheck* const cancel = ScopedCancellation::current();
  executor.Run(static_cast<int>(std::clamp<int64_t>(pieces, 1, workers)), [&](int worker) {
    const ScopedCancellation scope(cancel);
    for (int64_t piece = next++; piece < end; piece = next++) {
      absl::Status status = CatchExceptions([&] {
        const absl::Status cancelled = CheckCancelled();
        return cancelled.ok() ? work(piece, worker) : cancelled;
      });
      if (status.ok()) continue;
      const std::lock_guard lock(mutex);
      if (piece < end) {
        end = piece;
        failure = std::move(status);
      }
    }
  });
  return failure;
}

}  // namespace tbe
