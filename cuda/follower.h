// Keeps a GPU context's work in order, and in step with the versions of its tables.
//
// Kernels find the tables through the context's features, which have a fixed address. A lookup that
// meets a new version first queues a wait for its updates and, after a swap, a rewrite of the
// features. A graph's replays are unseen, so a context that may have one holds the snapshot that
// its features point to.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cuda/gpu_tables.h"
#include "cuda/scratch.h"

namespace tbe::cuda {

// Call all of these but the destructor with the context's GPU current.
class Follower {
 public:
  // The store, the tables, the plan and the scratch's memory outlive it.
  static absl::StatusOr<std::unique_ptr<Follower>> Create(Store& store, const GpuTables& tables,
                                                          const Plan& plan, const Scratch& scratch);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;

  // Waits for the queued work.
  ~Follower();

  // `queue` queues or captures work on `stream`: a lookup in the snapshot, or work without tables.
  absl::Status LookUp(cudaStream_t stream, absl::FunctionRef<absl::Status(const Snapshot&)> queue);
  absl::Status Append(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue);

  // For a request that needs no kernel.
  absl::Status LookUpNothing();

  // See Context.
  absl::Status BeginReplay(cudaStream_t stream);
  absl::Status EndReplay(cudaStream_t stream);
  absl::Status Wait(std::optional<cudaStream_t> replayed_on) const;
  int64_t version() const { return version_; }

  absl::Status WaitForQueued() const { return seat_->timeline.Wait(); }
  bool in_replay() const { return seat_->kind() == Presence::kReplay; }
  Seat& seat() const { return *seat_; }

 private:
  Follower(Store& store, const GpuTables& tables, const Plan& plan, const Scratch& scratch,
           std::shared_ptr<GpuSeat> seat);

  absl::Status Advance(const Snapshot& snapshot, cudaStream_t stream,
                       absl::FunctionRef<absl::Status()> then);
  absl::Status Bind(const Snapshot& snapshot, cudaStream_t stream);
  absl::Status BindNow(const Snapshot& snapshot);
  void Hold(const Snapshot& snapshot);

  Store& store_;
  const GpuTables& tables_;
  const Plan& plan_;
  DeviceFeature* const features_;
  const std::shared_ptr<GpuSeat> seat_;
  std::vector<DeviceFeature> described_;
  std::shared_ptr<const Snapshot> held_;
  int64_t bound_ = 0;  // Snapshot::born of the tables in `features_`
  int64_t version_ = 0;
  bool was_captured_ = false;
};

}  // namespace tbe::cuda
