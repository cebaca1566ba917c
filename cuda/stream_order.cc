#include "cuda/stream_order.h"

#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::StatusOr<bool> IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TBE_RETURN_IF_ERROR(ToStatus(cudaStreamIsCapturing(stream, &capture), "use the stream"));
  return capture != cudaStreamCaptureStatusNone;
}

absl::Status StreamOrder::Begin(cudaStream_t stream) {
  // Handles do not tell streams apart: CUDA reuses them, and each thread has a default stream.
  decltype(stream_id_)::value_type id = 0;
  TBE_RETURN_IF_ERROR(ToStatus(cudaStreamGetId(stream, &id), "use the stream"));
  if (stream_id_ && *stream_id_ != id) TBE_RETURN_IF_ERROR(Precede(stream));
  stream_id_ = id;
  return absl::OkStatus();
}

bool StreamOrder::IsOn(cudaStream_t stream) const {
  decltype(stream_id_)::value_type id = 0;
  return ToStatus(cudaStreamGetId(stream, &id), "use the stream").ok() && stream_id_ == id;
}

absl::Status StreamOrder::End(cudaStream_t stream) {
  return ToStatus(cudaEventRecord(latest_.get(), stream), "record the work");
}

absl::Status StreamOrder::Append(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
  TBE_RETURN_IF_ERROR(Begin(stream));
  absl::Status status = queue();
  status.Update(End(stream));  // Some of the work may be queued even after a failure.
  return status;
}

absl::Status StreamOrder::Precede(cudaStream_t stream) const {
  return ToStatus(cudaStreamWaitEvent(stream, latest_.get()), "order the work");
}

absl::Status StreamOrder::Wait() const {
  return ToStatus(cudaEventSynchronize(latest_.get()), "wait for the GPU");
}

}  // namespace tbe::cuda
