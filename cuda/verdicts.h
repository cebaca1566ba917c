// The host's side of a context's mailbox.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "cuda/record.h"
#include "tbe/engine.h"

namespace tbe::cuda {

class Verdicts {
 public:
  // All three outlive it.
  Verdicts(Mailbox* mailbox, const Plan& plan, const LogSink& log)
      : mailbox_(mailbox), plan_(plan), log_(log) {}

  // The fault that waits in the mailbox, if any. Logs how many found the mailbox full.
  absl::Status Collect();

  // For each lookup that is queued: logs a fault once if it has been waiting for long.
  void RemindIfOverdue();

  // For the end of a context: logs what is still there.
  void LogUncollected();

  int64_t bad_ids() const;

 private:
  bool HasFault() const;
  absl::Status Peek() const;
  void LogWaiting();

  Mailbox* mailbox_;
  const Plan& plan_;
  const LogSink& log_;
  uint64_t accounted_failures_ = 0;  // handed over, or logged as a count
  int64_t calls_while_waiting_ = 0;
  bool logged_ = false;  // the fault that waits
};

}  // namespace tbe::cuda
