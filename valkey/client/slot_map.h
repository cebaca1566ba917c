// This file declares the map of a cluster's hash slots, and the parsers of the replies that fill
// it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "valkey/client/commands.h"
#include "valkey/client/node.h"

namespace tbe::valkey {

// A SlotMap says which node is the primary of each hash slot.
struct SlotMap {
  // The first node is that of the address. The other known primaries and replicas follow it.
  std::vector<std::shared_ptr<Node>> nodes;

  // This holds an index into `nodes` for each slot. A slot whose primary is unknown goes to the
  // first node, which will redirect its commands.
  std::array<uint16_t, kSlots> primary = {};

  // Returns the index of the node at `endpoint`, and adds it if it is new. A node that `earlier`
  // has is shared with that map, so that it keeps its connections.
  uint16_t IndexOf(const Endpoint& endpoint, const SlotMap* earlier = nullptr);

  bool IsPrimary(const Node& node) const;

  // Returns a copy in which the slots of suspect nodes go to `instead`.
  SlotMap WithoutSuspects(const Endpoint& instead) const;
};

// Parses the reply of the node `from` to CLUSTER SLOTS. It returns nothing if that names no
// primary.
std::optional<SlotMap> ParseSlots(const redisReply& reply, const Endpoint& from,
                                  const SlotMap& earlier);

// Returns the node that an error such as "MOVED 3999 HOST:PORT" or "ASK 3999 HOST:PORT" points to.
std::optional<Endpoint> ParseRedirection(absl::string_view error, const Endpoint& from);

}  // namespace tbe::valkey
