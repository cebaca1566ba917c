// Verdicts is the host's side of a context's mailbox, where kernels post the faults that they find.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "cuda/record.h"
#include "tbe/engine.h"

namespace tbe::cuda {

// Any number of threads may use it at once.
class Verdicts {
 public:
  // `mailbox` holds a Mailbox. While the result lives, the monitor logs the faults that wait long.
  static std::shared_ptr<Verdicts> Create(Buffer mailbox, const Plan& plan, const LogSink& log);

  // The fault that waits in the mailbox, if any. Logs how many found the mailbox full.
  absl::Status Collect();

  // For the end of a context: logs what is still there.
  void LogUncollected();

  int64_t bad_ids() const;

 private:
  Verdicts(Buffer mailbox, Plan plan, LogSink log);

  bool HasFault() const;
  uint64_t Failures() const;
  absl::Status Peek() const;
  void LogIfOverdue();

  // The caller of these two holds the mutex. The first returns the fault in the mailbox, unless it
  // has been logged already.
  absl::Status TakeForLog();
  void UnlockAndLog(std::unique_lock<std::mutex>& lock, const absl::Status& uncollected,
                    uint64_t failures);

  const Buffer memory_;
  Mailbox* const mailbox_;
  const Plan plan_;
  const LogSink log_;

  std::mutex mutex_;                              // guards all writes to what follows
  std::atomic<uint64_t> accounted_failures_ = 0;  // handed over, or logged as a count

  // These two describe the fault that waits in the mailbox.
  int periods_waited_ = 0;
  bool is_logged_ = false;
};

}  // namespace tbe::cuda
