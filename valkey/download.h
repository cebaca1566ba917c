// What a reader keeps of a version in its own memory: the manifest and the remaps.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/internal/rows/host_allocation.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// Remaps may take longer than any deadline, so they come in steps. Copies share them.
class Download {
 public:
  // Gets the manifest, and memory for the remaps. It is ResourceExhausted if the host lacks that.
  static absl::StatusOr<Download> Begin(Cluster& cluster, const Keys& keys, VersionId version,
                                        const std::shared_ptr<Allocator>& allocator,
                                        Deadline deadline);

  // Gets and verifies a few MiB more. After an error it may be called again.
  absl::Status Step(Cluster& cluster, const Keys& keys, Deadline deadline);
  bool is_done() const { return next_.table == manifest_.tables.size(); }

  const Manifest& manifest() const { return manifest_; }
  const Allocation& remap(size_t table) const { return remaps_[table]; }

 private:
  struct Position {
    size_t table = 0;
    int64_t entry = 0;
  };

  Manifest manifest_;
  std::vector<Allocation> remaps_;
  Position next_;
};

}  // namespace tbe::valkey
