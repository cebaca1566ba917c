#include "tbe/internal/prefetch/ticket_pool.h"

#include <cstdlib>
#include <ctime>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A slot whose result still waits to be copied is not lent again, because its next ticket would
// have to wait. But a server that runs far ahead of its GPU would then take ever more memory, so
// with this many such slots, it does wait for the oldest.
constexpr int kMaxSlotsBeingCopied = 8;

// A prefetch frees the slots that have been idle for longer than this.
constexpr std::time_t kIdleSeconds = 10;

}  // namespace

absl::StatusOr<TicketSlot*> TicketPool::Lend(Backend& backend) {
  State& state = state_.Get();
  {
    std::list<std::shared_ptr<TicketSlot>> stale;  // They are destroyed with no lock held.
    const std::time_t now = std::time(nullptr);
    const std::lock_guard lock(state.mutex);
    auto& slots = state.slots;
    auto chosen = slots.end();
    auto oldest_being_copied = slots.end();
    int being_copied = 0;
    for (auto next = slots.begin(); next != slots.end();) {
      const auto at = next++;
      const TicketSlot& slot = **at;
      const bool is_stale = std::abs(now - slot.given_back_at) > kIdleSeconds;
      if ((chosen != slots.end() && !is_stale) || !slot.is_idle()) continue;
      if (slot.has_copies_queued()) {
        oldest_being_copied = at;
        ++being_copied;
      } else if (chosen == slots.end()) {
        chosen = at;
      } else {
        stale.splice(stale.end(), slots, at);
      }
    }
    if (chosen == slots.end() && being_copied >= kMaxSlotsBeingCopied) chosen = oldest_being_copied;
    if (chosen != slots.end()) {
      (*chosen)->is_lent = true;
      slots.splice(slots.begin(), slots, chosen);
      return chosen->get();
    }
  }
  TBE_ASSIGN_OR_RETURN(auto memory, backend.NewTicket());
  auto slot = std::make_shared<TicketSlot>(std::move(memory), *contexts_, state.threads);
  const std::lock_guard lock(state.mutex);
  return state.slots.emplace_front(std::move(slot)).get();
}

absl::StatusOr<std::unique_ptr<Ticket>> TicketPool::Prefetch(
    const std::shared_ptr<const EngineState>& engine, Operation operation, const Request& request,
    const PrefetchOptions& options) {
  TBE_ASSIGN_OR_RETURN(TicketSlot* const slot, Lend(*engine->backend));
  absl::Cleanup give_back = [&] { slot->GiveBack(); };
  std::unique_ptr<Ticket> ticket(new Ticket(shared_from_this(), *slot));
  std::move(give_back).Cancel();
  slot->Assign(engine, operation, options);
  TBE_RETURN_IF_ERROR(slot->Start(request));
  return ticket;
}

void TicketPool::Wait(const EngineState* scope, absl::Status& worst) {
  State* state = state_.Find();
  if (state == nullptr) return;
  std::vector<std::shared_ptr<TicketSlot>> slots;
  {
    const std::lock_guard lock(state->mutex);
    slots.assign(state->slots.rbegin(), state->slots.rend());
  }
  for (const auto& slot : slots) slot->CollectForGraphs(scope, worst);
}

}  // namespace tbe
