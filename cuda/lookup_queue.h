// A LookupQueue puts the work of one GPU context on the caller's streams. It keeps that work in
// order across streams, and in step with the versions of the tables.
//
// Kernels find the tables through the context's array of features, which has a fixed address in GPU
// memory. A lookup that meets a new version first queues a wait for the updates and, after a swap,
// a rewrite of that array. Captured lookups follow versions in another way: see graph_tables.h.
#pragma once

#include <optional>

#include "cuda/captures.h"
#include "cuda/tables/gpu_tables.h"

namespace tbe::cuda {

// Call its methods with the context's GPU current. One thread at a time may call them, except that
// any thread may call the const ones.
class LookupQueue {
 public:
  using Work = absl::FunctionRef<absl::Status()>;

  // The first three arguments outlive it.
  LookupQueue(Reader& reader, GpuTables& tables, const Plan& plan, OwnedEvent replayed);
  LookupQueue(const LookupQueue&) = delete;
  LookupQueue& operator=(const LookupQueue&) = delete;

  // Waits for the queued work. No graph of the context exists any more.
  ~LookupQueue();

  // The function that these two take queues work on `stream`. For LookUp that is a lookup in the
  // snapshot's tables, and for Append it is work that reads no table.
  absl::Status LookUp(cudaStream_t stream, Reader::Visitor queue);
  absl::Status Append(cudaStream_t stream, Work queue);

  // These are the same two for a stream that is capturing. The lookup reads
  // Scratch::graph_features.
  absl::Status CaptureLookup(cudaStream_t stream, Work queue);
  absl::Status Capture(cudaStream_t stream, Work queue) { return captures_.Capture(stream, queue); }

  // ContextBackend describes these three.
  absl::Status BeginReplay(const Snapshot& now, cudaStream_t stream);
  absl::Status EndReplay(cudaStream_t stream);
  absl::Status Wait(std::optional<cudaStream_t> replayed_on) const;

  // Does the work of EndReplay when the stream of the replay is not known.
  void AbandonReplay();

  bool in_graph() const { return captures_.any_graph_exists(); }
  absl::Status WaitForQueued() const { return state_.order.Wait(); }

 private:
  absl::Status OrderAfterUpdates(cudaStream_t stream);
  absl::Status CloseReplay(cudaStream_t stream);

  Reader& reader_;
  GpuReaderState& state_;
  GpuTables& tables_;
  FeatureWriter writer_;
  Captures captures_;
};

}  // namespace tbe::cuda
