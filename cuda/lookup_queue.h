// Keeps a GPU context's work in order, and in step with the versions of its tables.
//
// Kernels find the tables through the context's features, which have a fixed address. A lookup that
// meets a new version first queues a wait for its updates and, after a swap, a rewrite of the
// features. Captured lookups follow versions in another way: see graph_tables.h.
#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cuda/captures.h"
#include "cuda/scratch.h"
#include "cuda/tables/feature_writer.h"
#include "cuda/tables/gpu_tables.h"

namespace tbe::cuda {

// Call all of these but the destructor with the context's GPU current.
class LookupQueue {
 public:
  // The store, the tables and the plan outlive it.
  static absl::StatusOr<std::unique_ptr<LookupQueue>> Create(Store& store, const GpuTables& tables,
                                                             const Plan& plan,
                                                             const Scratch& scratch);
  LookupQueue(const LookupQueue&) = delete;
  LookupQueue& operator=(const LookupQueue&) = delete;

  // Waits for the queued work. No graph of the context exists any more.
  ~LookupQueue();

  // `queue` queues work on `stream`: a lookup in the snapshot, or work without tables.
  absl::Status LookUp(cudaStream_t stream, absl::FunctionRef<absl::Status(const Snapshot&)> queue);
  absl::Status Append(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue);

  // The same two for a stream that is capturing. The lookup reads Scratch::graph_features.
  absl::Status CaptureLookup(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue);
  absl::Status Capture(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue);

  // For a request that needs no kernel.
  absl::Status LookUpNothing();

  // See Context.
  absl::Status BeginReplay(cudaStream_t stream);
  absl::Status EndReplay(cudaStream_t stream);
  absl::Status Wait(std::optional<cudaStream_t> replayed_on) const;
  int64_t version() const { return version_; }

  // Ends a bracket that is open, with no regard for the work in it.
  void AbandonReplay();

  bool in_graph() const { return captures_.any_graph_exists(); }
  absl::Status WaitForQueued() const { return seat_->timeline.Wait(); }
  bool in_replay() const { return seat_->kind() == Presence::kReplay; }
  Seat& seat() const { return *seat_; }

 private:
  LookupQueue(Store& store, const GpuTables& tables, const Plan& plan, const Scratch& scratch,
              std::shared_ptr<GpuSeat> seat, OwnedEvent replayed);

  absl::Status FollowUpdates(cudaStream_t stream);
  absl::Status CloseBracket(cudaStream_t stream);
  void Retire(std::shared_ptr<const Snapshot> old);

  Store& store_;
  const GpuTables& tables_;
  DeviceFeature* const features_;
  const std::shared_ptr<GpuSeat> seat_;
  FeatureWriter writer_;
  Captures captures_;
  int64_t bound_ = 0;  // Snapshot::first_version of the tables in `features_`
  int64_t version_ = 0;
};

}  // namespace tbe::cuda
