#include "cuda/tables/graph_tables.h"

#include <utility>

#include "cuda/kernels/kernels.h"
#include "cuda/runtime.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

bool GraphTables::is_bound() const {
  const LongMutexLock lock(mutex_);
  return held_ != nullptr;
}

// The features take several launches to write, and a gate must close and open within one. So they
// go to a spare array first. The context and a swap may both do this at once, but only for the same
// snapshot, so they write the same bytes.
absl::Status GraphTables::QueueSwitch(const Snapshot& snapshot, cudaStream_t stream) {
  TBE_RETURN_IF_ERROR(writer_.Write(snapshot.model, scratch_.next_graph_features, stream));
  return ToStatus(LaunchSwitchFeatures(scratch_.control, scratch_.graph_features,
                                       scratch_.next_graph_features, writer_.count(), stream),
                  "switch to the new tables");
}

absl::StatusOr<GraphTables::SnapshotPtr> GraphTables::MoveToLocked(const Snapshot& snapshot,
                                                                   cudaStream_t stream) {
  if (held_.get() == &snapshot) return nullptr;
  TBE_RETURN_IF_ERROR(QueueSwitch(snapshot, stream));
  is_left_to_swap_ = false;
  return std::exchange(held_, snapshot.shared_from_this());
}

absl::StatusOr<GraphTables::SnapshotPtr> GraphTables::MoveTo(const Snapshot& snapshot,
                                                             cudaStream_t stream) {
  const LongMutexLock lock(mutex_);
  return MoveToLocked(snapshot, stream);
}

void GraphTables::BeginReplay() {
  const LongMutexLock lock(mutex_);
  in_replay_ = true;
}

absl::StatusOr<GraphTables::SnapshotPtr> GraphTables::EndReplay(
    const Reader& reader, cudaStream_t stream, absl::FunctionRef<absl::Status()> record) {
  const LongMutexLock lock(mutex_);
  in_replay_ = false;
  absl::StatusOr<SnapshotPtr> old = nullptr;
  if (const SnapshotPtr next = held_ != nullptr ? reader.SuccessorOf(*held_) : nullptr) {
    old = MoveToLocked(*next, stream);
  }
  TBE_RETURN_IF_ERROR(record());
  return old;
}

void GraphTables::Release() {
  SnapshotPtr old;  // It is freed after the lock is released.
  const LongMutexLock lock(mutex_);
  old = std::move(held_);
  is_left_to_swap_ = false;
}

void GraphTables::NoteSwap(const Snapshot& now) {
  const LongMutexLock lock(mutex_);
  is_left_to_swap_ = held_ != nullptr && held_.get() != &now && !in_replay_;
}

// If the launch fails, the graphs keep the old version, and its memory with it.
void GraphTables::QueueSwap(const Snapshot& now, cudaStream_t stream) {
  const LongMutexLock lock(mutex_);
  if (is_left_to_swap_) is_left_to_swap_ = QueueSwitch(now, stream).ok();
}

void GraphTables::FinishSwap(const Snapshot& now) {
  const LongMutexLock lock(mutex_);
  if (std::exchange(is_left_to_swap_, false)) held_ = now.shared_from_this();
}

}  // namespace tbe::cuda
