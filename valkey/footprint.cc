#include "valkey/footprint.h"

#include <string>

namespace tbe::valkey {
namespace {

// This covers a server's record of a key, and the hash table that a node of a cluster allocates for
// the first key of a slot.
constexpr int64_t kRecordBytes = 256;

}  // namespace

Footprint::Footprint(const Manifest& manifest, const Keys& keys)
    : block_keys_(keys, manifest.version), bytes_by_slot_(kSlots) {
  const std::string key = keys.manifest(manifest.version);
  bytes_per_key_ = kRecordBytes + AllocatedBytes(static_cast<int64_t>(key.size()));
  bytes_by_slot_[SlotOf(key)] =
      bytes_per_key_ + AllocatedBytes(static_cast<int64_t>(manifest.Encode().size()));
  for (const StoredTable& table : manifest.tables) {
    for (const Part* part : {&table.rows, &table.remap}) Add(*part, 0, part->blocks(), 1);
  }
}

void Footprint::Add(const Part& part, int64_t first, int64_t end, int sign) {
  for (int64_t block = first; block < end; ++block) {
    bytes_by_slot_[block_keys_.SlotOfBlock(part.first_block + block)] +=
        sign * (bytes_per_key_ + AllocatedBytes(part.bytes_of(block)));
  }
}

}  // namespace tbe::valkey
