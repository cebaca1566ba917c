#include "cuda/lookup_queue.h"

#include <utility>

#include "tbe/status_macros.h"

namespace tbe::cuda {

LookupQueue::LookupQueue(Reader& reader, GpuTables& tables, const Plan& plan, OwnedEvent replayed)
    : reader_(reader),
      state_(*reader.gpu),
      tables_(tables),
      writer_(plan),
      captures_(std::move(replayed)) {}

LookupQueue::~LookupQueue() {
  const ScopedSetup setup(tables_.device().device);
  WaitForQueued().IgnoreError();
  if (state_.graph_tables.is_bound()) tables_.CountCapturedContexts(-1);
  state_.graph_tables.Release();
}

absl::Status LookupQueue::OrderAfterUpdates(cudaStream_t stream) {
  if (!state_.lags_updates) return absl::OkStatus();
  TBE_RETURN_IF_ERROR(tables_.updates().Precede(stream));
  state_.lags_updates = false;
  return absl::OkStatus();
}

absl::Status LookupQueue::LookUp(cudaStream_t stream, Reader::Visitor queue) {
  return reader_.Read([&](const Snapshot& now) {
    return Append(stream, [&] {
      TBE_RETURN_IF_ERROR(OrderAfterUpdates(stream));
      TBE_RETURN_IF_ERROR(reader_.BindIfSwapped(
          now, [&] { return writer_.Write(now.model, state_.scratch.features, stream); }));
      return queue(now);
    });
  });
}

absl::Status LookupQueue::Append(cudaStream_t stream, Work queue) {
  TBE_RETURN_IF_ERROR(captures_.OrderAfterReplays(stream));
  return state_.order.Append(stream, queue);
}

absl::Status LookupQueue::CaptureLookup(cudaStream_t stream, Work queue) {
  if (reader_.branch.is_staged) {
    return absl::FailedPreconditionError(
        "a lookup in a staged version cannot be captured in a graph. Capture it in the engine that "
        "serves, whose graphs follow a commit");
  }
  return reader_.Read([&](const Snapshot& now) {
    if (!state_.graph_tables.is_bound()) {
      // An update that is queued already will not close this context's gate, so it must end first.
      const ScopedSetup setup(tables_.device().device);
      TBE_RETURN_IF_ERROR(tables_.updates().Wait());
      TBE_ASSIGN_OR_RETURN(const OwnedStream own, NewStream());
      TBE_RETURN_IF_ERROR(state_.graph_tables.MoveTo(now, own.get()).status());
      tables_.CountCapturedContexts(1);
      TBE_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(own.get()), "describe the tables"));
    }
    return Capture(stream, queue);
  });
}

absl::Status LookupQueue::BeginReplay(const Snapshot& now, cudaStream_t stream) {
  TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
  if (capturing) {
    return absl::FailedPreconditionError(
        "BeginReplay goes before a graph's launch, not into its capture");
  }
  TBE_RETURN_IF_ERROR(state_.order.Begin(stream));
  TBE_RETURN_IF_ERROR(OrderAfterUpdates(stream));
  if (state_.graph_tables.is_bound()) {  // A swap under way may not have reached the graphs yet.
    TBE_ASSIGN_OR_RETURN(auto old, state_.graph_tables.MoveTo(now, stream));
    if (old != nullptr) TBE_RETURN_IF_ERROR(state_.order.End(stream));
    tables_.Retire(std::move(old), reader_.gpu);
  }
  state_.graph_tables.BeginReplay();
  return absl::OkStatus();
}

absl::Status LookupQueue::CloseReplay(cudaStream_t stream) {
  const auto record = [&] { return state_.order.End(stream); };
  TBE_ASSIGN_OR_RETURN(auto old, state_.graph_tables.EndReplay(reader_, stream, record));
  tables_.Retire(std::move(old), reader_.gpu);
  return absl::OkStatus();
}

absl::Status LookupQueue::EndReplay(cudaStream_t stream) {
  if (state_.order.IsOn(stream)) return CloseReplay(stream);
  AbandonReplay();
  return absl::FailedPreconditionError("EndReplay has another stream than BeginReplay had");
}

// The replay's own stream may be gone. The gate on the GPU keeps its lookups whole all the same.
void LookupQueue::AbandonReplay() {
  const ScopedSetup setup(tables_.device().device);
  const absl::StatusOr<OwnedStream> own = NewStream();
  cudaStream_t stream = own.ok() ? own->get() : cudaStreamPerThread;
  state_.order.Begin(stream).IgnoreError();
  state_.lags_updates = true;  // The context's event may lack the replay's wait for them.
  CloseReplay(stream).IgnoreError();
}

absl::Status LookupQueue::Wait(std::optional<cudaStream_t> replayed_on) const {
  TBE_RETURN_IF_ERROR(WaitForQueued());
  TBE_RETURN_IF_ERROR(captures_.WaitForReplays());
  if (!replayed_on) return absl::OkStatus();
  return ToStatus(cudaStreamSynchronize(*replayed_on), "wait for the stream");
}

}  // namespace tbe::cuda
