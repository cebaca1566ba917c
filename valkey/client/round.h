// One pipelined round: commands go to several nodes at once, and the replies are taken as they
// come.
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

// The part of a round that goes to one node, on one connection.
class Exchange {
 public:
  explicit Exchange(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  // `asking` is for a command that was redirected with ASK.
  void Add(const Commands& commands, size_t command, bool asking = false);

  // No command may be added after this, and the object may not be moved.
  void Start(const std::optional<Credentials>& credentials, Deadline deadline);

  // Ends it, with its connection.
  void Fail(const absl::Status& why);

  const Node& node() const { return *node_; }
  bool is_running() const { return connection_.has_value(); }
  Clock::time_point last_heard() const { return last_heard_; }

  // Why commands were left unanswered. It names the node.
  const absl::Status& status() const { return status_; }
  void AppendUnanswered(std::vector<size_t>& commands) const;

  // Returns when none is running, or at `until`. It may then be called again. The only error is
  // Cancelled, which it looks for while all the nodes are silent.
  static absl::Status Advance(absl::Span<Exchange> exchanges, Deadline until, TakeReply take);

 private:
  struct Due {
    size_t command;
    int replies;
  };

  absl::Status Handle(int events, TakeReply take);
  absl::Status Take(Reply reply, TakeReply take);

  std::shared_ptr<Node> node_;
  std::optional<Connection> connection_;
  Clock::time_point last_heard_;
  absl::Status status_;

  std::string login_;  // not empty until the server has accepted it
  std::string text_;
  absl::string_view unsent_;  // of either

  std::vector<Due> due_;
  size_t answered_ = 0;
  Reply reply_;  // what the next command's replies have come to so far
};

// The first word of an error, such as "MOVED".
absl::string_view ErrorKind(const redisReply& error);

}  // namespace tbe::valkey
