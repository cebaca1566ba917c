// RemoteRows fetches the rows that a CPU lookup needs from remote tables, before its workers start.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "cpu/lookup.h"
#include "tbe/internal/versions/reader.h"

namespace tbe::cpu {

// Each context has one. Its memory grows to the size of the largest request.
class RemoteRows {
 public:
  // Fetches each distinct row of the remote features once, and sets `lookup.remote_rows`, which is
  // valid until the next call. It adds the fetched rows to the reader's counts.
  absl::Status Fetch(Lookup& lookup, const Plan& plan, const Model& model, Reader& reader);

  // Fetches the position weights that are in remote tables, and points the lookup's `features` to
  // them.
  absl::Status FetchPositionWeights(const Lookup& lookup, const Plan& plan, const Model& model,
                                    BoundFeature* features);

  // Returns roughly how much memory it keeps, which is mostly the rows and 20 bytes for each id.
  int64_t bytes() const { return static_cast<int64_t>(bytes_.capacity() + 20 * slots_.capacity()); }

 private:
  // These are the rows that the lookup needs of one table.
  struct Wanted {
    // Returns the place of `row` among `rows`, to which it is added if it is new.
    uint32_t SlotOf(uint32_t row);

    std::vector<uint32_t> rows;
    std::vector<uint32_t> seen;  // This is a hash set of places among `rows`.
    int feature = 0;             // This is one of the features that read the table.
    int64_t ids = 0;
    int64_t offset = 0;  // The rows go to this place in `bytes_`.
  };

  void FindDistinctRows(const Lookup& lookup, const Reader& reader);

  std::map<int, Wanted> tables_;
  std::vector<uint32_t> slots_;  // For each id, this has its place among the rows, or kNoRow.
  std::vector<const uint8_t*> addresses_;
  std::vector<uint8_t> bytes_;
  std::map<int, std::vector<float>> position_weights_;  // These are by the feature's number.
};

}  // namespace tbe::cpu
