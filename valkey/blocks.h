// Making the blocks of a version, and reading items out of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// Names the blocks of one version. For one thread.
class BlockKeys {
 public:
  BlockKeys(const Keys& keys, VersionId version);

  // Adds the command `verb KEY arguments...`, with at most two arguments.
  void AddCommand(absl::string_view verb, int64_t block, Words arguments, Commands& commands);

  int SlotOfBlock(int64_t block) { return SlotOfKey(KeyOf(block)); }

 private:
  // The result is valid until the next call.
  absl::string_view KeyOf(int64_t block);
  int SlotOfKey(absl::string_view key) const {
    return Crc16(key.substr(prefix_bytes_), prefix_crc_) % kSlots;
  }

  std::string key_;
  size_t prefix_bytes_;
  uint16_t prefix_crc_;
};

// The value of block `block` of the part. Its items are at `items`, `stride` bytes apart.
void EncodeBlock(VersionId version, const Part& part, int64_t block, const uint8_t* items,
                 int64_t stride, std::string& value);

// Items that are read in one round. Those that lie close together share a command.
class Reading {
 public:
  Reading(const Keys& keys, VersionId version) : version_(version), keys_(keys, version) {}

  // Asks for `count` items from `first` on, to be put side by side at `out`. Rising order makes the
  // fewest commands. `part` is one of `table`'s.
  void Add(const StoredTable& table, const Part& part, int64_t first, int64_t count, uint8_t* out);

  // An item that is missing or does not match its checksum is DataLoss.
  absl::Status Run(Cluster& cluster, Deadline deadline);

 private:
  // Within one group.
  struct Copy {
    int32_t group;
    int32_t first_item;
    int32_t items;
    uint8_t* out;
  };

  // Whole groups of one block.
  struct Range {
    const StoredTable* table;
    const Part* part;
    int64_t block;
    int64_t begin;  // bytes
    int64_t end;
    size_t copies_end;
  };

  absl::Status Take(size_t number, const Node& from, absl::string_view bytes) const;

  VersionId version_;
  BlockKeys keys_;
  std::vector<Copy> copies_;
  std::vector<Range> ranges_;
};

}  // namespace tbe::valkey
