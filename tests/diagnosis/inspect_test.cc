#include "tbe/inspect.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "tbe/device/select.h"
#include "tbe/remap.h"
#include "tests/files/files.h"
#include "tests/support/backend.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;

Model KeyedModel(const Ids& keys) {
  return Must(Model::FromTables({Must(WithKeys(SmallTable("k"), keys))}));
}

std::unique_ptr<Engine> Serve(Device device, const Model& model) {
  DeviceOptions options;
  options.capacities = {{"k", 100}};
  return Must(CreateEngine(model, device == Device::kCpu ? "cpu" : "cuda", options));
}

TBE_DEVICE_SUITE(InspectEngine);

TEST_P(InspectEngine, TracesTheBitsThatALookupGives) {
  Random random(1);
  std::vector<TableSpec> specs;
  for (const RowFormat format : kRowFormats) {
    for (const auto remap : {Remap::Kind::kNone, Remap::Kind::kArray, Remap::Kind::kHash}) {
      specs.push_back({format, random.Between(1, 40), 20,
                       random.Pick({Placement::kTight, Placement::kPadded, Placement::kOdd}),
                       random.Pick({Values::kAnyFinite, Values::kNonFinite}), remap,
                       /*negative_keys=*/true, /*default_row=*/random.OneIn(2)});
    }
  }
  const Model model = RandomModel(specs, random);
  for (const Backend& backend : BackendsOf(GetParam(), model, {})) {
    const Inspector inspector = Must(Inspector::Of(*backend.engine));
    for (const Table& table : model.tables()) {
      const TableLayout& layout = table.layout;
      Ids ids = {-1, -7, 3 * layout.rows};
      while (ids.size() < 12) ids.push_back(RandomId(layout, random));
      Feature feature = {table.name};
      feature.modulo = layout.remap.kind != Remap::Kind::kHash && random.OneIn(2);
      if (random.OneIn(2)) feature.padding_id = ids.back();

      Floats traced;
      int64_t bad_ids = 0;
      for (const int64_t id : ids) {
        const IdTrace trace = Must(inspector.Trace(feature, id));
        traced.insert(traced.end(), trace.values.begin(), trace.values.end());
        bad_ids += trace.route == Route::kBadId ? 1 : 0;
        if (!trace.row) continue;
        const uint8_t* stored = layout.row(*trace.row);
        EXPECT_EQ(trace.packed, std::vector<uint8_t>(stored, stored + layout.row_bytes()));
      }
      const auto engine = Must(backend.engine->WithFeatures({feature}));
      Floats served(traced.size());
      const Ids offsets = {0, 12};
      ASSERT_OK(engine->Sequence({ids, offsets}, served, {BadIds::kSkip}));
      EXPECT_EQ(BytesOf(traced), BytesOf(served)) << backend.name << " " << table.name;
      EXPECT_EQ(bad_ids, engine->bad_id_count()) << backend.name << " " << table.name;
    }
  }
}

TEST_P(InspectEngine, ListsTheKeysThatUpdatesLeave) {
  const auto engine = Serve(GetParam(), KeyedModel({INT64_MIN, INT64_MAX, -2}));
  const Inspector inspector = Must(Inspector::Of(*engine));
  std::set<int64_t> expected = {INT64_MIN, INT64_MAX, -2};
  const Floats row = {0, 1, 2, 15};
  Random random(2);
  for (int step = 0; step < 200; ++step) {
    const Ids key = {random.Between(-40, -2)};
    if (random.OneIn(2)) {
      Must(engine->Update({RowChange::Erase("k", key)}));
      expected.erase(key[0]);
    } else {
      Must(engine->Update({RowChange::Floats("k", key, {row.data(), 1, 4})}));
      expected.insert(key[0]);
    }
    if (step % 20 != 0) continue;
    Ids listed;
    for (const StoredKey& stored : Must(inspector.Keys("k"))) {
      listed.push_back(stored.key);
      EXPECT_EQ(Must(inspector.Trace({"k"}, stored.key)).row, stored.row);
    }
    EXPECT_EQ(listed, Ids(expected.begin(), expected.end()));
  }
  const EngineStats stats = Must(engine->Stats());
  EXPECT_EQ(stats.requests + stats.ids + stats.tables[0].missing_keys, 0);
}

