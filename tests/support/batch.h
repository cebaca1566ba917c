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

// A Batch is the contents of a request. A test may spoil `offsets`, `lengths`, `batch_sizes` and
// `inverse_indices`, because outputs are sized by the last three fields.
struct Batch {
  // This makes a batch in which all the features have the same count of bags.
  Batch(int features, Ints ids, const Ints& bag_lengths, std::vector<float> weights = {});

  // Returns whether the bags can be spread over `samples`, as a pooled lookup does by default.
  bool CanExpand() const;

  Ints ids;
  Ints offsets;
  Ints lengths;
  std::vector<float> weights;  // The request has none if this is empty.
  Ints batch_sizes;            // The request has none if this is empty.
  std::optional<Ints> inverse_indices;

  int64_t samples;
  Ints bags_by_feature;
  Ints ids_by_feature;
};

// Makes a batch with batch sizes. `lengths` has, for each feature, the lengths of its bags.
Batch SizedBatch(Ints ids, const std::vector<Ints>& lengths, std::vector<float> weights = {});

// These two fill bags of the given lengths with valid ids. About one in `pruned_one_in` is pruned,
// or none if that is 0. A feature with a padding id often gets that id, and one with modulo gets
// numbers of any size and sign.
Batch RandomBatch(const Plan& plan, const Ints& lengths, Random& random, int pruned_one_in = 16);
Batch RandomSizedBatch(const Plan& plan, const std::vector<Ints>& lengths, Random& random,
                       int pruned_one_in = 16);

// These two give a batch inverse indices. The second draws valid ones, of which a few are -1.
Batch Indexed(Batch batch, Ints inverse_indices);
Batch Indexed(Batch batch, int64_t samples, Random& random);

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

  bool expand = true;

  // These two are like `int64_ids`, for the batch sizes and the inverse indices.
  bool int64_sizes = false;
  bool int64_inverse = false;
};

// Half of them have aligned buffers and no gaps, which is where kernels have fast paths.
Form RandomForm(Lookup lookup, Random& random);

// Returns the same form with `expand` set to false, and so without gaps between rows.
Form Compact(Form form = {});

std::string Describe(const Form& form);

}  // namespace tbe::test
