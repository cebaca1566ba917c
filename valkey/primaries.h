// This file declares the two things that a publisher checks on every primary of a cluster: that its
// replicas have caught up, and that it has room for the upload.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "valkey/blocks.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// Returns once every replica that is online has all the writes that its primary had when this was
// called.
absl::Status AwaitReplicas(Cluster& cluster, const Keys& keys, Deadline deadline);

// A Footprint estimates the memory that an upload has yet to take on the servers, by hash slot. The
// estimate errs on the high side. One thread at a time may use it.
class Footprint {
 public:
  // Counts the manifest and every block.
  Footprint(const Manifest& manifest, const Keys& keys);

  // Stops counting the blocks of `part` from `first` up to `end`, once the servers have them.
  void Remove(const Part& part, int64_t first, int64_t end) { Add(part, first, end, -1); }

  // Returns ResourceExhausted unless each primary has room below its `maxmemory` for its share. A
  // server without room would evict keys or refuse writes, those of other applications too.
  // Otherwise it returns the least that any primary has to spare, or INT64_MAX if none has a limit.
  absl::StatusOr<int64_t> CheckRoom(Cluster& cluster, Deadline deadline) const;

 private:
  void Add(const Part& part, int64_t first, int64_t end, int sign);

  BlockKeys block_keys_;
  int64_t bytes_per_key_;
  std::vector<int64_t> bytes_by_slot_;
};

}  // namespace tbe::valkey
