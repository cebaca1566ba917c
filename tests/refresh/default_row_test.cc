// The default row of a keyed table, through updates, swaps, saves and copies.
#include "tbe/remap.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

constexpr int64_t kUnknown = -404;

class DefaultRows : public RefreshTest {
 protected:
  // Returns a table "k" with these pairs of a key and its row.
  Model NewKeyed(int64_t rows, const Ints& pairs, int64_t default_row) {
    const Table table = Must(WithHashRemap(NewTable("k", rows, RowFormat::kInt8, 8), pairs));
    return ModelOf({Must(WithDefaultRow(table, default_row))});
  }

  // The shadow learns of kUnknown, as an erased key, so that every check looks it up.
  void ServeKeyed(const Model& model) {
    Serve(model);
    const Ints unknown = {kUnknown};
    shadow.Update({RowChange::Erase("k", unknown)});
    ExpectServed();
  }

  std::vector<float> RowOf(int64_t key) const {
    const Ints ids = {key};
    const Ints lengths = {1};
    std::vector<float> row(8);
    Must(engine->Sequence({ids, {}, lengths}, row));
    return row;
  }
};

TBE_AT_EVERY_SITE(DefaultRows);

TEST_P(DefaultRows, ChangeWithTheirKeyAndOutliveIt) {
  options.capacities = {{"k", 2}};
  ServeKeyed(NewKeyed(2, {10, 0, 11, 1}, 1));
  const std::vector<float> first = RowOf(11);
  EXPECT_EQ(RowOf(kUnknown), first);
  EXPECT_EQ(RowOf(kPrunedId), std::vector<float>(8));

  Update(NewChanges().Put("k", {11}));
  const std::vector<float> second = RowOf(11);
  EXPECT_NE(second, first);
  EXPECT_EQ(RowOf(kUnknown), second);

  Update(NewChanges().Erase("k", {11}));
  EXPECT_EQ(RowOf(11), second);
  Update(NewChanges().Put("k", {11}));  // The table holds its two keys again.
  EXPECT_NE(RowOf(11), second);
  EXPECT_EQ(RowOf(kUnknown), second);
  ExpectServed();
}

TEST_P(DefaultRows, TakeTheChangesOfOneBatchInTheirOrder) {
  options.capacities = {{"k", 1}};
  ServeKeyed(NewKeyed(1, {11, 0}, 0));
  std::vector<float> before = RowOf(kUnknown);
  Update(NewChanges().Put("k", {11}).Erase("k", {11}));
  EXPECT_NE(RowOf(kUnknown), before);
  ExpectServed();

  ServeKeyed(NewKeyed(1, {11, 0}, 0));
  before = RowOf(kUnknown);
  Update(NewChanges().Erase("k", {11}).Put("k", {11}));
  EXPECT_EQ(RowOf(kUnknown), before);
  ExpectServed();
}

TEST_P(DefaultRows, ThatKeysShareChangeOnlyWithTheLastOfThem) {
  options.capacities = {{"k", 3}};
  ServeKeyed(NewKeyed(1, {10, 0, 11, 0, 12, 0}, 0));
  const std::vector<float> shared = RowOf(kUnknown);
  Update(NewChanges().Put("k", {10}).Erase("k", {11}));
  EXPECT_NE(RowOf(10), shared);
  EXPECT_EQ(RowOf(12), shared);
  EXPECT_EQ(RowOf(kUnknown), shared);
  Update(NewChanges().Put("k", {12}));
  EXPECT_NE(RowOf(12), shared);
  EXPECT_EQ(RowOf(kUnknown), RowOf(12));
}

TEST_P(DefaultRows, FollowTheShadowThroughRandomBatches) {
  constexpr int kKeys = 6;
  options.capacities = {{"k", kKeys}};
  for (int trial = 0; trial < 40 && !HasFailure(); ++trial) {
    Ints pairs = {kPrunedId, kPrunedId};
    for (int key = -2 - kKeys; key < -2; ++key) {
      if (!random.OneIn(3)) pairs.insert(pairs.end(), {key, random.Between(-1, 2)});
    }
    ServeKeyed(NewKeyed(3, pairs, random.Below(3)));
    for (int round = 0; round < 4; ++round) {
      Changes changes = NewChanges();
      for (int change = random.Between(1, 4); change > 0; --change) {
        Ints ids(random.Below(4));
        for (int64_t& id : ids) id = -3 - random.Below(kKeys);
        random.OneIn(3) ? changes.Erase("k", ids) : changes.Put("k", ids);
      }
      Update(changes);
      ExpectServed();
    }
    Update(NewChanges().Put("k", Range(-2 - kKeys, kKeys)));
    ExpectServed();
    EXPECT_EQ(StatsOf("k").capacity, kKeys);
  }
}

