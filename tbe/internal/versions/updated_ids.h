// UpdatedIds remembers which ids the serving engine has updated since a version began to be staged.
// StagedVersion::CatchUp brings older changes, and must leave the rows of those ids alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "absl/types/span.h"
#include "tbe/update.h"

namespace tbe {

// One thread at a time may use it. Its methods throw if memory runs out.
class UpdatedIds {
 public:
  // Adds the ids of a change that has been applied.
  void Add(const RowChange& change);

  // Returns the parts of `batch` that concern other ids. They point into the buffers of `batch`. A
  // change whose buffers are unsound stays whole, so that the update refuses it.
  std::vector<RowChange> Without(absl::Span<const RowChange> batch) const;

 private:
  std::map<std::string, std::unordered_set<int64_t>> by_table_;
};

}  // namespace tbe
