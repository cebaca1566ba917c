// What a store has done on a thread of its own: freeing the versions that graphs held, since
// freeing GPU memory waits for the GPU, and following the sources of remote tables.
#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "tbe/chore.h"
#include "tbe/roster.h"

namespace tbe {

class Store;
struct Snapshot;

// Any number of threads may use it at once.
class Upkeep {
 public:
  explicit Upkeep(Store& store);

  // See Chore::Start. Until then there is no thread.
  void Start();

  // Lets go of a snapshot that a context held, once the seat's queued work has ended.
  void Retire(std::shared_ptr<const Snapshot> snapshot, std::shared_ptr<Seat> seat);

  // Does that now, on the calling thread.
  void FreeRetired();

  // Before a Visit. A forked child lacks the thread. There the first call catches up, as the
  // version of the fork may be long gone, and starts the thread anew.
  absl::Status ResumeIfForked() {
    const pid_t process = following_process_;
    return process == 0 || process == getpid() ? absl::OkStatus() : Resume();
  }

 private:
  struct Retired {
    std::shared_ptr<const Snapshot> snapshot;
    std::shared_ptr<Seat> seat;
  };

  void Work();
  absl::Status Resume();
  absl::Status FollowSources();
  absl::Status Follow(const RowSource& source);

  Store& store_;
  std::atomic<pid_t> following_process_ = 0;  // 0 until Start
  std::mutex resume_mutex_;                   // while a forked child catches up
  std::mutex freeing_mutex_;  // so that FreeRetired returns only when they are freed
  std::mutex retired_mutex_;  // never for long
  std::vector<Retired> retired_;
  absl::StatusCode last_complaint_ = absl::StatusCode::kOk;
  Chore chore_;  // last, so that it ends first
};

}  // namespace tbe
