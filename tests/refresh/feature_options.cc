#include "tests/refresh/feature_options.h"

#include <cstring>
#include <string>
#include <utility>

#include "tbe/file/quantize_table.h"
#include "tbe/internal/lookup/reference.h"
#include "tbe/remap.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

constexpr int kLeastItems = 30;
constexpr int kLeastPositions = 5;
constexpr int kSamples = 20;

Table NewTable(std::string name, int rows, int dim, RowFormat format, Random& random) {
  std::vector<float> values(static_cast<size_t>(rows) * dim);
  for (float& value : values) value = random.Signed();
  return Must(QuantizeTable(std::move(name), {values.data(), rows, dim}, {format, {}, 0, 1}));
}

int64_t RandomId(const Feature& feature, Random& random) {
  if (feature.table == "users") return random.OneIn(8) ? kKeyOfDefaultRow : random.Between(-30, 30);
  return feature.modulo ? static_cast<int64_t>(random.Bits()) : random.Between(-1, kLeastItems - 1);
}

int64_t MissingKeys(const Engine& engine) {
  int64_t sum = 0;
  for (const TableStats& table : Must(engine.Stats()).tables) sum += table.missing_keys;
  return sum;
}

}  // namespace

std::vector<Feature> FeaturesWithEachOption() {
  return {{"users"},
          {"users", Pooling::kMax},
          {"users", Pooling::kPadded, 3, /*padding_id=*/-2},
          {"users", Pooling::kMean, kLeastPositions, /*padding_id=*/25, false, "positions"},
          {"items", Pooling::kMax, 2},
          {"items", Pooling::kMean, 0, /*padding_id=*/3},
          {"items", Pooling::kPadded, 4, std::nullopt, /*modulo=*/true},
          {"items", Pooling::kSum, kLeastPositions, std::nullopt, /*modulo=*/true, "positions"}};
}

Model ModelWithEachOption(Random& random) {
  std::vector<int64_t> keys;
  for (int key = -20; key < 20; ++key) keys.push_back(key == kPrunedId ? kKeyOfDefaultRow : key);
  const int row = random.Between(0, 39);
  std::swap(keys[row], keys[19]);
  const Table users = Must(WithKeys(NewTable("users", 40, 8, RowFormat::kInt8, random), keys));
  const Model model = Must(Model::FromTables(
      {Must(WithDefaultRow(users, row)),
       NewTable("items", kLeastItems + random.Between(0, 20), 16, RowFormat::kInt4, random),
       NewTable("positions", kLeastPositions + random.Between(0, 3), 1, RowFormat::kFp16,
                random)}));
  return Must(model.WithFeatures(FeaturesWithEachOption()));
}

void ExpectEachOptionServed(const Engine& engine, const Model& contents, Random& random) {
  const std::vector<Feature> features = FeaturesWithEachOption();
  const Plan plan = Must(Plan::Create(contents, features));
  for (const std::string way : {"expanded", "weighted", "not expanded", "sequence"}) {
    SCOPED_TRACE(way);
    std::vector<int64_t> ids;
    std::vector<int32_t> lengths;
    std::vector<int32_t> batch_sizes;
    for (const Feature& feature : features) {
      batch_sizes.push_back(batch_sizes.empty() || random.OneIn(2) ? kSamples : 1);
      for (int bag = 0; bag < batch_sizes.back(); ++bag) {
        lengths.push_back(random.Between(0, 9));
        for (int i = 0; i < lengths.back(); ++i) ids.push_back(RandomId(feature, random));
      }
    }
    std::vector<float> weights(ids.size());
    for (float& weight : weights) weight = random.Signed();
    Request request = {ids, {}, lengths, way == "weighted" ? weights.data() : nullptr};
    request.batch_sizes = batch_sizes;
    request.expand = way != "not expanded";

    const bool pools = way != "sequence";
    std::vector<float> expected(
        Must(pools ? plan.PooledOutputShape(request) : plan.SequenceOutputShape(request)).size());
    std::vector<float> actual = expected;
    reference::Counts counts;
    ASSERT_OK((pools ? reference::Pooled : reference::Sequence)(plan, request, expected,
                                                                BadIds::kError, &counts));
    int64_t missing_keys = 0;
    for (const TableCounts& feature : counts) missing_keys += feature.missing_keys;
    ASSERT_GT(missing_keys, 0);

    const int64_t before = MissingKeys(engine);
    ASSERT_OK(pools ? engine.Pooled(request, actual) : engine.Sequence(request, actual));
    EXPECT_EQ(std::memcmp(actual.data(), expected.data(), actual.size() * sizeof(float)), 0);
    EXPECT_EQ(MissingKeys(engine) - before, missing_keys);
  }
}

}  // namespace tbe::test
