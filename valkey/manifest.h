// How one version of a model is stored. docs/cluster.md describes the format.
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

inline constexpr int kStoredFormat = 1;

// Random, positive, and small enough for a score of a sorted set to hold it exactly.
using VersionId = int64_t;
inline constexpr VersionId kMaxVersionId = (VersionId{1} << 52) - 1;

std::string VersionText(VersionId version);
std::optional<VersionId> ParseVersion(absl::string_view text);

// The keys of a name. It is percent-encoded, so it has no hash tag and no separator.
class Keys {
 public:
  explicit Keys(absl::string_view name);

  std::string versions() const { return prefix_ + "versions"; }
  std::string stored() const { return prefix_ + "stored"; }
  std::string manifest(VersionId version) const { return of(version) + "manifest"; }
  std::string lease(VersionId version) const { return of(version) + "lease"; }

  // A number follows these.
  std::string of(VersionId version) const { return prefix_ + VersionText(version) + ":"; }
  std::string marker() const { return prefix_ + "marker:"; }

 private:
  std::string prefix_;
};

inline constexpr int kChecksumBytes = 4;

// Of group `group` of a block. It differs for the same bytes in any other place or version.
uint32_t GroupChecksum(VersionId version, int64_t block, int64_t group, const void* data,
                       size_t bytes);

// The memory that a server allocates for a string of `bytes` bytes.
int64_t AllocatedBytes(int64_t bytes);

// A table's rows, or its remap's entries. A block is one value on a server. It is a series of
// groups, and a group is some items and then their checksum. Only the last of each may be short.
struct Part {
  int64_t items = 0;
  int64_t item_bytes = 1;
  int64_t group_items = 1;
  int64_t block_groups = 1;
  int64_t first_block = 0;  // the blocks of a version are numbered through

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

struct StoredTable {
  std::string name;
  TableLayout layout;  // without pointers, and without padding
  Part rows;
  Part remap;
};

struct Manifest {
  VersionId version = 0;
  std::vector<StoredTable> tables;  // in the model's given order
  int64_t blocks = 0;

  // Picks the sizes of the groups and the blocks.
  static Manifest Of(const Model& model, const Keys& keys, VersionId version);

  std::string Encode() const;
  static absl::StatusOr<Manifest> Decode(absl::string_view text, VersionId version);

  int64_t row_bytes() const;
  int64_t remap_bytes() const;
};

}  // namespace tbe::valkey
