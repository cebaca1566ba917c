// The rows that a lookup needs from sources, fetched before its workers start.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "cpu/lookup.h"
#include "tbe/plan.h"

namespace tbe::cpu {

// Its memory grows to the largest request.
class RemoteRows {
 public:
  // Fetches each distinct row of the staged features once. `model` has the plan's tables.
  absl::Status Fetch(const Lookup& lookup, const Plan& plan, const Model& model);

  // For Lookup::remote_rows.
  const uint8_t* const* rows() const { return addresses_.data(); }

  // By the latest Fetch.
  int64_t fetched_rows(int table) const { return static_cast<int64_t>(tables_[table].rows.size()); }

 private:
  struct Wanted {
    // The place of `row` among `rows`, to which it is added if it is new.
    uint32_t SlotOf(uint32_t row);

    std::vector<uint32_t> rows;
    std::vector<uint32_t> seen;  // a hash set of places among `rows`
    int64_t ids = 0;
    int64_t offset = 0;  // in `bytes_`
  };

  void FindDistinctRows(const Lookup& lookup, const Plan& plan);

  std::vector<Wanted> tables_;
  std::vector<uint32_t> slots_;  // by position: among its table's rows, or kNoRow
  std::vector<const uint8_t*> addresses_;
  std::vector<uint8_t> bytes_;
};

}  // namespace tbe::cpu
