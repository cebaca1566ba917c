// Extras reads the data other than the ids' own rows that a lookup needs of tables which are not on
// the GPU. Those are the default rows and the position weights. They are small, so each lookup
// sends them anew, and no cache has to follow their updates.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/plan.h"

namespace tbe::cuda {

// Its arguments must outlive it.
class Extras {
 public:
  // `starts` has the position of each feature's first id, and then the count of ids.
  Extras(const Plan& plan, const Model& model, const int64_t* starts)
      : plan_(plan), model_(model), starts_(starts) {}

  // Returns their size, which is 0 if there are none.
  int64_t bytes() const;

  // Writes them to `out`, as they must lie from byte `offset` of FetchedRows::rows on. They begin
  // with a FetchedExtras for each feature.
  absl::Status Read(int64_t offset, uint8_t* out) const;

 private:
  // These return the sizes of one feature's extras, which are 0 for those that it lacks.
  int64_t DefaultRowBytes(int feature) const;
  int64_t PositionWeightCount(int feature) const;

  const Plan& plan_;
  const Model& model_;
  const int64_t* starts_;
};

}  // namespace tbe::cuda
