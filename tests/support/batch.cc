#include "tests/support/batch.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_format.h"

namespace tbe::test {

namespace {

void ShareOutBags(Ints bags_by_feature, Batch& batch) {
  batch.bags_by_feature = std::move(bags_by_feature);
  batch.ids_by_feature.clear();
  int64_t first = 0;
  for (const int64_t bags : batch.bags_by_feature) {
    batch.ids_by_feature.push_back(batch.offsets[first + bags] - batch.offsets[first]);
    first += bags;
  }
}

// Returns an id for a feature with modulo. It fits int32 unless `wide` is set.
int64_t RandomHash(bool wide, Random& random) {
  if (random.OneIn(8)) {
    return wide ? random.Pick({INT64_MIN, INT64_MAX}) : random.Pick({INT32_MIN, INT32_MAX, -2, 0});
  }
  const int shift = wide ? random.Pick({0, 0, 31}) : random.Pick({32, 56});
  return static_cast<int64_t>(random.Bits()) >> shift;
}

Batch WithRandomIds(const Plan& plan, Batch batch, Random& random, int pruned_one_in) {
  std::optional<bool> wide;  // One choice serves the whole batch, so that some batches fit int32.
  for (int f = 0; f < plan.feature_count(); ++f) {
    const PlannedFeature& feature = plan.features()[f];
    if (feature.modulo && !wide) wide = random.OneIn(2);
    const auto draw = [&] {
      if (pruned_one_in != 0 && random.OneIn(pruned_one_in)) return kPrunedId;
      if (feature.padding_id && random.OneIn(4)) return *feature.padding_id;
      if (feature.modulo && feature.layout.id_limit() != 0) return RandomHash(*wide, random);
      return RandomId(feature.layout, random);
    };
    std::generate_n(std::back_inserter(batch.ids), batch.ids_by_feature[f], draw);
  }
  return batch;
}

}  // namespace

Batch::Batch(int features, Ints ids, const Ints& bag_lengths, std::vector<float> weights)
    : ids(std::move(ids)),
      offsets({0}),
      lengths(bag_lengths),
      weights(std::move(weights)),
      samples(static_cast<int64_t>(bag_lengths.size()) / features) {
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
  ShareOutBags(Ints(features, samples), *this);
}

bool Batch::CanExpand() const {
  return inverse_indices || std::all_of(bags_by_feature.begin(), bags_by_feature.end(),
                                        [&](int64_t bags) { return bags == 1 || bags == samples; });
}

Batch SizedBatch(Ints ids, const std::vector<Ints>& lengths, std::vector<float> weights) {
  Ints all;
  for (const Ints& own : lengths) all.insert(all.end(), own.begin(), own.end());
  Batch batch(1, std::move(ids), all, std::move(weights));
  batch.samples = 1;
  for (const Ints& own : lengths) {
    batch.batch_sizes.push_back(static_cast<int64_t>(own.size()));
    if (own.size() != 1) batch.samples = batch.batch_sizes.back();
  }
  ShareOutBags(batch.batch_sizes, batch);
  return batch;
}

Batch RandomBatch(const Plan& plan, const Ints& lengths, Random& random, int pruned_one_in) {
  return WithRandomIds(plan, {plan.feature_count(), {}, lengths}, random, pruned_one_in);
}

Batch RandomSizedBatch(const Plan& plan, const std::vector<Ints>& lengths, Random& random,
                       int pruned_one_in) {
  return WithRandomIds(plan, SizedBatch({}, lengths), random, pruned_one_in);
}

Batch Indexed(Batch batch, Ints inverse_indices) {
  batch.samples = static_cast<int64_t>(inverse_indices.size() / batch.bags_by_feature.size());
  batch.inverse_indices = std::move(inverse_indices);
  return batch;
}

Batch Indexed(Batch batch, int64_t samples, Random& random) {
  Ints inverse_indices;
  for (const int64_t bags : batch.bags_by_feature) {
    // Real requests name each user's bag for a run of samples, so some features here do too.
    const int64_t run = random.Pick<int64_t>({1, 1, 3, samples / 3 + 1});
    for (int64_t sample = 0, bag = 0; sample < samples; ++sample) {
      if (sample % run == 0) bag = bags == 0 || random.OneIn(12) ? kPrunedId : random.Below(bags);
      inverse_indices.push_back(bag);
    }
  }
  return Indexed(std::move(batch), std::move(inverse_indices));
}

Ints RandomLengths(int64_t bags, int longest, Random& random) {
  Ints lengths(bags);
  for (int64_t& length : lengths) length = random.Between(0, longest);
  return lengths;
}

Batch Weighted(Batch batch, Random& random, Values values) {
  batch.weights.resize(batch.ids.size());
  for (float& weight : batch.weights) weight = RandomFloat(values, random);
  return batch;
}

Form RandomForm(Lookup lookup, Random& random) {
  Form form = {lookup,
               random.Pick({FloatType::kF32, FloatType::kF32, FloatType::kF16, FloatType::kBf16,
                            FloatType::kF8}),
               random.OneIn(2), random.OneIn(2), random.OneIn(2)};
  form.int64_sizes = random.OneIn(2);
  form.int64_inverse = random.OneIn(2);
  if (random.OneIn(4)) form.spare_ids = random.Pick({0, 1, 700});
  if (random.OneIn(2)) return form;
  if (lookup == Lookup::kPooled) form.row_gap = random.Pick({0, 1, 2, 8});
  form.spare_output = random.Pick({0, 0, 5});
  form.shift = random.Pick({0, 1, 1, 2, 3, 4});
  return form;
}

Form Compact(Form form) {
  form.expand = false;
  form.row_gap = 0;
  return form;
}

std::string Describe(const Form& form) {
  constexpr const char* kLookupNames[] = {"Pooled", "Sequence", "GatherPacked"};
  return absl::StrFormat(
      "%s%s to %s, int%d ids%s, int%d %s, row gap %d, spare output %d, buffers shifted by %d",
      kLookupNames[static_cast<int>(form.lookup)], form.expand ? "" : ", not expanded,",
      TraitsOf(form.type).name, form.int64_ids ? 64 : 32,
      form.spare_ids ? absl::StrFormat(" as a capacity with %d spare", *form.spare_ids) : "",
      form.int64_bags ? 64 : 32, form.as_lengths ? "lengths" : "offsets", form.row_gap,
      form.spare_output, form.shift);
}

}  // namespace tbe::test
