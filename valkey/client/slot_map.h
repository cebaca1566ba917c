// Which node serves each hash slot, and the replies that tell.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "valkey/client/commands.h"
#include "valkey/client/node.h"

namespace tbe::valkey {

struct SlotMap {
  // The primaries, the replicas, and first the node of the address.
  std::vector<std::shared_ptr<Node>> nodes;

  // Indexes `nodes`. A slot of which nothing is known goes to the first, which will say more.
  std::array<uint16_t, kSlots> primary = {};

  // Adds the node if it is new, with the connections that it has in `earlier`.
  uint16_t IndexOf(const Endpoint& endpoint, const SlotMap* earlier = nullptr);

  bool IsPrimary(const Node& node) const;

  // With their slots sent to `instead`.
  SlotMap WithoutSuspects(const Endpoint& instead) const;
};

// Of the reply of `from` to CLUSTER SLOTS. None if it names no primary.
std::optional<SlotMap> ParseSlots(const redisReply& reply, const Endpoint& from,
                                  const SlotMap& earlier);

// Where "MOVED 3999 HOST:PORT" or "ASK 3999 HOST:PORT" points.
std::optional<Endpoint> ParseRedirection(absl::string_view error, const Endpoint& from);

}  // namespace tbe::valkey
