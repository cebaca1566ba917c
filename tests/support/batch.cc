#include "tests/support/batch.h"

#include <utility>

#include "absl/strings/str_format.h"

namespace tbe::test {

Batch::Batch(int features, Ints ids, const Ints& bag_lengths, std::vector<float> weights)
    : ids(std::move(ids)),
      offsets({0}),
      lengths(bag_lengths),
      weights(std::move(weights)),
      samples(static_cast<int64_t>(bag_lengths.size()) / features) {
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
  for (int f = 0; f < features; ++f) {
    ids_by_feature.push_back(offsets[(f + 1) * samples] - offsets[f * samples]);
  }
}

Batch RandomBatch(const Plan& plan, const Ints& lengths, Random& random, int pruned_one_in) {
  Batch batch(plan.feature_count(), {}, lengths);
  for (int f = 0; f < plan.feature_count(); ++f) {
    for (int64_t i = 0; i < batch.ids_by_feature[f]; ++i) {
      const bool pruned = pruned_one_in != 0 && random.OneIn(pruned_one_in);
      batch.ids.push_back(pruned ? kPrunedId : RandomId(plan.features()[f].layout, random));
    }
  }
  return batch;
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
               random.Pick({FloatType::kF32, FloatType::kF32, FloatType::kF16, FloatType::kBf16}),
               random.OneIn(2), random.OneIn(2), random.OneIn(2)};
  if (random.OneIn(4)) form.spare_ids = random.Pick({0, 1, 700});
  if (random.OneIn(2)) return form;
  if (lookup == Lookup::kPooled) form.row_gap = random.Pick({0, 1, 2, 8});
  form.spare_output = random.Pick({0, 0, 5});
  form.shift = random.Pick({0, 1, 1, 2, 3, 4});
  return form;
}

std::string Describe(const Form& form) {
  constexpr const char* kLookupNames[] = {"Pooled", "Sequence", "GatherPacked"};
  return absl::StrFormat(
      "%s to %s, int%d ids%s, int%d %s, row gap %d, spare output %d, buffers shifted by %d",
      kLookupNames[static_cast<int>(form.lookup)], TraitsOf(form.type).name,
      form.int64_ids ? 64 : 32,
      form.spare_ids ? absl::StrFormat(" as a capacity with %d spare", *form.spare_ids) : "",
      form.int64_bags ? 64 : 32, form.as_lengths ? "lengths" : "offsets", form.row_gap,
      form.spare_output, form.shift);
}

}  // namespace tbe::test
