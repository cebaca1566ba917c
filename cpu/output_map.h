// An OutputMap says where the results of a pooled lookup go on the CPU. If samples share a bag, the
// workers write its result to one of them, and the map then copies it to the others.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/lookup.h"
#include "tbe/internal/lookup/validate.h"

namespace tbe::cpu {

// Each context has one. It allocates nothing once it has been made.
class OutputMap {
 public:
  // `bag_rows` is scratch with a value for each bag of the largest request. It and `plan` outlive
  // the map.
  OutputMap(const Plan& plan, int32_t* bag_rows)
      : plan_(plan), bag_rows_(bag_rows), outputs_(plan.feature_count()) {}

  // Lays out the output of a call, and sets `lookup.outputs`. Returns how many bytes the lookup
  // writes, which the caller must check that the output has room for.
  int64_t LayOut(const CheckedLookup& call, Lookup& lookup);

  // Chooses a row for each bag that is to be spread, and checks the inverse indices. It adds the
  // bad ones to `bad_ids` and to their features' counts, and returns the first.
  std::optional<Fault> ChooseRows(const CheckedLookup& call, const Lookup& lookup,
                                  int64_t& bad_ids);

  // Returns how many bytes Spread writes for each sample.
  int64_t spread_bytes() const { return spread_bytes_; }

  // Completes the samples from `begin` up to `end`, once all the bags have been written. Different
  // samples may be completed at once.
  void Spread(const CheckedLookup& call, int32_t begin, int32_t end) const;

 private:
  const Plan& plan_;
  int32_t* const bag_rows_;
  std::vector<FeatureOutput> outputs_;
  int64_t spread_bytes_ = 0;
};

}  // namespace tbe::cpu
