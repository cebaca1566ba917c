#include "valkey/client/slot_map.h"

#include <algorithm>
#include <string>

#include "absl/strings/numbers.h"

namespace tbe::valkey {
namespace {

// Reads a host and a port from a reply of the node `from`. An empty host means that node's own, and
// "?" means that it does not know the host.
std::optional<Endpoint> EndpointOf(absl::string_view host, int64_t port, const Endpoint& from) {
  if (host == "?" || port < 1 || port > 65535) return std::nullopt;
  return Endpoint{host.empty() ? from.host : std::string(host), static_cast<int>(port)};
}

auto Find(const SlotMap& map, const Endpoint& endpoint) {
  return std::find_if(map.nodes.begin(), map.nodes.end(),
                      [&](const auto& node) { return node->endpoint() == endpoint; });
}

}  // namespace

uint16_t SlotMap::IndexOf(const Endpoint& endpoint, const SlotMap* earlier) {
  const auto index = static_cast<size_t>(Find(*this, endpoint) - nodes.cbegin());
  if (index > UINT16_MAX) return 0;
  if (index == nodes.size()) {
    const bool is_known = earlier != nullptr && Find(*earlier, endpoint) != earlier->nodes.end();
    nodes.push_back(is_known ? *Find(*earlier, endpoint) : std::make_shared<Node>(endpoint));
  }
  return index;
}

bool SlotMap::IsPrimary(const Node& node) const {
  const auto index = Find(*this, node.endpoint()) - nodes.begin();
  return std::find(primary.begin(), primary.end(), index) != primary.end();
}

SlotMap SlotMap::WithoutSuspects(const Endpoint& instead) const {
  SlotMap map = *this;
  std::replace_if(
      map.primary.begin(), map.primary.end(),
      [this](uint16_t index) { return nodes[index]->is_suspect(); }, map.IndexOf(instead));
  return map;
}

std::optional<SlotMap> ParseSlots(const redisReply& reply, const Endpoint& from,
                                  const SlotMap& earlier) {
  SlotMap map = {{earlier.nodes.front()}};
  bool has_primary = false;
  for (const redisReply* range : ElementsOf(reply)) {
    // The fields are the first slot, the last slot, the primary, and then the replicas.
    const auto fields = ElementsOf(*range);
    for (size_t i = 2; i < fields.size(); ++i) {
      const auto node = ElementsOf(*fields[i]);  // A node begins with its host and its port.
      if (node.size() < 2) continue;
      const std::optional<Endpoint> endpoint = EndpointOf(TextOf(*node[0]), node[1]->integer, from);
      if (!endpoint) continue;
      const uint16_t index = map.IndexOf(*endpoint, &earlier);
      const int64_t first = fields[0]->integer;
      const int64_t last = fields[1]->integer;
      if (i != 2 || first < 0 || first > last || last >= kSlots) continue;
      std::fill(map.primary.begin() + first, map.primary.begin() + last + 1, index);
      has_primary = true;
    }
  }
  if (!has_primary) return std::nullopt;
  return map;
}

std::optional<Endpoint> ParseRedirection(absl::string_view error, const Endpoint& from) {
  const absl::string_view target = error.substr(error.rfind(' ') + 1);
  const size_t colon = target.rfind(':');  // An IPv6 address comes without brackets.
  int port = 0;
  if (colon == absl::string_view::npos || !absl::SimpleAtoi(target.substr(colon + 1), &port)) {
    return std::nullopt;
  }
  return EndpointOf(target.substr(0, colon), port, from);
}

}  // namespace tbe::valkey
