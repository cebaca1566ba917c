// A FaultReader collects the faults that a context's kernels find. The kernels write one fault at a
// time into a FaultReport in pinned memory, and only count those that they find while it is full.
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

  // Returns the fault in the report, if there is one, and logs how many others found the report
  // full.
  absl::Status Collect(bool numbered);

  // Logs what is still there, at the end of a context.
  void LogUncollected();

  int64_t bad_ids() const;

 private:
  FaultReader(Buffer report, Plan plan, LogSink log);

  bool HasFault() const;
  uint64_t Failures() const;
  absl::Status Peek(bool numbered) const;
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

  std::mutex mutex_;                              // It guards all writes to the fields below.
  std::atomic<uint64_t> accounted_failures_ = 0;  // These were returned or logged.

  // These two describe the fault that waits in the report.
  int periods_waited_ = 0;
  bool is_logged_ = false;
};

}  // namespace tbe::cuda
