// This file declares the parts of one pipelined round, in which commands go to several nodes at
// once and the replies are handled as they arrive.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "valkey/client/commands.h"
#include "valkey/client/node.h"

namespace tbe::valkey {

using TakeReply = absl::FunctionRef<void(size_t command, const Node& from, Reply reply)>;

// An Access holds what a new connection needs before it can carry commands.
struct Access {
  explicit Access(const Address& address)
      : credentials(address.credentials),
        tls(address.tls ? std::make_unique<TlsContext>(*address.tls) : nullptr) {}

  std::optional<Credentials> credentials;
  std::unique_ptr<TlsContext> tls;  // This is null if the address does not ask for TLS.
};

// An Exchange is the part of a round that goes to one node, on one connection.
//
// A server keeps the replies that the client has not read yet, and closes the connection if they
// exceed its limit on output buffers. So an exchange lets only about 512 KiB of replies be on their
// way, and releases further commands as those arrive.
class Exchange {
 public:
  explicit Exchange(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  // Adds a command. `asking` is set for one that was redirected with ASK.
  void Add(const Commands& commands, size_t command, bool asking = false);

  // Takes a connection from the node, or opens one. After this, no command may be added, and the
  // object may not be moved.
  void Start(const Access& access, Deadline deadline);

  // Ends the exchange with an error, and closes its connection.
  void Fail(const absl::Status& why);

  const Node& node() const { return *node_; }
  bool is_running() const { return connection_.has_value(); }
  Clock::time_point last_heard() const { return last_heard_; }

  // Returns why commands were left unanswered. The message names the node.
  const absl::Status& status() const { return status_; }
  void AppendUnanswered(std::vector<size_t>& commands) const;

  // Sends and receives until no exchange is running, or until `until`. It may then be called again.
  // Its only error is Cancelled, for which it checks while all the nodes are silent.
  static absl::Status Advance(absl::Span<Exchange> exchanges, Deadline until, TakeReply take);

 private:
  // A Due is a command of the exchange, with the count of replies that it still awaits.
  struct Due {
    size_t command;
    int replies;
    int32_t reply_bytes;
    size_t text_end;  // The command ends at this offset in `text_`.
  };

  absl::Status Connect(const Access& access, Deadline deadline);

  // Extends `unsent_` by the commands for whose replies there is room now.
  void Release();

  absl::Status Handle(int events, TakeReply take);
  absl::Status Take(Reply reply, TakeReply take);

  std::shared_ptr<Node> node_;
  std::optional<Connection> connection_;
  Clock::time_point last_heard_;
  absl::Status status_;

  std::string login_;         // This holds the AUTH command until the server has accepted it.
  std::string text_;          // This holds all the other commands.
  absl::string_view unsent_;  // This is the rest of `login_`, or of the released commands.

  std::vector<Due> due_;
  size_t answered_ = 0;
  size_t released_ = 0;
  int64_t awaited_bytes_ = 0;  // This sums the released commands that have no answer yet.
  Reply reply_;  // This is the current command's first error, or else its latest reply.
};

// Returns the first word of an error, such as "MOVED".
absl::string_view ErrorKind(const redisReply& error);

// Returns whether this is the error with which a full server answers any new connection.
bool HasTooManyClients(const redisReply& error);

}  // namespace tbe::valkey
