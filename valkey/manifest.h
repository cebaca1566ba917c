// This file defines how one version of a model is stored in a cluster: the names of its keys, the
// layout of its blocks, and the manifest that lists its tables. docs/cluster.md describes the
// format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/model.h"

namespace tbe::valkey {

// A version's id is random and positive. It is small enough for the score of a sorted set, which is
// a double, to hold it exactly.
using VersionId = int64_t;
inline constexpr VersionId kMaxVersionId = (VersionId{1} << 52) - 1;

std::string VersionText(VersionId version);
std::optional<VersionId> ParseVersion(absl::string_view text);

// Keys makes the keys under which a published name is stored. The name is percent-encoded in them,
// so it cannot contain a hash tag or a separator.
class Keys {
 public:
  explicit Keys(absl::string_view name);

  std::string versions() const { return prefix_ + "versions"; }
  std::string stored() const { return prefix_ + "stored"; }
  std::string manifest(VersionId version) const { return of(version) + "manifest"; }
  std::string lease(VersionId version) const { return of(version) + "lease"; }
  std::string block(VersionId version, int64_t number) const {
    return of(version) + std::to_string(number);
  }

  // These two return prefixes, to which a number is appended. The first is for the blocks of a
  // version, and the second for the short-lived keys that AwaitReplicas writes.
  std::string of(VersionId version) const { return prefix_ + VersionText(version) + ":"; }
  std::string marker() const { return prefix_ + "marker:"; }

 private:
  std::string prefix_;
};

inline constexpr int kChecksumBytes = 4;

// Returns the checksum of group number `group` of a block. It depends on the version and the place
// too, so that the right bytes in the wrong place do not pass.
uint32_t GroupChecksum(VersionId version, int64_t block, int64_t group, const void* data,
                       size_t bytes);

// Returns the memory that a server allocates for a string of `bytes` bytes.
int64_t AllocatedBytes(int64_t bytes);

// A Part describes how a table's rows, or its remap's entries, are stored. Each row or entry is an
// item. A group is a few items followed by their checksum, and is the least that a reader fetches.
// A block is a series of groups, and is one value on a server. Only the last group and the last
// block of a part may be short.
struct Part {
  int64_t items = 0;
  int64_t item_bytes = 1;
  int64_t group_items = 1;
  int64_t block_groups = 1;
  int64_t first_block = 0;  // Blocks are numbered across all the parts of a version.

  int64_t group_bytes() const { return group_items * item_bytes + kChecksumBytes; }
  int64_t block_items() const { return group_items * block_groups; }
  int64_t blocks() const { return (items + block_items() - 1) / block_items(); }
  int64_t items_in(int64_t block) const {
    return std::min(block_items(), items - block * block_items());
  }
  int64_t bytes_of(int64_t block) const {
    const int64_t count = items_in(block);
    return count * item_bytes + (count + group_items - 1) / group_items * kChecksumBytes;
  }
};

// A StoredTable is one table's entry in a manifest.
struct StoredTable {
  std::string name;
  TableLayout layout;  // Its pointers are null, and its rows have no padding.
  Part rows;
  Part remap;
};

// A Manifest lists the tables of one version, and says in which blocks they are stored.
struct Manifest {
  VersionId version = 0;
  std::vector<StoredTable> tables;  // These are in the model's given order.

  // These three are totals over all the tables.
  int64_t blocks = 0;
  int64_t row_bytes = 0;
  int64_t remap_bytes = 0;

  int format = 1;             // This is the result of OldestFormatFor.
  std::string features = {};  // This is the result of EncodeFeatures, or empty if there are none.

  // This is the result of EncodeMetadataBlock. It is no part of the manifest's text, but is stored
  // as block number `blocks`, unless it is empty. Only a publisher sets it.
  std::string metadata = {};

  int64_t stored_blocks() const { return blocks + (metadata.empty() ? 0 : 1); }

  // Returns the manifest for publishing `model`, except for `format` and `features`. It picks the
  // sizes of the groups and the blocks.
  static Manifest Of(const Model& model, const Keys& keys, VersionId version);

  std::string Encode() const;
  static absl::StatusOr<Manifest> Decode(absl::string_view text, VersionId version);
};

}  // namespace tbe::valkey
