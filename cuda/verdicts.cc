#include "cuda/verdicts.h"

#include "tbe/log.h"
#include "tbe/status_macros.h"
#include "tbe/validate.h"

namespace tbe::cuda {

bool Verdicts::HasFault() const { return __atomic_load_n(&mailbox_->full, __ATOMIC_ACQUIRE) != 0; }

int64_t Verdicts::bad_ids() const {
  return static_cast<int64_t>(__atomic_load_n(&mailbox_->bad_ids, __ATOMIC_RELAXED));
}

absl::Status Verdicts::Peek() const {
  return Within(FaultStatus(plan_, mailbox_->shape, mailbox_->fault), "call ", mailbox_->call);
}

absl::Status Verdicts::Collect() {
  // The GPU fills the mailbox before it counts the failure, so this count has none that is still
  // to be handed over.
  const uint64_t failures = __atomic_load_n(&mailbox_->failed_calls, __ATOMIC_ACQUIRE);
  absl::Status verdict;
  if (HasFault()) {
    verdict = Peek();
    __atomic_store_n(&mailbox_->full, 0, __ATOMIC_RELEASE);
    ++accounted_failures_;
    calls_while_waiting_ = 0;
    logged_ = false;
  }
  if (failures > accounted_failures_) {
    Log(log_, absl::StrCat("lookups that failed while an earlier fault waited to be collected: ",
                           failures - accounted_failures_));
    accounted_failures_ = failures;
  }
  return verdict;
}

void Verdicts::LogWaiting() {
  if (logged_) return;
  Log(log_, absl::StrCat("a fault was not collected by Wait or Poll: ", Peek().message()));
  logged_ = true;
}

void Verdicts::RemindIfOverdue() {
  constexpr int64_t kPatience = 1024;
  if (HasFault() && ++calls_while_waiting_ >= kPatience) LogWaiting();
}

void Verdicts::LogUncollected() {
  if (HasFault()) LogWaiting();
  Collect().IgnoreError();
}

}  // namespace tbe::cuda
