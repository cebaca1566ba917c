// A StreamOrder keeps pieces of work that share memory, such as the lookups of one context, in
// order even if they are queued on different streams.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/runtime.h"

namespace tbe::cuda {

absl::StatusOr<bool> IsCapturing(cudaStream_t stream);

// Call all of these with its GPU current, and with streams that are not capturing.
class StreamOrder {
 public:
  explicit StreamOrder(OwnedEvent event) : latest_(std::move(event)) {}

  // What is queued on `stream` between these two follows the work of earlier pairs.
  absl::Status Begin(cudaStream_t stream);
  absl::Status End(cudaStream_t stream);

  // Calls `queue` between Begin and End.
  absl::Status Append(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue);

  // Tells whether the latest Begin had this stream.
  bool IsOn(cudaStream_t stream) const;

  // These two make `stream`, or the host, wait for the work so far. Any thread may call them at any
  // time. Neither disturbs another thread's capture.
  absl::Status Precede(cudaStream_t stream) const;
  absl::Status Wait() const;

  // Tells whether some of the work so far has not ended. Any thread may call it under a
  // ScopedSetup.
  bool is_busy() const { return cudaEventQuery(latest_.get()) == cudaErrorNotReady; }

 private:
  // This keeps an event and not the stream, which the caller may have destroyed before the next
  // wait.
  OwnedEvent latest_;
  std::optional<unsigned long long> stream_id_;  // NOLINT(google-runtime-int): CUDA's type
};

}  // namespace tbe::cuda
