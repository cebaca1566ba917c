// A connection to one server. Only Open ever blocks.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "hiredis/hiredis.h"
#include "valkey/client/address.h"
#include "valkey/client/wait.h"

namespace tbe::valkey {

struct FreeReply {
  void operator()(redisReply* reply) const { freeReplyObject(reply); }
};
using Reply = std::unique_ptr<redisReply, FreeReply>;

// Empty unless the reply is a string, a status or an error.
inline absl::string_view TextOf(const redisReply& reply) { return {reply.str, reply.len}; }

inline absl::Span<redisReply* const> ElementsOf(const redisReply& reply) {
  return {reply.element, reply.elements};
}

// After an error it is of no further use. The errors are Unavailable, and do not name the server.
class Connection {
 public:
  // Resolves the host and begins to connect. Successive `attempt`s take its addresses in turn.
  static absl::StatusOr<Connection> Open(const Endpoint& server, unsigned attempt,
                                         Deadline deadline);

  int socket() const { return context_->fd; }

  // Removes from `bytes` what the socket takes.
  absl::Status Send(absl::string_view& bytes);

  // Reads some of what has come, and hands over each reply that is then whole.
  absl::Status Receive(absl::FunctionRef<absl::Status(Reply)> take);

 private:
  explicit Connection(redisContext* context) : context_(context, redisFree) {}

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
};

}  // namespace tbe::valkey
