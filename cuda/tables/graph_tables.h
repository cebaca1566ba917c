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
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cuda/scratch.h"
#include "cuda/tables/feature_writer.h"
#include "tbe/internal/versions/table_versions.h"

namespace tbe::cuda {

// The context's thread and one writer may use it at once, with the context's GPU current.
class GraphTables {
 public:
  using SnapshotPtr = std::shared_ptr<const Snapshot>;

  // The plan lives until Release.
  GraphTables(const Plan& plan, Scratch scratch) : scratch_(std::move(scratch)), writer_(plan) {}

  // Whether the context has captured a lookup in tables.
  bool is_bound() const;
  ControlBlock* control() const { return scratch_.control; }

  // ---- For the context. The result is the snapshot that it held before, if it holds another now.
  // The caller keeps that until `stream` has done the work that is queued so far.

  // Queues the switch to `snapshot`, unless it has been made or queued already.
  absl::StatusOr<SnapshotPtr> MoveTo(const Snapshot& snapshot, cudaStream_t stream);

  // From this call to EndBracket, swaps leave the graphs alone.
  void BeginBracket();

  // Catches up with a swap that came during the bracket. Then it calls `record`, which must make
  // the bracket's work known to later swaps.
  absl::StatusOr<SnapshotPtr> EndBracket(const Store& store, cudaStream_t stream,
                                         absl::FunctionRef<absl::Status()> record);

  // For the end of the context and all its graphs.
  void Release();

  // ---- For a swap that has published `now`, in this order. Between the first two it waits for the
  // context's queued work, which may include bracketed replays of the old version.

  void NoteSwap(const Snapshot& now);
  void QueueSwap(const Snapshot& now, cudaStream_t stream);
  void FinishSwap(const Snapshot& now);  // once `stream` is done

 private:
  absl::Status QueueSwitch(const Snapshot& snapshot, cudaStream_t stream);
  absl::StatusOr<SnapshotPtr> MoveToLocked(const Snapshot& snapshot, cudaStream_t stream);

  const Scratch scratch_;  // a writer may still use it when the context is gone

  mutable std::mutex mutex_;  // guards all that follows
  FeatureWriter writer_;
  SnapshotPtr held_;  // null until the first capture
  bool in_bracket_ = false;
  bool is_left_to_swap_ = false;  // the swap under way is to make the switch
};

}  // namespace tbe::cuda
