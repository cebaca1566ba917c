// A TicketPool has the threads and the memory of an engine's tickets (tbe/ticket.h). An engine and
// those that WithFeatures makes from it share one pool.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "tbe/internal/prefetch/ticket_slot.h"
#include "tbe/internal/util/fork.h"

namespace tbe {

// Any number of threads may use it at once. Its methods throw if memory runs out. Destroying it
// waits for the lookups of dropped tickets, which have been cancelled.
class TicketPool : public std::enable_shared_from_this<TicketPool> {
 public:
  explicit TicketPool(std::shared_ptr<ContextPool> contexts) : contexts_(std::move(contexts)) {}

  absl::StatusOr<std::unique_ptr<Ticket>> Prefetch(const std::shared_ptr<const EngineState>& engine,
                                                   Operation operation, const Request& request,
                                                   const PrefetchOptions& options);

  // Waits for the tickets that are in graphs, and leaves the worst of their errors and its own in
  // `worst`. `scope` is as for ContextPool.
  void Wait(const EngineState* scope, absl::Status& worst);

 private:
  static constexpr int kMaxThreads = 16;

  struct State {
    TaskPool threads{kMaxThreads};
    std::mutex mutex;
    std::list<std::shared_ptr<TicketSlot>> slots;  // Guarded by mutex. The last lent is first.
  };

  absl::StatusOr<TicketSlot*> Lend(Backend& backend);

  const std::shared_ptr<ContextPool> contexts_;
  PerProcess<State> state_;
};

}  // namespace tbe
