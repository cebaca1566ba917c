#include "cuda/fault_reader.h"

#include <algorithm>
#include <utility>

#include "cuda/monitor.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/util/log.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {

FaultReader::FaultReader(Buffer report, Plan plan, LogSink log)
    : memory_(std::move(report)),
      report_(reinterpret_cast<FaultReport*>(memory_.data())),
      plan_(std::move(plan)),
      log_(std::move(log)) {}

std::shared_ptr<FaultReader> FaultReader::Create(Buffer report, const Plan& plan,
                                                 const LogSink& log) {
  std::shared_ptr<FaultReader> reader(new FaultReader(std::move(report), plan, log));
  Monitor([watched = std::weak_ptr(reader)] {
    const std::shared_ptr<FaultReader> alive = watched.lock();
    if (alive != nullptr) alive->LogIfOverdue();
    return alive != nullptr;
  });
  return reader;
}

bool FaultReader::HasFault() const {
  return __atomic_load_n(&report_->full, __ATOMIC_ACQUIRE) != 0;
}

// The GPU fills the report before it counts the failure. So a count that is read before HasFault
// has no failure that is still to be handed over.
uint64_t FaultReader::Failures() const {
  return __atomic_load_n(&report_->failed_calls, __ATOMIC_ACQUIRE);
}

int64_t FaultReader::bad_ids() const {
  return static_cast<int64_t>(__atomic_load_n(&report_->bad_ids, __ATOMIC_RELAXED));
}

absl::Status FaultReader::Peek(bool numbered) const {
  const absl::Status fault = FaultStatus(plan_, report_->shape, report_->fault);
  return numbered ? Within(fault, "call ", report_->call) : fault;
}

absl::Status FaultReader::Collect(bool numbered) {
  const uint64_t failures = Failures();
  if (!HasFault() && failures <= accounted_failures_) return absl::OkStatus();
  std::unique_lock lock(mutex_);
  absl::Status fault;
  if (HasFault()) {
    fault = Peek(numbered);
    __atomic_store_n(&report_->full, 0, __ATOMIC_RELEASE);
    ++accounted_failures_;
    periods_waited_ = 0;
    is_logged_ = false;
  }
  UnlockAndLog(lock, absl::OkStatus(), failures);
  return fault;
}

absl::Status FaultReader::TakeForLog() {
  return HasFault() && !std::exchange(is_logged_, true) ? Peek(/*numbered=*/true)
                                                        : absl::OkStatus();
}

// The sink is called without the mutex, so that a slow one never blocks Poll on another thread.
// `failures` leaves out the fault in the report, unless that has been handed over.
void FaultReader::UnlockAndLog(std::unique_lock<std::mutex>& lock, const absl::Status& uncollected,
                               uint64_t failures) {
  const uint64_t others = failures - std::min<uint64_t>(failures, accounted_failures_);
  accounted_failures_ += others;
  lock.unlock();
  if (!uncollected.ok()) {
    Log(log_, absl::StrCat("a fault was not collected by Wait or Poll: ", uncollected.message()));
  }
  if (others != 0) {
    Log(log_, absl::StrCat("lookups that failed while an earlier fault waited to be collected: ",
                           others));
  }
}

// A fault is logged after 400 to 600 ms, and from then on the count of further ones every 600 ms.
void FaultReader::LogIfOverdue() {
  constexpr int kPeriods = std::chrono::milliseconds(600) / kMonitorPeriod;
  std::unique_lock lock(mutex_);
  const uint64_t failures = Failures();
  if (!HasFault() || ++periods_waited_ < kPeriods) return;
  periods_waited_ = 0;
  UnlockAndLog(lock, TakeForLog(), failures != 0 ? failures - 1 : 0);
}

void FaultReader::LogUncollected() {
  std::unique_lock lock(mutex_);
  UnlockAndLog(lock, TakeForLog(), 0);
  Collect(/*numbered=*/true).IgnoreError();
}

}  // namespace tbe::cuda
