#include "tbe/diff.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <future>
#include <map>
#include <numeric>

#include "tbe/cancel.h"
#include "tbe/device/select.h"
#include "tbe/remap.h"
#include "tbe/row_source.h"
#include "tests/support/backend.h"
#include "tests/support/memory_source.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;

Model ModelOf(std::vector<Table> tables) { return Must(Model::FromTables(std::move(tables))); }

TableDiff DiffOf(const Table& before, const Table& after, const DiffOptions& options = {}) {
  return Must(Diff(Inspector(ModelOf({before})), Inspector(ModelOf({after})), options)).tables[0];
}

Table FloatTable(const std::vector<ExactRow>& rows) {
  return ExactTable("a", RowFormat::kFp32, rows);
}

Ids IdsOf(const std::vector<ChangedId>& changed) {
  Ids ids;
  for (const ChangedId& each : changed) ids.push_back(each.id);
  return ids;
}

// A Contents is a keyed table as a plain map. Int8 and the float formats hold its values exactly.
using Contents = std::map<int64_t, Floats>;

Table TableOf(const Contents& contents, Random& random) {
  Ids keys;
  for (const auto& entry : contents) {
    keys.insert(keys.begin() + random.Below(static_cast<int64_t>(keys.size()) + 1), entry.first);
  }
  std::vector<ExactRow> rows;
  for (const int64_t key : keys) rows.push_back({contents.at(key)});
  const RowFormat format = random.Pick({RowFormat::kInt8, RowFormat::kFp16, RowFormat::kFp32});
  const Placement placement = random.Pick({Placement::kTight, Placement::kPadded, Placement::kOdd});
  return Must(WithKeys(ExactTable("a", format, rows, placement), keys));
}

TBE_DEVICE_SUITE(DiffEngines);

TEST_P(DiffEngines, FindsWhatRandomEditsHaveChanged) {
  Random random(3);
  const auto value = [&] { return static_cast<float>(random.Between(1, 200)); };
  for (int round = 0; round < 6; ++round) {
    Contents before, after;
    Ids added, removed;
    std::vector<std::pair<double, int64_t>> changed;  // Each has the negated change and the key.
    double old_squares = 0, difference_squares = 0;
    for (int64_t key = -300; key < 300; key += random.Between(1, 3) * 2) {
      Floats row = {value(), value(), value()};
      if (random.OneIn(8)) {
        const bool is_added = random.OneIn(2);
        (is_added ? after : before)[key] = row;
        (is_added ? added : removed).push_back(key);
        continue;
      }
      before[key] = row;
      old_squares += std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
      if (random.OneIn(4)) {
        const int step = random.Between(1, 9);
        row[random.Below(3)] += static_cast<float>(step);
        changed.emplace_back(-step, key);
        difference_squares += step * step;
      }
      after[key] = row;
    }
    std::sort(changed.begin(), changed.end());
    DiffOptions options;
    options.max_ids = random.Pick({0, 3, 1000});
    const auto first_of = [&](Ids ids) {
      ids.resize(std::min<size_t>(ids.size(), options.max_ids));
      return ids;
    };
    Ids changed_ids;
    for (const auto& entry : changed) changed_ids.push_back(entry.second);

    const auto olds = BackendsOf(GetParam(), ModelOf({TableOf(before, random)}), {});
    const auto news = BackendsOf(GetParam(), ModelOf({TableOf(after, random)}), {});
    for (size_t i = 0; i < olds.size(); ++i) {
      const Backend& other = news[(i + round) % news.size()];
      SCOPED_TRACE(olds[i].name + " to " + other.name);
      const ModelDiff diff = Must(
          Diff(Must(Inspector::Of(*olds[i].engine)), Must(Inspector::Of(*other.engine)), options));
      const TableDiff& table = diff.tables.at(0);
      EXPECT_FALSE(diff.same());
      EXPECT_EQ(table.common, before.size() - removed.size());
      EXPECT_EQ(table.changed, changed.size());
      EXPECT_EQ(table.added, added.size());
      EXPECT_EQ(table.removed, removed.size());
      EXPECT_EQ(IdsOf(table.changed_ids), first_of(changed_ids));
      EXPECT_EQ(table.added_ids, first_of(added));
      EXPECT_EQ(table.removed_ids, first_of(removed));
      EXPECT_EQ(table.max_change, -changed.at(0).first);
      EXPECT_DOUBLE_EQ(table.relative_change, std::sqrt(difference_squares / old_squares));
    }
  }
}