TEST_P(DefaultRows, AreNotRoomForAKeyInATableWithoutACapacity) {
  ServeKeyed(NewKeyed(3, {10, 0, 11, 1}, 2));
  ExpectRefused(engine->Update(NewChanges().Put("k", {12}).batch), Code::kResourceExhausted,
                "2 keys and a capacity of 2");

  ServeKeyed(NewKeyed(2, {10, 0, 11, 1}, 1));
  EXPECT_EQ(StatsOf("k").capacity, 2);
  Update(NewChanges().Erase("k", {11}));
  EXPECT_EQ(StatsOf("k").capacity, 1);
  ExpectRefused(engine->Update(NewChanges().Put("k", {12}).batch), Code::kResourceExhausted,
                "1 keys and a capacity of 1");

  options.capacities = {{"k", kMaxRows}};
  EXPECT_TRUE(IsInvalid(CreateAt(GetParam(), NewKeyed(1, {10, 0}, 0), options).status(),
                        "its capacity and its default row"));
}

TEST_P(DefaultRows, AreKeptWithTheirRoomBySavesAndCopies) {
  options.capacities = {{"k", 4}};
  ServeKeyed(NewKeyed(2, {10, 0, 11, 1}, 0));
  Update(NewChanges().Erase("k", {10}));
  for (const char* name : {"cpu", device() == Device::kGpu ? "cuda" : "cpu"}) {
    Must(Must(CopyEngine(*engine, name))->Save("copy"));
    EXPECT_TRUE(shadow.Matches(Must(Model::Load("copy"))));
  }
  Must(engine->Save("m"));
  LoadOptions streamed;
  streamed.stream = true;
  options.capacities = {};
  Serve(Must(Model::Load("m", streamed)), shadow.model());
  Update(NewChanges().Put("k", {1, 2, 3}).Erase("k", {kUnknown}));
  ExpectServed();
  EXPECT_EQ(StatsOf("k").capacity, 4);
}

TEST_P(DefaultRows, ComeWithASwapButAreNeverLostToOne) {
  ServeKeyed(ModelOf({NewKeyedTable("k", {10, 11})}));
  Swap(NewKeyed(3, {10, 0}, 2));
  ExpectServed();
  Swap(NewKeyed(2, {11, 1}, 0));
  ExpectServed();
  ExpectRefused(engine->Swap(ModelOf({NewKeyedTable("k", {10, 11})})), Code::kInvalidArgument,
                R"(table "k" has a default row, but its new version has none)");
}

TEST_P(DefaultRows, CanBeMovedByASwapOfTheSameRows) {
  ServeKeyed(NewKeyed(2, {10, 0, 11, 1}, 0));
  Must(engine->Swap(ModelOf({Must(WithDefaultRow(engine->model().tables()[0], 1))})));
  const std::vector<float> row = RowOf(11);
  EXPECT_EQ(RowOf(kUnknown), row);
  Must(engine->Update(NewChanges().Erase("k", {10, 11}).batch));
  EXPECT_EQ(RowOf(kUnknown), row);
}

// A swap applies the updates that it has kept as one batch, which must act as the several did.
TEST_P(DefaultRows, OfANewTableTakeTheUpdatesThatArriveDuringTheSwap) {
  options.capacities = {{"k", 2}};
  ServeKeyed(NewKeyed(2, {10, 0, 11, 1}, 0));
  Model next = NewKeyed(2, {10, 0, 11, 1}, 1);
  Changes write = NewChanges();
  Changes erase = NewChanges();
  Changes insert = NewChanges();
  write.Put("k", {11});
  erase.Erase("k", {11});
  insert.Put("k", {11});
  shadow.Swap(next);
  version = Must(engine->SwapFrom([&] {
    for (const Changes* changes : {&write, &erase, &insert}) Update(*changes);
    return next;
  }));
  ExpectServed();
  EXPECT_NE(RowOf(kUnknown), RowOf(11));
}

}  // namespace
}  // namespace tbe::test
