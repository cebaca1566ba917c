// FaultReader is the host's side of a context's report, where kernels post the faults that they
// find.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "cuda/kernels/control_block.h"
#include "tbe/engine.h"

namespace tbe::cuda {

// Any number of threads may use it at once.
class FaultReader {
 public:
  // `report` holds a FaultReport. While the result lives, the monitor logs the faults that wait
  // long.
  static std::shared_ptr<FaultReader> Create(Buffer report, const Plan& plan, const LogSink& log);

  // The fault that waits in the report, if any. Logs how many found the report full.
  absl::Status Collect();

  // For the end of a context: logs what is still there.
  void LogUncollected();

  int64_t bad_ids() const;

 private:
  FaultReader(Buffer report, Plan plan, LogSink log);

  bool HasFault() const;
  uint64_t Failures() const;
  absl::Status Peek() const;
  void LogIfOverdue();

  // The caller of these two holds the mutex. The first returns the fault in the report, unless it
  // has been logged already.
  absl::Status TakeForLog();
  void UnlockAndLog(std::unique_lock<std::mutex>& lock, const absl::Status& uncollected,
                    uint64_t failures);

  const Buffer memory_;
  FaultReport* const report_;
  const Plan plan_;
  const LogSink log_;

  std::mutex mutex_;                              // guards all writes to what follows
  std::atomic<uint64_t> accounted_failures_ = 0;  // handed over, or logged as a count

  // These two describe the fault that waits in the report.
  int periods_waited_ = 0;
  bool is_logged_ = false;
};

}  // namespace tbe::cuda