TEST_P(DiffEngines, HoldsUpUpdatesButNeitherLookupsNorSwaps) {
  DeviceOptions roomy;
  roomy.capacities = {{"a", 10}};
  const Ids keys = {10, 20, 30}, other_keys = {10, 20, 40}, key = {10}, offsets = {0, 1};
  const auto keyed = [](const Ids& ids) { return ModelOf({Must(WithKeys(SmallTable(), ids))}); };
  const auto engine =
      Must(CreateEngine(keyed(keys), GetParam() == Device::kCpu ? "cpu" : "cuda", roomy));
  const Inspector served = Must(Inspector::Of(*engine));

  std::future<void> update;
  DiffOptions options;
  options.progress = [&](int64_t /*done*/, int64_t /*total*/) {
    if (update.valid()) return;
    Floats row(4);
    EXPECT_OK(engine->Pooled({key, offsets}, row));
    std::async(std::launch::async, [&] { Must(engine->Swap(keyed(other_keys))); }).get();
    update =
        std::async(std::launch::async, [&] { Must(engine->Update({RowChange::Erase("a", key)})); });
    EXPECT_EQ(update.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  };
  EXPECT_TRUE(Must(Diff(served, Inspector(keyed(keys)), options)).same());
  update.get();
  const TableDiff later = Must(Diff(Inspector(keyed(keys)), served)).tables[0];
  EXPECT_EQ(later.added_ids, Ids({40}));
  EXPECT_EQ(later.removed_ids, Ids({10, 30}));
}

TEST(Diff, ComparesValuesAndNotBytes) {
  const TableDiff diff =
      DiffOf(FloatTable({{{0, 1}}, {{NAN, INFINITY}}}),
             ExactTable("a", RowFormat::kBf16, {{{-0.0F, 1}, 1, -0.0F}, {{-NAN, INFINITY}}}));
  EXPECT_TRUE(diff.same());
  EXPECT_EQ(diff.not_finite, 0);
  EXPECT_EQ(diff.relative_change, 0);
  EXPECT_EQ(diff.after->format, RowFormat::kBf16);  // NOLINT(bugprone-unchecked-optional-access)
}

TEST(Diff, CountsRowsThatHaveBecomeNotFinite) {
  const TableDiff diff =
      DiffOf(FloatTable({{{3, 4}}, {{0, 0}}}), FloatTable({{{3, 5}}, {{NAN, 0}}, {{0, INFINITY}}}));
  EXPECT_EQ(diff.not_finite, 2);
  EXPECT_EQ(IdsOf(diff.changed_ids), Ids({1, 0}));
  EXPECT_EQ(diff.added_ids, Ids({2}));
  EXPECT_EQ(diff.max_change, INFINITY);
  EXPECT_DOUBLE_EQ(diff.relative_change, 0.2);
  EXPECT_EQ(DiffOf(FloatTable({{{0}}}), FloatTable({{{1}}})).relative_change, INFINITY);
}

TEST(Diff, TakesAnotherDimForAChangeOfEveryRow) {
  const TableDiff diff = DiffOf(FloatTable({{{1, 2}}, {{3, 4}}}), FloatTable({{{1}}, {{3}}}));
  EXPECT_EQ(diff.changed, 2);
  EXPECT_EQ(diff.relative_change, INFINITY);
}

TEST(Diff, SeesChangesToIdsThatHaveNoRow) {
  const Ids keys = {0, 1, 2}, pruned = {0, -1, 2}, longer = {0, 1, 2, -1};
  const Table keyed = Must(WithKeys(SmallTable(), keys));
  const Table with_default = Must(WithDefaultRow(keyed, 0));
  EXPECT_TRUE(DiffOf(with_default, with_default).same());
  EXPECT_TRUE(DiffOf(keyed, with_default).default_row_changed);
  EXPECT_TRUE(DiffOf(with_default, Must(WithDefaultRow(keyed, 1))).default_row_changed);
  EXPECT_FALSE(DiffOf(keyed, with_default).same());
  EXPECT_FALSE(DiffOf(SmallTable(), keyed).same());
  EXPECT_TRUE(DiffOf(SmallTable(), Must(WithArrayRemap(SmallTable(), keys))).same());
  EXPECT_FALSE(DiffOf(SmallTable(), Must(WithArrayRemap(SmallTable(), longer))).same());
  EXPECT_EQ(DiffOf(SmallTable(), Must(WithArrayRemap(SmallTable(), pruned))).removed_ids, Ids({1}));
}

TEST(Diff, PairsTablesAsASwapDoes) {
  const std::string key = "sparse.embedding_bags.items.weight";
  const Model before =
      Must(ModelOf({SmallTable("items"), SmallTable("gone")}).WithFeatures({{"items"}}));
  const Model after = Must(ModelOf({SmallTable(key), SmallTable("new")}).WithFeatures({{key}}));
  const ModelDiff diff = Must(Diff(Inspector(before), Inspector(after)));
  ASSERT_EQ(diff.tables.size(), 3);
  EXPECT_TRUE(diff.tables[0].name == "gone" && !diff.tables[0].after);
  EXPECT_EQ(diff.tables[0].removed, 3);
  EXPECT_TRUE(diff.tables[1].new_name == key && diff.tables[1].same());
  EXPECT_TRUE(diff.tables[2].name == "new" && !diff.tables[2].before);
  EXPECT_EQ(diff.tables[2].added, 3);
  EXPECT_FALSE(diff.features_changed || diff.same());

  EXPECT_TRUE(Must(Diff(Inspector(before), Inspector(after), {{key}})).same());
  const Inspector averaging(Must(after.WithFeatures({{key, Pooling::kMean}})));
  EXPECT_FALSE(Must(Diff(Inspector(before), averaging, {{"items"}})).same());
  EXPECT_TRUE(IsInvalid(Diff(averaging, averaging, {{"x"}}).status(), "has a table \"x\""));
  EXPECT_TRUE(IsInvalid(Diff(averaging, averaging, {{}, -1}).status(), "max_ids"));
}

// Each row is padded to 16 KiB, so that the tables take several batches and are quick to compare.
class LargeDiff : public testing::Test {
 protected:
  static constexpr int kRows = 2000;
  static constexpr int kStride = 16 << 10;

  // Returns a streamed table whose row r starts with the float r + shift.
  Table Streamed(float shift) {
    Table table = {"a", {nullptr, kRows, /*dim=*/256, kStride, RowFormat::kFp32}};
    table.read = [this, shift](int64_t first, int64_t count, uint8_t* out) {
      rows_read += count;
      most_rows_in_a_read = std::max<int64_t>(most_rows_in_a_read, count);
      std::fill_n(out, count * kStride, 0);
      for (int64_t i = 0; i < count; ++i) {
        const float value = static_cast<float>(first + i) + shift;
        std::memcpy(out + i * kStride, &value, sizeof(value));
      }
      return absl::OkStatus();
    };
    return table;
  }

  std::atomic<int64_t> rows_read = 0;
  std::atomic<int64_t> most_rows_in_a_read = 0;
};

TEST_F(LargeDiff, StreamsRowsThatAreInOrderWithOneResultOnAnyThreads) {
  DiffOptions options;
  options.threads = 1;
  int64_t last_done = 0;
  options.progress = [&](int64_t done, int64_t total) {
    EXPECT_TRUE(std::exchange(last_done, done) <= done && total == int64_t{kRows} * kStride);
  };
  const TableDiff diff = DiffOf(Streamed(0), Streamed(0.1F), options);
  EXPECT_EQ(diff.changed, kRows);
  EXPECT_EQ(last_done, int64_t{kRows} * kStride);
  EXPECT_EQ(rows_read, 2 * kRows);
  EXPECT_LT(most_rows_in_a_read, kRows / 3);
  EXPECT_EQ(DiffOf(Streamed(0), Streamed(0.1F), {{}, 10, 3}).relative_change, diff.relative_change);
}

TEST_F(LargeDiff, ReadsScatteredRowsOnlyOnce) {
  Ids keys(kRows), shifted(kRows);
  std::iota(keys.begin(), keys.end(), 0);
  std::iota(shifted.begin(), shifted.end(), 5);
  const TableDiff diff =
      DiffOf(Must(WithKeys(Streamed(0), keys)), Must(WithKeys(Streamed(5), shifted)));
  EXPECT_EQ(diff.common, kRows - 5);
  EXPECT_EQ(diff.changed, 0);
  EXPECT_EQ(diff.removed_ids, Ids({0, 1, 2, 3, 4}));
  EXPECT_EQ(rows_read, 2 * kRows);
}

TEST_F(LargeDiff, CanBeCancelled) {
  const CancelCheck check = [&] { return rows_read != 0; };
  const ScopedCancellation scope(&check);
  const Inspector inspector(ModelOf({Streamed(0)}));
  EXPECT_TRUE(absl::IsCancelled(Diff(inspector, inspector).status()));
  EXPECT_LT(rows_read, 2 * kRows);
}

TEST(Diff, FetchesRemoteRowsInPartsAndReturnsTheSourcesError) {
  Random random(4);
  const Model model = RandomModel({{RowFormat::kInt4, 4, 20000}}, random);
  const auto source = std::make_shared<MemorySource>(model);
  int fetches = 0;
  source->before_fetch = [&] {
    return ++fetches <= 3 ? absl::OkStatus() : absl::UnavailableError("the source is down");
  };
  const Inspector remote(source->Remote());
  EXPECT_TRUE(Must(Diff(remote, Inspector(model))).same());
  EXPECT_TRUE(absl::IsUnavailable(Diff(remote, Inspector(model)).status()));
}

}  // namespace
}  // namespace tbe::test
