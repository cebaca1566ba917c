#include "valkey/download.h"

#include <algorithm>

#include "tbe/status_macros.h"
#include "valkey/blocks.h"
#include "valkey/catalog.h"

namespace tbe::valkey {

absl::StatusOr<Download> Download::Begin(Cluster& cluster, const Keys& keys, VersionId version,
                                         const std::shared_ptr<Allocator>& allocator,
                                         Deadline deadline) {
  Download download;
  TBE_ASSIGN_OR_RETURN(download.manifest_, ReadManifest(cluster, keys, version, deadline));
  std::vector<int64_t> sizes;
  sizes.reserve(download.manifest_.tables.size());
  for (const StoredTable& table : download.manifest_.tables) {
    sizes.push_back(table.layout.remap.bytes());
  }
  TBE_ASSIGN_OR_RETURN(download.remaps_, AllocateToFill(sizes, allocator));
  return download;
}

absl::Status Download::Step(Cluster& cluster, const Keys& keys, Deadline deadline) {
  Reading reading(keys, manifest_.version);
  Position next = next_;
  for (int64_t room = 2 << 20; room > 0 && next.table < manifest_.tables.size();) {
    const StoredTable& table = manifest_.tables[next.table];
    const Part& remap = table.remap;
    const int64_t count = std::min(remap.items - next.entry, room / remap.item_bytes + 1);
    reading.Add(table, remap, next.entry, count,
                remaps_[next.table].data + next.entry * remap.item_bytes);
    room -= count * remap.item_bytes;
    next.entry += count;
    if (next.entry == remap.items) next = {next.table + 1, 0};
  }
  TBE_RETURN_IF_ERROR(reading.Run(cluster, deadline));
  next_ = next;
  return absl::OkStatus();
}

}  // namespace tbe::valkey
