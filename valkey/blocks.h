// This file declares how the blocks of a version are named, encoded and read. manifest.h defines
// blocks, groups and items.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// BlockKeys makes the keys and the hash slots of one version's blocks, without allocating. One
// thread at a time may use it.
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

// Sets `value` to block number `block` of the part. The block's items are read from `items`, where
// they are `stride` bytes apart.
void EncodeBlock(VersionId version, const Part& part, int64_t block, const uint8_t* items,
                 int64_t stride, std::string& value);

// A Reading is a set of items that are fetched from the cluster together. Items that lie close
// together share one GETRANGE command.
class Reading {
 public:
  Reading(const Keys& keys, VersionId version) : version_(version), keys_(keys, version) {}

  // Asks for `count` items from `first` on, which Run puts at `out` without padding. Adding items
  // in rising order makes the fewest commands. `part` is the rows or the remap of `table`.
  void Add(const StoredTable& table, const Part& part, int64_t first, int64_t count, uint8_t* out);

  // Fetches the items. It returns DataLoss if one is missing or does not match its checksum.
  absl::Status Run(Cluster& cluster, Deadline deadline);

 private:
  // A Copy is a run of wanted items within one group.
  struct Copy {
    int32_t group;
    int32_t first_item;
    int32_t items;
    uint8_t* out;
  };

  // A Range is what one command fetches: bytes `begin` to `end` of a block, which are whole groups.
  // Its copies follow those of the range before it, and end at index `copies_end`.
  struct Range {
    const StoredTable* table;
    const Part* part;
    int64_t block;
    int64_t begin;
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
