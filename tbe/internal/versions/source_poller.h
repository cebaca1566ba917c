// A SourcePoller keeps an engine's remote tables up to date. On a thread of its own it asks each
// RowSource whether a new version has been published, and has the engine swap that in.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "tbe/engine.h"
#include "tbe/internal/util/mutex.h"
#include "tbe/internal/util/periodic_thread.h"
#include "tbe/internal/versions/snapshot.h"
#include "tbe/row_source.h"

namespace tbe {

// Any number of threads may use it at once.
class SourcePoller {
 public:
  // `current` returns the engine's snapshot, or null before it has one. `swap_in` replaces the
  // tables of a source by those of its successor.
  SourcePoller(std::function<std::shared_ptr<const Snapshot>()> current,
               std::function<absl::Status(const RowSource&, const Model&)> swap_in, LogSink log);

  // Starts the thread, or throws if the system refuses one.
  void Start();
  bool is_started() const { return polling_depth_ != kNotStarted; }

  // A forked child lacks the thread, and the version of the fork may be long gone. So the child's
  // first call of this catches up with the sources, and starts the thread anew.
  absl::Status ResumeIfForked();

  // A lookup calls this when the rows of `version` are gone. It has the thread ask the sources at
  // once, and returns whether a swap has followed. The caller is outside Reader::Read's snapshot.
  absl::StatusOr<bool> AwaitSwapAfter(int64_t version);

 private:
  static constexpr int64_t kNotStarted = -1;

  void RunRound();
  absl::Status PollSources();
  absl::Status Follow(const RowSource& source, const Model& successor);

  const std::function<std::shared_ptr<const Snapshot>()> current_;
  const std::function<absl::Status(const RowSource&, const Model&)> swap_in_;
  const LogSink log_;

  std::atomic<int64_t> polling_depth_ = kNotStarted;  // The `fork_depth` of the polling process.
  LongMutex resume_mutex_;                            // A child holds it while it catches up.
  std::atomic<int64_t> rounds_begun_ = 0;
  std::atomic<int64_t> rounds_ended_ = 0;
  absl::StatusCode last_complaint_ = absl::StatusCode::kOk;  // Only the thread uses it.
  PeriodicThread thread_;  // It is the last member, so that it stops first.
};

}  // namespace tbe
