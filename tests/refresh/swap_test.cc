// Engine::Swap, with no lookup under way, and engines that share their tables.
#include <list>
#include <vector>

#include "tbe/remap.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

using Swaps = RefreshTest;
TBE_AT_EVERY_SITE(Swaps);

TEST_P(Swaps, ChangeTheRowsAndTheirCount) {
  Serve(NewModel(20));
  EXPECT_EQ(engine->version(), 1);
  ExpectServed();
  for (const int64_t rows : {20, 3000, 1, 0, 7}) {
    Swap(NewModel(rows));
    EXPECT_EQ(engine->version(), version);
    EXPECT_EQ(engine->model().tables()[0].layout.rows, rows);
    ExpectServed();
    ExpectServed(*Must(engine->NewContext(kStrict)));
  }
}

TEST_P(Swaps, MoveTheLimitOfTheIds) {
  Serve(ModelOf({NewTable("a", 9)}));
  ExpectServed();
  Swap(ModelOf({NewTable("a", 4)}));
  const Plan plan = ShadowPlan();
  const StagedCall staged({plan, {1, {3, 8}, {2}}, {}}, *buffers);
  absl::Status status = staged.Start(*context);
  status.Update(context->Wait());
  EXPECT_TRUE(IsOutOfRange(status, "id 8 at position 1 is outside the table's 4 rows"));
  staged.ExpectAsReference();
}

// Kernels have fast paths for tight, aligned tables without a remap.
TEST_P(Swaps, ChangeTheStrideTheAlignmentAndTheRemap) {
  for (const RowFormat format : kRowFormats) {
    SCOPED_TRACE(TraitsOf(format).name);
    const int dim = random.Pick({7, 32, 128});
    Serve(RandomModel({{format, dim}, {format, dim, 9, {}, {}, Remap::Kind::kHash}}, random));
    for (int round = 0; round < 8; ++round) {
      const auto spec = [&](Remap::Kind remap) {
        return TableSpec{
            format,
            dim,
            random.Between(1, 300),
            random.Pick({Placement::kTight, Placement::kPadded, Placement::kOdd, Placement::kEven}),
            Values::kOrdinary,
            remap};
      };
      const TableSpec first = spec(random.Pick({Remap::Kind::kNone, Remap::Kind::kArray}));
      Swap(RandomModel({first, spec(Remap::Kind::kHash)}, random));
      ExpectServed();
    }
  }
}

TEST_P(Swaps, OfSomeTablesLeaveTheRestWhereTheyAre) {
  Serve(NewModel(50));
  const uint8_t* a = AddressOf("a");
  const uint8_t* b = AddressOf("b");
  const uint8_t* k = AddressOf("k");
  Swap(ModelOf({NewTable("b", 90, RowFormat::kFp16, 5)}));
  EXPECT_EQ(AddressOf("a"), a);
  EXPECT_EQ(AddressOf("k"), k);
  EXPECT_TRUE(IsAllocated(a) && IsAllocated(k));
  EXPECT_FALSE(IsAllocated(b));
  ExpectServed();
  Update(NewChanges().Put("a", {49}).Put("b", {89}).Put("k", {1000}));
  ExpectServed();
}

TEST_P(Swaps, FreeTheOldRowsBeforeTheyReturnThoughContextsAreIdle) {
  Serve(NewModel(50));
  const auto never_used = Must(engine->NewContext(kStrict));
  const auto used_once = Must(engine->NewContext(kStrict));
  ExpectServed(*used_once);
  ExpectServed();
  const int64_t bytes = LiveBytes();
  for (int round = 0; round < 3; ++round) {
    const uint8_t* old = AddressOf("a");
    ASSERT_TRUE(IsAllocated(old));
    Swap(NewModel(50));
    EXPECT_FALSE(IsAllocated(old));
    EXPECT_EQ(Stats().old_versions, 0);
    EXPECT_EQ(LiveBytes(), bytes);
  }
  ExpectServed(*never_used);
  ExpectServed(*used_once);
}

TEST_P(Swaps, SpareTheRowsOfAModelThatTheCallerHolds) {
  Serve(NewModel(50));
  const uint8_t* old = AddressOf("a");
  {
    const Model held = engine->model();
    Swap(NewModel(60));
    EXPECT_TRUE(IsAllocated(old));
  }
  EXPECT_FALSE(IsAllocated(old));
}

TEST_P(Swaps, TakeTheModelThatIsServedAndOneThatWas) {
  Serve(NewModel(50));
  const Model first = engine->model();
  const Model contents = shadow.model();
  Swap(first, contents);
  ExpectServed();
  Swap(NewModel(8));
  ExpectServed();
  Swap(first, contents);
  ExpectServed();
  Update(NewChanges().Put("a", {3}).Erase("k", {1001}).Put("k", {5}));
  ExpectServed();
}

