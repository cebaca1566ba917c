// A TicketSlot does the work of one ticket (tbe/ticket.h) after another, so that their memory is
// used again. It starts a lookup on a background thread, and delivers the result.
#pragma once

#include <atomic>
#include <condition_variable>
#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tbe/internal/lookup/context_pool.h"
#include "tbe/internal/prefetch/ticket_backend.h"
#include "tbe/internal/util/task_pool.h"

namespace tbe {

// Ticket has the contracts. The methods may throw if memory runs out, unless they say otherwise.
class TicketSlot {
 public:
  // `contexts` and `threads` outlive it.
  TicketSlot(std::shared_ptr<TicketBackend> backend, ContextPool& contexts, TaskPool& threads);
  TicketSlot(const TicketSlot&) = delete;
  TicketSlot& operator=(const TicketSlot&) = delete;

  // Waits for the lookup that is under way.
  ~TicketSlot();

  // ---- The ticket that has the slot calls these.

  void Assign(std::shared_ptr<const EngineState> engine, Operation operation,
              const PrefetchOptions& options);
  absl::Status Start(const Request& request);
  absl::Status Finish(const Output& out, const FinishOptions& options);
  absl::StatusOr<int64_t> Wait();
  void Clear(const absl::Status& why);
  OutputShape shape() const { return shape_; }
  void GiveBack();  // It does not throw.

  // ---- The TicketPool calls the rest, from any thread.

  // Tells whether no ticket, thread or graph uses the slot. Copies may still be queued.
  bool is_idle() const;
  bool has_copies_queued() const { return backend_->has_copies_queued(); }

  // Does the work of Engine::Wait, if the slot's engine is in `scope`.
  void CollectForGraphs(const EngineState* scope, absl::Status& worst);

  std::atomic<bool> is_lent = true;
  std::atomic<std::time_t> given_back_at = 0;

 private:
  enum class Phase : uint8_t { kFetching, kQueued, kEnded };

  absl::Status Prepare(const Request& given);
  absl::Status CheckFitsGraph(const Request& given, OutputShape shape) const;
  absl::StatusOr<int64_t> CountWritten(const Request& given) const;
  void Run(bool in_graph);
  void AwaitPhase(Phase phase) const;
  absl::Status Settle() const;
  void SetRefused(const absl::Status& why);
  absl::Status TakeUnreported();
  void KeepUnreported();

  const std::shared_ptr<TicketBackend> backend_;
  ContextPool& contexts_;
  TaskPool& threads_;

  // These change only while no lookup is under way, and `engine_` only under `mutex_` too.
  std::shared_ptr<const EngineState> engine_;
  Operation operation_ = Operation::kPooled;
  PrefetchOptions options_;
  std::optional<Request> request_;  // It points to copies, and is empty after a refusal.
  std::vector<int64_t> batch_sizes_;
  bool expands_ = true;
  OutputShape shape_ = {};
  Output result_;
  int64_t written_ = 0;  // The lookup writes this many elements of the result.

  std::atomic<bool> is_cancelled_ = false;

  mutable std::mutex mutex_;  // It guards the rest.
  mutable std::condition_variable changed_;
  std::atomic<Phase> phase_ = Phase::kEnded;  // It may also be polled without the lock.
  absl::Status status_;
  int64_t version_ = 0;
  bool is_reported_ = true;   // A call has returned `status_`.
  absl::Status uncollected_;  // No call has returned this error of an earlier lookup in a graph.

  // The latest lookup has been in a graph, so Engine::Wait is to return its error. That stays so
  // after the graph has been destroyed.
  std::atomic<bool> was_in_graph_ = false;
};

}  // namespace tbe
