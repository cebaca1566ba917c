// A TicketBackend is the part of a ticket (tbe/ticket.h) that depends on the device. It has the
// memory for a request and for its result. cpu/ticket.cc and cuda/prefetch/ticket.cc implement it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tbe/internal/lookup/fault.h"
#include "tbe/ticket.h"

namespace tbe {

// Its methods may throw if memory runs out. The defaults suit the CPU.
class TicketBackend {
 public:
  static constexpr int64_t kNoResult = -1;

  virtual ~TicketBackend() = default;

  // ---- These two prepare a lookup, once the previous one and the copies of its result have ended.

  // Returns room for the result on the device. It moves only if it has to grow.
  virtual absl::StatusOr<void*> ReserveResult(int64_t bytes) = 0;

  // Copies the request's arrays, but not its batch sizes, to the device. It points `request` to the
  // copies.
  virtual absl::Status TakeRequest(Request& request) = 0;

  // ---- A background thread calls this.

  // Calls `look_up`, which makes the lookup on the stream that it is given and waits for it. A
  // ticket that is in a graph passes `on_queued`. That may be called early, from any thread, once
  // the GPU has all its work and the graph may be launched.
  virtual absl::Status Run(absl::FunctionRef<absl::Status(Stream)> look_up,
                           const std::function<void()>& /*on_queued*/) {
    return look_up(nullptr);
  }

  // ---- These deliver the result. In it, the rows of `to` follow one another without gaps.

  virtual absl::Status Copy(const OutputRegion& to, const FinishOptions& options) = 0;
  virtual absl::Status Capture(const OutputRegion& /*to*/, Stream) {
    return absl::InternalError("the CPU has no graphs");
  }

  // Says how many bytes of the result replays are to copy. With kNoResult they write NaN.
  virtual void OfferToReplays(int64_t /*bytes*/) {}

  // ---- Any thread may call these at any time.

  virtual bool in_graph() const { return false; }
  virtual bool has_copies_queued() const { return false; }
  virtual absl::Status WaitForCopies() const { return absl::OkStatus(); }

  // Tells whether a replay has found no result since the last call.
  virtual bool TakeEmptyReplay() { return false; }

  // Its owner calls this last. A graph that is still alive may keep `self`.
  virtual void Close(const std::shared_ptr<TicketBackend>& /*self*/) {}
};

}  // namespace tbe
