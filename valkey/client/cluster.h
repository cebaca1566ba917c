// Runs commands on a cluster as its specification asks of a client, or on a single server.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "valkey/client/address.h"
#include "valkey/client/commands.h"
#include "valkey/client/slot_map.h"

namespace tbe::valkey {

// Any number of threads of one process may use it. Each call has connections to itself.
class Cluster {
 public:
  using OnReply = absl::FunctionRef<absl::Status(size_t command, const Node& from, Reply reply)>;

  // Connects to nothing yet. In a forked child, `inherited` tells of further nodes.
  explicit Cluster(const Address& address, const Cluster* inherited = nullptr);

  // Sends each command to its primary, in one round to all nodes at once. Those that are redirected
  // or meet a node that is down go out again, until the deadline. `on_reply` gets no error reply.
  // The first error, of a server or of `on_reply`, is returned when its round has ended.
  // A wait for a silent node, or between rounds, obeys the thread's ScopedCancellation.
  absl::Status Run(const Commands& commands, Deadline deadline, OnReply on_reply);
  absl::Status Run(const Commands& commands, Deadline deadline);

  // One command, whose key is `words[1]`.
  absl::StatusOr<Reply> Call(Words words, Deadline deadline);

  std::shared_ptr<const SlotMap> map() const;

  // Asks one node for the slot map, another each time. Keeps the old map if that fails.
  void Refresh(Deadline deadline, const std::vector<const Node*>& silent = {});

 private:
  enum class Kind : uint8_t { kUnknown, kSingle, kCluster };
  class Delivery;

  void SetMap(SlotMap map);

  const std::optional<Credentials> credentials_;
  std::atomic<Kind> kind_ = Kind::kUnknown;
  std::atomic<bool> has_answered_ = false;
  std::atomic<size_t> next_to_ask_ = 0;
  mutable std::mutex mutex_;
  std::shared_ptr<const SlotMap> map_;
};

// Refuses a time to wait that is not from 1 ms to a day. `what` names it.
absl::Status CheckTimeLimit(absl::string_view what, std::chrono::milliseconds limit);

// For Refresh: it leaves time to use what is learnt.
inline Deadline HalfwayTo(Deadline deadline) { return deadline - (deadline - Clock::now()) / 2; }

}  // namespace tbe::valkey
