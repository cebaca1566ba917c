// A RowSender copies the rows that the CPU gathers to the GPU, in pieces while the gathering goes
// on, and queues the work that needs them.
//
// Usually each copy is queued when its rows are ready. That will not do if a graph is to be
// launched meanwhile which waits for the lookup. Once the GPU waits, a later call of CUDA may never
// get through: cudaFree and the loading of a kernel, on any thread, hold up all launches until the
// GPU is idle, and streams share a few queues in the hardware. So for such a graph all the work is
// queued ahead, and each copy waits for a word in pinned memory. The gathering thread raises that
// word, and makes no call of CUDA until it has raised it for the last time. A second thread queues
// the work, so the gathering ends even if that thread is held up.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cuda/offload/gatherer.h"
#include "tbe/internal/util/task_pool.h"

namespace tbe::cuda {

// While a QueueAhead lives, the next fetch of the thread that made it queues its work ahead.
class QueueAhead {
 public:
  // `on_queued` is called on another thread, after the lookup's kernel has been queued.
  // `on_failure` is called if the rows cannot be fetched, before that kernel may run.
  QueueAhead(std::function<absl::Status()> on_queued, std::function<void()> on_failure);
  QueueAhead(const QueueAhead&) = delete;
  QueueAhead& operator=(const QueueAhead&) = delete;
  ~QueueAhead();

  // Returns the error for which `on_failure` was called, or OK.
  const absl::Status& failure() const { return failure_; }

 private:
  friend class RowSender;

  const std::function<absl::Status()> on_queued_;
  const std::function<void()> on_failure_;
  absl::Status failure_;
};

// Each RowFetcher has one. Call it under a ScopedSetup, once its previous copies have ended.
class RowSender {
 public:
  using Gather = absl::FunctionRef<absl::Status(Gatherer::Progress)>;

  explicit RowSender(int device) : device_(device) {}

  // `gather` fills `misses.on_host`, and the rows are copied on `stream`. `then` queues the work
  // that follows them. If that was queued ahead and `gather` fails, `forget_rows` must make it safe
  // to run without them.
  absl::Status Send(const Misses& misses, cudaStream_t stream, Gather gather,
                    absl::FunctionRef<absl::Status()> then, absl::FunctionRef<void()> forget_rows);

 private:
  static absl::Status SendWhenReady(const Misses& misses, cudaStream_t stream, Gather gather);
  absl::Status SendAhead(const Misses& misses, cudaStream_t stream, Gather gather,
                         absl::FunctionRef<absl::Status()> then,
                         absl::FunctionRef<void()> forget_rows, QueueAhead& ahead);

  const int device_;
  Buffer ready_pieces_;  // This is the word in pinned memory.
  TaskPool queuing_thread_{1};
};

}  // namespace tbe::cuda
