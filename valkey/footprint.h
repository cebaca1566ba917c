// Estimates the memory that an upload has yet to take on the servers.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "valkey/blocks.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// The estimate errs on the high side. One thread at a time may use it.
class Footprint {
 public:
  // Counts the manifest and every block.
  Footprint(const Manifest& manifest, const Keys& keys);

  // Stops counting the blocks of `part` from `first` up to `end`, once the servers have them.
  void Remove(const Part& part, int64_t first, int64_t end) { Add(part, first, end, -1); }

  absl::Span<const int64_t> bytes_by_slot() const { return bytes_by_slot_; }

 private:
  void Add(const Part& part, int64_t first, int64_t end, int sign);

  BlockKeys block_keys_;
  int64_t bytes_per_key_;
  std::vector<int64_t> bytes_by_slot_;
};

}  // namespace tbe::valkey
