// This file declares the client of a Valkey or Redis cluster. It routes commands as the cluster
// specification asks, and works with a single server too.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "valkey/client/address.h"
#include "valkey/client/commands.h"
#include "valkey/client/round.h"
#include "valkey/client/slot_map.h"

namespace tbe::valkey {

// A Cluster sends commands to the nodes that serve their keys, and keeps the map of slots up to
// date. Any number of threads of one process may use it. A call never shares a connection with
// another.
class Cluster {
 public:
  using OnReply = absl::FunctionRef<absl::Status(size_t command, const Node& from, Reply reply)>;

  // This does not connect yet. A forked child passes its parent's Cluster as `inherited`, to learn
  // of the other nodes.
  explicit Cluster(const Address& address, const Cluster* inherited = nullptr);

  // Sends each command to its primary, in one round that goes to all nodes at once. Commands that
  // are redirected, or whose node is down, are sent again in further rounds until the deadline. So
  // are those whose node refuses the login, because its password or certificate may just be
  // changing.
  //
  // `on_reply` gets each reply that is not an error. The first error, whether from a server or from
  // `on_reply`, is returned when its round has ended. While the call waits for a silent node or
  // between rounds, it obeys the thread's ScopedCancellation.
  absl::Status Run(
      const Commands& commands, Deadline deadline,
      OnReply on_reply = [](size_t, const Node&, Reply) { return absl::OkStatus(); });

  // Runs one command, whose key is `words[1]`, and returns its reply.
  absl::StatusOr<Reply> Call(Words words, Deadline deadline);

  std::shared_ptr<const SlotMap> map() const;

  // Asks one node for the map of slots, and keeps the old map if that fails. The node varies from
  // call to call, and is none of `silent`.
  void Refresh(Deadline deadline, const std::vector<const Node*>& silent = {});

 private:
  enum class Kind : uint8_t { kUnknown, kSingle, kCluster };
  class Delivery;

  void SetMap(SlotMap map);

  const Access access_;
  std::atomic<Kind> kind_ = Kind::kUnknown;
  std::atomic<bool> has_answered_ = false;
  std::atomic<size_t> next_to_ask_ = 0;
  mutable std::mutex mutex_;
  std::shared_ptr<const SlotMap> map_;  // Guarded by mutex_.
};

// Refuses a time limit that is not from 1 ms to one day. The message calls it `what`.
absl::Status CheckTimeLimit(absl::string_view what, std::chrono::milliseconds limit);

// Returns the time halfway to `deadline`. A Refresh gets only that long, so that there is time left
// to use the new map.
inline Deadline HalfwayTo(Deadline deadline) { return deadline - (deadline - Clock::now()) / 2; }

}  // namespace tbe::valkey
