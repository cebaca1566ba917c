// GraphTables is the version of the tables that the captured lookups of one context read.
//
// A context points its ordinary lookups to a new version when it is next called. A graph is
// replayed with no call of ours, so captured lookups have an array of features of their own, and
// the swap itself rewrites that array, behind the context's gate on the GPU (graph_gate.cuh).
//
// The exception is a context between BeginReplay and EndReplay, whose replays must stay on the
// version that it has reported. The swap passes it over, and EndReplay rewrites the array instead.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cuda/scratch.h"
#include "cuda/tables/feature_writer.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/internal/versions/reader.h"

namespace tbe::cuda {

// The context's thread and one writer may use it at once, with the context's GPU current.
class GraphTables {
 public:
  using SnapshotPtr = std::shared_ptr<const Snapshot>;

  // The scratch outlives it, and the plan lives until Release.
  GraphTables(const Plan& plan, const Scratch& scratch) : scratch_(scratch), writer_(plan) {}

  // Tells whether the context has captured a lookup in tables.
  bool is_bound() const;

  // ---- The context calls these. If the graphs move to another snapshot, the result is the one
  // that they had before. The caller keeps that alive until `stream` has done the work that is
  // queued so far.

  // Queues the switch to `snapshot`, unless it has been made or queued already.
  absl::StatusOr<SnapshotPtr> MoveTo(const Snapshot& snapshot, cudaStream_t stream);

  // From this call to EndReplay, swaps leave the graphs alone.
  void BeginReplay();

  // Catches up with a swap that came since BeginReplay. Then it calls `record`, which must make
  // the replay's work known to later swaps.
  absl::StatusOr<SnapshotPtr> EndReplay(const Reader& reader, cudaStream_t stream,
                                        absl::FunctionRef<absl::Status()> record);

  // Lets go of the snapshot, once the context and all its graphs are gone.
  void Release();

  // ---- A swap that has published `now` calls these in this order. Between the first two it waits
  // for the context's queued work, which may include replays that BeginReplay has tied to the old
  // version.

  void NoteSwap(const Snapshot& now);
  void QueueSwap(const Snapshot& now, cudaStream_t stream);
  void FinishSwap(const Snapshot& now);  // `stream` has finished by then.

 private:
  absl::Status QueueSwitch(const Snapshot& snapshot, cudaStream_t stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<SnapshotPtr> MoveToLocked(const Snapshot& snapshot, cudaStream_t stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Scratch& scratch_;

  mutable LongMutex mutex_;
  FeatureWriter writer_ ABSL_GUARDED_BY(mutex_);
  SnapshotPtr held_ ABSL_GUARDED_BY(mutex_);  // It is null until the first capture.
  bool in_replay_ ABSL_GUARDED_BY(mutex_) = false;

  // If this is set, the swap under way is to switch the graphs to its snapshot.
  bool is_left_to_swap_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tbe::cuda
