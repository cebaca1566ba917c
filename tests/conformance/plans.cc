#include "tests/conformance/plans.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tests/support/status.h"

namespace tbe::test {
namespace {

Feature RandomOptions(const Table& table, bool with_unpooled, Random& random) {
  Feature feature = {
      table.name, random.Pick({Pooling::kSum, Pooling::kSum, Pooling::kMean, Pooling::kMax,
                               Pooling::kPadded, with_unpooled ? Pooling::kNone : Pooling::kMean})};
  if (feature.pooling == Pooling::kPadded) {
    feature.max_length = random.Pick({1, 2, 3, 7, 34});
  } else if (random.OneIn(3)) {
    feature.max_length = random.Pick({1, 2, 5, 32, 33, 515, INT32_MAX});
  }
  if (random.OneIn(3)) {
    const int64_t valid = RandomId(table.layout, random);
    feature.padding_id = random.Pick<int64_t>({valid, valid, 0, kPrunedId, -5, 1000});
  }
  feature.modulo = table.layout.remap.kind != Remap::Kind::kHash && random.OneIn(3);
  if (AddsRows(feature.pooling) && random.OneIn(3)) {
    feature.position_weights = kWeightTables[random.Below(std::size(kWeightTables))];
  }
  return feature;
}

}  // namespace

RowFormat RandomFormat(Random& random) { return kRowFormats[random.Below(std::size(kRowFormats))]; }

Placement RandomPlacement(Random& random) {
  return random.Pick({Placement::kTight, Placement::kPadded, Placement::kOdd, Placement::kEven});
}

Model MixedModel(int tables, int max_dim, Random& random) {
  std::vector<TableSpec> specs;
  for (int i = 0; i < tables; ++i) {
    const int dim = random.OneIn(2) ? random.Between(1, max_dim) : 4 << random.Below(6);
    specs.push_back({RandomFormat(random), std::min(dim, max_dim), random.Between(1, 90),
                     RandomPlacement(random), Values::kOrdinary,
                     random.Pick({Remap::Kind::kNone, Remap::Kind::kNone, Remap::Kind::kArray,
                                  Remap::Kind::kHash}),
                     random.OneIn(2), random.OneIn(2)});
  }
  return RandomModel(specs, random);
}

Model WithPositionWeights(const Model& model, int positions, Random& random) {
  std::vector<Table> tables(model.tables().begin(), model.tables().end());
  // The array remap of a random table has three ids for each row.
  const TableSpec specs[] = {
      {RowFormat::kFp32, 1, positions},
      {RandomFormat(random), 1, positions, RandomPlacement(random)},
      {RandomFormat(random), 1, positions / 3, RandomPlacement(random), {}, Remap::Kind::kArray}};
  for (size_t i = 0; i < std::size(specs); ++i) {
    tables.push_back(RandomTable(kWeightTables[i], specs[i], random));
  }
  return Must(Model::FromTables(std::move(tables)));
}

std::vector<Feature> RandomFeatures(const Model& model, int count, Random& random) {
  std::vector<Feature> features(count);
  for (Feature& feature : features) {
    feature = {model.tables()[random.Below(static_cast<int64_t>(model.tables().size()))].name,
               random.Pick({Pooling::kSum, Pooling::kMean})};
  }
  return features;
}

std::vector<Feature> RandomFeaturesWithOptions(const Model& model, int count, bool with_unpooled,
                                               Random& random) {
  const int ordinary_tables = model.Find(kWeightTables[0]).value();
  std::vector<Feature> features(count);
  for (Feature& feature : features) {
    feature = RandomOptions(model.tables()[random.Below(ordinary_tables)], with_unpooled, random);
  }
  return features;
}

Batch RandomRequest(const Plan& plan, Sharing sharing, const RequestSpec& spec, Random& random) {
  // Inverse indices need no batch sizes if all the features have the same count of bags.
  const bool is_sized =
      sharing != Sharing::kNone && !(sharing == Sharing::kIndexed && random.OneIn(4));
  std::vector<Ints> lengths(plan.feature_count());
  for (Ints& own : lengths) {
    int bags = spec.samples;
    if (is_sized && random.OneIn(3)) {
      bags = 1;
    } else if (is_sized && sharing != Sharing::kBroadcast) {
      bags = random.Between(0, spec.samples + 2);
    }
    own = RandomLengths(bags, spec.longest, random);
  }
  Ints& chosen = lengths[random.Below(plan.feature_count())];
  if (spec.long_bag != 0 && !chosen.empty()) {
    chosen[random.Below(static_cast<int64_t>(chosen.size()))] = spec.long_bag;
  }
  Batch batch = RandomSizedBatch(plan, lengths, random);
  if (!is_sized) batch.batch_sizes.clear();
  if (sharing == Sharing::kIndexed) batch = Indexed(std::move(batch), spec.samples, random);
  return batch;
}

}  // namespace tbe::test
