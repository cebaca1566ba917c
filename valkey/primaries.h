// What a publisher asks of every primary.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/valkey/cluster.h"
#include "tbe/valkey/manifest.h"

namespace tbe::valkey {

// Returns once the replicas that are online have all that their primaries had at the call.
absl::Status AwaitReplicas(Cluster& cluster, const Keys& keys, Deadline deadline);

// Refuses if a primary would evict keys, the served version's among them, to take its share of
// `bytes`. One that evicts no such keys refuses the upload by itself.
absl::Status CheckRoom(Cluster& cluster, int64_t bytes, Deadline deadline);

}  // namespace tbe::valkey
