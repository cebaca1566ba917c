// What a store has done on a thread of its own: freeing the versions that graphs held, since
// freeing GPU memory waits for the GPU, and following the sources of remote tables.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/internal/util/periodic_thread.h"
#include "tbe/internal/versions/reader.h"

namespace tbe {

class Store;
struct Snapshot;

// Any number of threads may use it at once.
class Upkeep {
 public:
  explicit Upkeep(Store& store);

  // See PeriodicThread::Start. Until then there is no thread.
  void Start();
  bool is_started() const { return following_process_ != 0; }

  // Lets go of a snapshot that a context held, once the seat's queued work has ended.
  void Retire(std::shared_ptr<const Snapshot> snapshot, std::shared_ptr<Seat> seat);

  // Does that now, on the calling thread.
  void FreeRetired();

  // Runs a lookup that may fetch remote rows. DataLoss can mean that their version has been
  // replaced and deleted. The store then moves to the served version, and `lookup` runs again, all
  // within the sources' deadline. The caller is in no Visit.
  absl::Status RetryOnNewVersion(absl::FunctionRef<absl::Status()> lookup);

 private:
  struct Retired {
    std::shared_ptr<const Snapshot> snapshot;
    std::shared_ptr<Seat> seat;
  };

  void Work();
  absl::StatusOr<bool> AwaitVersionAfter(int64_t first_version);
  absl::Status ResumeIfForked();
  absl::Status FollowSources();
  absl::Status Follow(const RowSource& source);

  Store& store_;
  std::atomic<pid_t> following_process_ = 0;  // 0 until Start
  std::mutex resume_mutex_;                   // while a forked child catches up
  std::mutex freeing_mutex_;  // so that FreeRetired returns only when they are freed
  std::mutex retired_mutex_;  // never for long
  std::vector<Retired> retired_;
  std::atomic<int64_t> rounds_begun_ = 0;  // of asking the sources for their successors
  std::atomic<int64_t> rounds_ended_ = 0;
  absl::StatusCode last_complaint_ = absl::StatusCode::kOk;
  PeriodicThread chore_;  // last, so that it ends first
};

}  // namespace tbe
