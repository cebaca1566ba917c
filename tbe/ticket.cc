// A Ticket hands all its work to a TicketSlot, and keeps that slot's exceptions from the caller.
#include "tbe/ticket.h"

#include <utility>

#include "tbe/internal/prefetch/ticket_pool.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {

Ticket::Ticket(std::shared_ptr<TicketPool> pool, TicketSlot& slot)
    : pool_(std::move(pool)), slot_(slot), fork_depth_(fork_depth) {}

Ticket::~Ticket() {
  if (fork_depth_ == fork_depth) slot_.GiveBack();
}

absl::Status Ticket::CheckProcess() const {
  if (fork_depth_ == fork_depth) return absl::OkStatus();
  return absl::FailedPreconditionError("the ticket belongs to the process that forked this one");
}

OutputShape Ticket::shape() const { return slot_.shape(); }

absl::Status Ticket::Finish(const Output& out, const FinishOptions& options) {
  return CatchExceptions([&] {
    TBE_RETURN_IF_ERROR(CheckProcess());
    return slot_.Finish(out, options);
  });
}

absl::StatusOr<int64_t> Ticket::Wait() {
  return CatchExceptions([&]() -> absl::StatusOr<int64_t> {
    TBE_RETURN_IF_ERROR(CheckProcess());
    return slot_.Wait();
  });
}

absl::Status Ticket::Restart(const Request& request) {
  return CatchExceptions([&] {
    TBE_RETURN_IF_ERROR(CheckProcess());
    return slot_.Start(request);
  });
}

absl::Status Ticket::Clear() {
  return CatchExceptions([&] {
    TBE_RETURN_IF_ERROR(CheckProcess());
    slot_.Clear(absl::FailedPreconditionError(
        "the ticket has no result, because it was cleared or its latest request was refused"));
    return absl::OkStatus();
  });
}

}  // namespace tbe
