// A Ticket stands for a lookup that has been started early, so that its rows are fetched while the
// server does other work. That pays for tables in host memory behind a GPU, on disk or in a
// cluster.
//
//   auto ticket = engine->PrefetchPooled(request);  // The ids are in host memory.
//   if (!ticket.ok()) return ticket.status();
//   RunTheLayersThatNeedNoRows();
//   absl::Status status = (*ticket)->Finish(out);
//
// A thread of the engine makes the whole lookup, on one version of the tables, into memory that the
// ticket owns. Finish only copies that result. So a ticket holds up swaps and updates no longer
// than an ordinary lookup does, however late it is finished.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/context.h"
#include "tbe/plan.h"
#include "tbe/request.h"

namespace tbe {

// These are the options of Engine::PrefetchPooled and Engine::PrefetchSequence.
struct PrefetchOptions {
  FloatType type = FloatType::kF32;  // The output that is passed to Finish must have this type.
  BadIds bad_ids = BadIds::kError;
};

// These are the options of Ticket::Finish.
struct FinishOptions {
  // Without a stream, the output is in host memory. With one, it is in the memory of the engine's
  // GPU or in pinned memory, and is written on that stream. The CPU engine ignores it.
  std::optional<Stream> stream = std::nullopt;

  // Set this to false to only queue the copy on the stream. Finish still waits for the rows, and
  // returns the lookup's errors itself.
  bool wait = true;

  // If this is not null, it receives the version of the tables that the lookup saw.
  int64_t* version = nullptr;
};

class TicketPool;
class TicketSlot;

// One thread at a time may use a ticket. It keeps its engine's tables alive, and may outlive the
// engine. A forked child cannot use the tickets of its parent, and gets FailedPrecondition.
//
// IN A CUDA GRAPH
//
// Finish can be captured. Each replay of the graph then copies the result of the ticket's latest
// request, so call Restart before each launch:
//
//   TBE_RETURN_IF_ERROR(ticket->Restart(request));
//   cudaGraphLaunch(graph, stream);  // The layers before the finish run while the rows arrive.
//   TBE_RETURN_IF_ERROR(ticket->Wait().status());
//
// The graph waits on the GPU until the rows are there. So the engine's Executor and RowSources must
// not wait for the GPU in turn. If the fetch fails, the graph goes on with an output of NaN, and
// Wait or Engine::Wait returns the error. Replay a ticket's graphs on one stream at a time.
class Ticket {
 public:
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;

  // Cancels the lookup if it is still under way, and does not wait for it. The last ticket or
  // engine of a model to be destroyed does wait for it. A ticket that is in a graph waits for its
  // lookup and for the replays that have been launched, and later replays then get NaN and an
  // error.
  ~Ticket();

  // Returns the shape of an output that is large enough, as Plan::PooledOutputShape or
  // Plan::SequenceOutputShape does for the request.
  OutputShape shape() const;

  // Waits for the lookup, and writes to `out` what Engine::Pooled or Engine::Sequence would have
  // written. The caller owns `out`. A bad id is OutOfRange, and the rest of the output is right.
  // After any other error, the output is as it was. Finish may be called again.
  absl::Status Finish(const Output& out, const FinishOptions& options = {});

  // Waits for the lookup, and for the copies of its result that have been queued or launched. It
  // returns the lookup's error, or else the version of the tables that it saw.
  absl::StatusOr<int64_t> Wait();

  // Starts another lookup of the same kind, in the same memory. It first waits as Wait does, and it
  // copies and checks the request as Engine::PrefetchPooled does. After an error the ticket has no
  // result.
  //
  // If the ticket is in a graph, the new output must have the same shape, so give a sequence
  // `indices_are_capacity`. The call then also waits until the GPU has found out which rows it
  // lacks, though not until those have been fetched.
  absl::Status Restart(const Request& request);

  // Waits as Wait does, and drops the result. Finishing is then FailedPrecondition until a Restart.
  // Call it if you cannot make the next request, so that no replay serves the previous one's rows.
  absl::Status Clear();

 private:
  friend class TicketPool;

  Ticket(std::shared_ptr<TicketPool> pool, TicketSlot& slot);

  absl::Status CheckProcess() const;

  const std::shared_ptr<TicketPool> pool_;
  TicketSlot& slot_;
  const uint32_t fork_depth_;
};

}  // namespace tbe