TEST_P(InspectEngine, ReadsTheVersionThatIsServedAtEachCall) {
  auto engine = Serve(GetParam(), KeyedModel({10, 20, 30}));
  const Inspector served = Must(Inspector::Of(*engine));
  auto staged = Must(engine->Stage(KeyedModel({30, 20, 10})));
  const Inspector candidate = Must(Inspector::Of(*staged));
  const Floats first = {0, 1, 2, 15}, last = {5, 15, 0, 6};
  EXPECT_EQ(Must(served.Trace({"k"}, 10)).values, first);
  EXPECT_EQ(Must(candidate.Trace({"k"}, 10)).values, last);

  CommitOptions keeping;
  keeping.keep_previous = true;
  Must(staged->Commit(keeping));
  EXPECT_EQ(Must(served.Trace({"k"}, 10)).values, last);
  EXPECT_TRUE(absl::IsFailedPrecondition(candidate.Trace({"k"}, 10).status()));
  EXPECT_TRUE(absl::IsFailedPrecondition(candidate.Keys("k").status()));
  EXPECT_TRUE(absl::IsFailedPrecondition(Inspector::Of(*staged).status()));

  Must(engine->Rollback());
  staged.reset();
  engine.reset();
  EXPECT_EQ(Must(served.Trace({"k"}, 10)).values, first);
}

TEST_P(InspectEngine, RefusesATableOnAGpuWithoutItsEngine) {
  const auto engine = Serve(GetParam(), KeyedModel({10, 20, 30}));
  const absl::Status status = Inspector(engine->model()).Trace({"k"}, 10).status();
  EXPECT_TRUE(engine->gpu() ? IsInvalid(status, "through an engine") : IsOk(status));
}

using InspectFile = InEmptyDirectory;

TEST_F(InspectFile, NamesEachRoute) {
  const Ids keys = {7, -9, INT64_MAX};
  const Ids array = {2, -1};
  Must(
      Must(Model::FromTables({SmallTable("plain"), Must(WithArrayRemap(SmallTable("array"), array)),
                              Must(WithKeys(SmallTable("keyed"), keys)),
                              Must(WithDefaultRow(Must(WithKeys(SmallTable("or"), keys)), 1))}))
          .Save("m"));
  const Inspector inspector = Must(Inspector::Open("m"));
  const Feature wrapped = {"plain", Pooling::kSum, 0, /*padding_id=*/5, /*modulo=*/true};
  struct Case {
    Feature feature;
    int64_t id;
    Route route;
    int64_t table_id;
    std::optional<int64_t> row;
  };
  const Case cases[] = {
      {{"plain"}, 2, Route::kRowNumber, 2, 2}, {{"plain"}, 3, Route::kBadId, 3, {}},
      {{"plain"}, -1, Route::kPruned, -1, {}}, {{"array"}, 0, Route::kArrayRemap, 0, 2},
      {{"array"}, 1, Route::kPruned, 1, {}},   {{"array"}, 2, Route::kBadId, 2, {}},
      {{"keyed"}, -9, Route::kKey, -9, 1},     {{"keyed"}, 8, Route::kMissingKey, 8, {}},
      {{"or"}, 8, Route::kDefaultRow, 8, 1},   {{"or"}, -1, Route::kPruned, -1, {}},
      {wrapped, 5, Route::kPadding, -1, {}},   {wrapped, -2, Route::kRowNumber, 1, 1},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(absl::StrCat(each.feature.table, " ", each.id));
    const IdTrace trace = Must(inspector.Trace(each.feature, each.id));
    EXPECT_EQ(trace.route, each.route);
    EXPECT_EQ(trace.table_id, each.table_id);
    EXPECT_EQ(trace.row, each.row);
  }
  const IdTrace trace = Must(inspector.Trace({"keyed"}, -9));
  EXPECT_EQ(trace.values, Floats({15, 0, 3, 4}));
  EXPECT_EQ(BytesOf(trace.packed), FromHex("00 3c 00 00 0f 43"));
  EXPECT_EQ(trace.scale, 1);
  EXPECT_EQ(trace.bias, 0);

  EXPECT_TRUE(IsInvalid(inspector.Trace({"other"}, 0).status(), "no table \"other\""));
  EXPECT_TRUE(IsInvalid(inspector.Trace({"keyed", {}, 0, {}, true}, 0).status(), "modulo"));
  EXPECT_TRUE(IsInvalid(inspector.Keys("other").status(), "no table \"other\""));
  EXPECT_TRUE(IsInvalid(inspector.Keys("array").status(), "is not keyed"));
}

TEST_F(InspectFile, ShowsNoDamagedRow) {
  Must(Must(Model::FromTables({SmallTable("a")})).Save("m"));
  std::string bytes = ReadFile("m");
  bytes.back() ^= 1;
  WriteFile("m", bytes);
  EXPECT_TRUE(IsError(Must(Inspector::Open("m")).Trace({"a"}, 2).status(),
                      absl::StatusCode::kDataLoss, "damaged"));
  EXPECT_TRUE(absl::IsNotFound(Inspector::Open("missing").status()));
}

}  // namespace
}  // namespace tbe::test
