// Keeps the lookups of one context, which share scratch, in order across streams.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tbe::cuda {

// Call all of these with the context's GPU current.
class Timeline {
 public:
  static absl::StatusOr<Timeline> Create();

  // `launch` queues work on `stream`, which then follows the work of earlier calls.
  absl::Status Append(cudaStream_t stream, absl::FunctionRef<cudaError_t()> launch);

  // See Context::Wait.
  absl::Status Wait(std::optional<cudaStream_t> replayed_on) const;

  // Not for replays of a graph, which it cannot see. It never disturbs another thread's capture.
  absl::Status WaitForQueued() const;

 private:
  struct DestroyEvent {
    void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  };

  Timeline() = default;

  // An event, and not the stream itself: the caller may have destroyed that by the time we wait.
  std::unique_ptr<CUevent_st, DestroyEvent> last_lookup_;
  std::optional<unsigned long long> last_stream_id_;  // NOLINT(google-runtime-int): CUDA's type
  bool was_captured_ = false;
};

}  // namespace tbe::cuda
