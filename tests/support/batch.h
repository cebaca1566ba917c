// Requests for tests: what they ask for, and the form in which they are handed to an engine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tbe/plan.h"
#include "tests/support/random.h"
#include "tests/support/tables.h"

namespace tbe::test {

using Ints = std::vector<int64_t>;

// A test may spoil `offsets` and `lengths`. Outputs are sized by the rest.
struct Batch {
  Batch(int features, Ints ids, const Ints& bag_lengths, std::vector<float> weights = {});

  Ints ids;
  Ints offsets;
  Ints lengths;
  std::vector<float> weights;  // none if empty
  int64_t samples;
  Ints ids_by_feature;
};

// Valid ids in bags of these lengths. About one in `pruned_one_in` is pruned, or none if it is 0.
Batch RandomBatch(const Plan& plan, const Ints& lengths, Random& random, int pruned_one_in = 16);

Ints RandomLengths(int64_t bags, int longest, Random& random);

Batch Weighted(Batch batch, Random& random, Values values = Values::kOrdinary);

enum class Lookup : uint8_t { kPooled, kSequence, kGatherPacked };

inline constexpr Lookup kLookups[] = {Lookup::kPooled, Lookup::kSequence, Lookup::kGatherPacked};

struct Form {
  Lookup lookup = Lookup::kPooled;
  FloatType type = FloatType::kF32;
  bool as_lengths = false;

  // Values that do not fit int32 are sent as int64 in any case.
  bool int64_ids = false;
  bool int64_bags = false;

  // If set, the indices are a capacity, with so many bad ids and NaN weights after the real ones.
  std::optional<int> spare_ids = std::nullopt;

  int row_gap = 0;       // elements between the rows of a pooled output
  int spare_output = 0;  // elements more than needed, or fewer
  int shift = 0;         // elements from an aligned address to each buffer
};

// Half of them have aligned buffers and no gaps, which is where kernels have fast paths.
Form RandomForm(Lookup lookup, Random& random);

std::string Describe(const Form& form);

}  // namespace tbe::test
