// This file declares a connection to one server, and the replies that arrive on it.
#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "hiredis/hiredis.h"
#include "valkey/client/address.h"
#include "valkey/client/tls.h"
#include "valkey/client/wait.h"

namespace tbe::valkey {

struct FreeReply {
  void operator()(redisReply* reply) const { freeReplyObject(reply); }
};
using Reply = std::unique_ptr<redisReply, FreeReply>;

// Returns the reply's text, which is empty unless the reply is a string, a status or an error.
inline absl::string_view TextOf(const redisReply& reply) { return {reply.str, reply.len}; }

inline absl::Span<redisReply* const> ElementsOf(const redisReply& reply) {
  return {reply.element, reply.elements};
}

// A Connection is a non-blocking socket with a parser of replies, and perhaps with TLS in between.
// Only Open ever blocks. After an error the connection must be discarded. Its errors do not name
// the server, and are Unavailable unless tls.h says otherwise.
class Connection {
 public:
  // Resolves the host and begins to connect. If the host has several addresses, successive values
  // of `attempt` try them in turn. `tls` is null for a connection without TLS.
  static absl::StatusOr<Connection> Open(const Endpoint& server, TlsContext* tls, unsigned attempt,
                                         Deadline deadline);

  int socket() const { return context_->fd; }

  bool is_in_handshake() const { return tls_ && !tls_->is_verified(); }

  // Returns whether Send(bytes) has work to do. With TLS, `bytes` must wait for the handshake, and
  // the connection may have bytes of its own to send.
  bool HasToSend(absl::string_view bytes) const {
    return (tls_ && !tls_->outgoing().empty()) || (!bytes.empty() && !is_in_handshake());
  }

  // Sends as much as the socket takes, and removes what it has taken from the front of `bytes`.
  absl::Status Send(absl::string_view& bytes);

  // Reads some of what has arrived, and passes each reply that is then complete to `take`.
  absl::Status Receive(absl::FunctionRef<absl::Status(Reply)> take);

 private:
  explicit Connection(redisContext* context) : context_(context, redisFree) {}

  absl::Status SendOnSocket(absl::string_view& bytes) const;
  absl::Status Parse(absl::string_view bytes, absl::FunctionRef<absl::Status(Reply)> take);

  // These two return the error for a socket's errno, and for a server that has broken off.
  absl::Status UnlessItWouldBlock(int error) const;
  absl::Status Broken(absl::string_view how) const;

  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
  std::optional<TlsSession> tls_;
  bool has_replied_ = false;
};

}  // namespace tbe::valkey
