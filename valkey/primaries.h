// What a publisher asks of every primary.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// Returns once the replicas that are online have all that their primaries had at the call.
absl::Status AwaitReplicas(Cluster& cluster, const Keys& keys, Deadline deadline);

// Returns ResourceExhausted unless each primary has room below its `maxmemory` for the bytes of its
// slots. A server that lacks it would evict keys or refuse writes, other applications' too.
// Otherwise it returns the least that any primary has to spare, or INT64_MAX if none has a limit.
absl::StatusOr<int64_t> CheckRoom(Cluster& cluster, absl::Span<const int64_t> bytes_by_slot,
                                  Deadline deadline);

}  // namespace tbe::valkey
