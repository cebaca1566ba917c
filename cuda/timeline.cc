#include "cuda/timeline.h"

#include "cuda/runtime.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::StatusOr<Timeline> Timeline::Create() {
  cudaEvent_t event = nullptr;
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event"));
  Timeline timeline;
  timeline.last_lookup_.reset(event);
  return timeline;
}

absl::Status Timeline::Append(cudaStream_t stream, absl::FunctionRef<cudaError_t()> launch) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TBE_RETURN_IF_ERROR(ToStatus(cudaStreamIsCapturing(stream, &capture), "use the stream"));
  if (capture != cudaStreamCaptureStatusNone) {
    was_captured_ = true;
    return ToStatus(launch(), "capture the lookup");
  }
  // Handles do not tell streams apart: CUDA reuses them, and each thread has a default stream.
  decltype(last_stream_id_)::value_type id = 0;
  TBE_RETURN_IF_ERROR(ToStatus(cudaStreamGetId(stream, &id), "use the stream"));
  if (last_stream_id_ && *last_stream_id_ != id) {
    TBE_RETURN_IF_ERROR(
        ToStatus(cudaStreamWaitEvent(stream, last_lookup_.get()), "order the lookup"));
  }
  TBE_RETURN_IF_ERROR(ToStatus(launch(), "launch the lookup"));
  last_stream_id_ = id;
  return ToStatus(cudaEventRecord(last_lookup_.get(), stream), "record the lookup");
}

absl::Status Timeline::Wait(std::optional<cudaStream_t> replayed_on) const {
  TBE_RETURN_IF_ERROR(WaitForQueued());
  constexpr const char* kAction = "wait for the replays";
  if (replayed_on) return ToStatus(cudaStreamSynchronize(*replayed_on), kAction);
  return was_captured_ ? ToStatus(cudaDeviceSynchronize(), kAction) : absl::OkStatus();
}

absl::Status Timeline::WaitForQueued() const {
  return ToStatus(cudaEventSynchronize(last_lookup_.get()), "wait for the lookups");
}

}  // namespace tbe::cuda