TEST_P(Swaps, ThatNameAServedTableLetItBeUpdatedWhileTheyLoad) {
  Serve(NewModel(50));
  const Table b = NewTable("b", 9, RowFormat::kFp16, 5);
  Table slow = {"b", b.layout};
  slow.layout.data = nullptr;
  slow.read = [&](int64_t first, int64_t count, uint8_t* out) {
    std::async(std::launch::async, [&] { Update(NewChanges().Put("a", {3})); }).get();
    return ReadRows(b, first, count, out);
  };
  const int64_t swapped = Must(engine->Swap(ModelOf({engine->model().tables()[0], slow})));
  EXPECT_EQ(swapped, ++version);
  EXPECT_EQ(swapped, 3);
  shadow.Swap(ModelOf({b}));
  ExpectServed();
}

TEST_P(Swaps, ThatDoNotFitLeaveTheOldVersionServing) {
  Serve(NewModel(50));
  ExpectServed();
  const int64_t bytes = LiveBytes();
  const Ints one_key = {7};
  const auto swap = [&](const Table& table) {
    return engine->Swap(ModelOf({NewTable("a", 7), table}));
  };
  ExpectRefused(swap(NewTable("z", 5)), Code::kInvalidArgument, R"("z")");
  ExpectRefused(swap(NewTable("b", 5, RowFormat::kFp16, 6)), Code::kInvalidArgument, R"("b")");
  ExpectRefused(swap(NewTable("k", 5, RowFormat::kInt8, 8)), Code::kInvalidArgument, "is keyed");
  ExpectRefused(swap(Must(WithKeys(NewTable("b", 1, RowFormat::kFp16, 5), one_key))),
                Code::kInvalidArgument, "is keyed");
  EXPECT_EQ(LiveBytes(), bytes);
  EXPECT_EQ(Stats().swaps, 0);
  Swap(NewModel(3));
  ExpectServed();
}

TEST_P(Swaps, TakeTablesThatNoFeatureUses) {
  options.features = {{"k", Pooling::kMean}, {"a"}, {"k"}};
  Serve(NewModel(50));
  Swap(NewModel(70));
  ExpectServed();
}

TEST_P(Swaps, AndUpdatesFromSeveralThreadsEachGetAVersion) {
  constexpr int kEach = 10;
  Serve(NewModel(20));
  const Model contents = ModelOf({NewTable("a", 30)});
  Changes changes = NewChanges();
  changes.Put("b", {1, 2});
  std::list<std::future<Ints>> writers;
  for (const bool swaps : {true, true, false, false}) {
    writers.push_back(std::async(std::launch::async, [&, swaps] {
      Ints versions(kEach);
      for (int64_t& got : versions) {
        got = Must(swaps ? engine->Swap(contents) : engine->Update(changes.batch));
      }
      return versions;
    }));
  }
  std::set<int64_t> versions;
  for (auto& writer : writers) {
    for (const int64_t got : writer.get()) versions.insert(got);
  }
  EXPECT_EQ(Ints(versions.begin(), versions.end()), Range(2, 4 * kEach));
  shadow.Swap(contents);
  shadow.Update(changes.batch);
  version += 4 * kEach;
  ExpectServed();
}

using OtherFeatures = RefreshTest;
TBE_AT_EVERY_SITE(OtherFeatures);

TEST_P(OtherFeatures, ShareTheRowsAndTheVersions) {
  Serve(NewModel(3000));
  const std::vector<Feature> features = {{"k", Pooling::kMean}, {"a"}, {"a", Pooling::kMean}};
  const int64_t bytes = LiveBytes();
  const auto other = Must(engine->WithFeatures(features));
  EXPECT_LT(LiveBytes() - bytes, 3000);
  EXPECT_EQ(other->plan().width(), 8 + 16 + 16);
  const auto through = Must(other->NewContext(kStrict));
  ExpectServed(*through, features);

  Swap(NewModel(40));
  Update(NewChanges().Put("a", {39}));
  ExpectServed(*through, features);

  // Also of a table that its own features leave out.
  const Model next = ModelOf({NewTable("a", 9), NewTable("b", 9, RowFormat::kFp16, 5)});
  shadow.Swap(next);
  EXPECT_EQ(Must(other->Swap(next)), ++version);
  Changes changes = NewChanges();
  changes.Put("b", {8}).Erase("k", {1000});
  EXPECT_EQ(Must(other->Update(changes.batch)), ++version);
  shadow.Update(changes.batch);
  ExpectServed();
  ExpectServed(*through, features);
}

TEST_P(OtherFeatures, OutliveTheEngineThatMadeThem) {
  Serve(NewModel(20));
  context.reset();
  options.features = {{"b"}};
  engine = Must(engine->WithFeatures(options.features));
  context = Must(engine->NewContext(kStrict));
  Swap(NewModel(30));
  ExpectServed();
}

TEST_P(OtherFeatures, NeedTablesThatTheEngineHolds) {
  options.features = {{"a"}};
  Serve(NewModel(20));
  for (const char* table : {"b", "z"}) {
    EXPECT_TRUE(IsError(engine->WithFeatures({{table}}).status(), Code::kNotFound, Quoted(table)));
  }
}

}  // namespace
}  // namespace tbe::test
