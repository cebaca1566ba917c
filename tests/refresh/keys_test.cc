// Inserting and erasing the keys of a keyed table.
#include <algorithm>
#include <set>

#include "tbe/remap.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

class Keys : public RefreshTest {
 protected:
  void ServeKeys(const Ints& keys, int64_t capacity) {
    options.capacities = {{"k", capacity}};
    Serve(ModelOf({NewKeyedTable("k", keys)}));
  }

  void ExpectKeys(int64_t capacity) {
    ExpectServed();
    EXPECT_EQ(StatsOf("k").keys, static_cast<int64_t>(shadow.KeysOf("k").size()));
    EXPECT_EQ(StatsOf("k").capacity, capacity);
  }

  // The shadow learns of the keys, as erased ones, so that they are looked up.
  void ExpectOverfilled(const Changes& changes) {
    const std::set<int64_t> had = KeySet();
    for (const RowChange& change : changes.batch) {
      for (int64_t i = 0; i < change.ids.size; ++i) {
        const Ints key = {change.ids[i]};
        if (had.count(key[0]) == 0) shadow.Update({RowChange::Erase("k", key)});
      }
    }
    ExpectRefused(engine->Update(changes.batch), Code::kResourceExhausted, R"("k")");
  }

  std::set<int64_t> KeySet() const {
    const Ints keys = shadow.KeysOf("k");
    return {keys.begin(), keys.end()};
  }
};

TBE_AT_EVERY_SITE(Keys);

TEST_P(Keys, AreInsertedErasedAndInsertedAgain) {
  ServeKeys({}, 4);
  ExpectKeys(4);
  Update(NewChanges().Floats("k", {INT64_MAX, 0}).Packed("k", {int64_t{1} << 32}));
  ExpectKeys(4);
  Update(NewChanges().Erase("k", {0, 12345, 0}));
  ExpectKeys(4);
  Update(NewChanges().Put("k", {0, INT64_MAX}));
  ExpectKeys(4);
  Update(NewChanges().Put("k", {7}).Erase("k", {7, 0}).Put("k", {0}));
  EXPECT_EQ(KeySet(), (std::set<int64_t>{0, int64_t{1} << 32, INT64_MAX}));
  ExpectKeys(4);
}

TEST_P(Keys, MayBeAnyNumberButMinusOne) {
  ServeKeys({-2, INT64_MIN}, 3);
  Update(NewChanges().Put("k", {INT64_MIN, ~(int64_t{1} << 32)}).Erase("k", {-2, -3}));
  ExpectKeys(3);
  for (const bool erases : {false, true}) {
    Changes changes = NewChanges();
    erases ? changes.Erase("k", {kPrunedId}) : changes.Put("k", {kPrunedId});
    ExpectRefused(engine->Update(changes.batch), Code::kOutOfRange, "cannot be a key");
  }
}

TEST_P(Keys, OfAFullTableAreReplacedInOneBatch) {
  ServeKeys(Range(0, 64), 64);
  ExpectOverfilled(NewChanges().Put("k", {5, 64}));
  Update(NewChanges().Put("k", Range(0, 64)));
  for (int round = 0; round < 40; ++round) {
    Update(NewChanges().Erase("k", shadow.KeysOf("k")).Put("k", Range(100 + round * 50, 64)));
  }
  ExpectKeys(64);
  const int64_t key = shadow.KeysOf("k")[0];
  ExpectOverfilled(NewChanges().Erase("k", {key, key, 1}).Put("k", {2, 3}));
  Update(NewChanges().Erase("k", {key}).Put("k", {2, 2, 2}));
  Update(NewChanges().Put("k", {3}).Erase("k", {2}));  // only the end of a batch counts
  ExpectKeys(64);
}

TEST_P(Keys, FollowAMapThroughRandomBatches) {
  for (const int64_t capacity : {1, 7, 32, 300}) {
    SCOPED_TRACE(capacity);
    Ints universe(2 * capacity + 2);
    for (int64_t& key : universe) key = static_cast<int64_t>(random.Bits());
    ServeKeys(Ints(universe.begin(), universe.begin() + capacity / 2), capacity);
    int overfills = 0;
    for (int round = 0; round < 80 && !HasFailure(); ++round) {
      Changes changes = NewChanges();
      std::set<int64_t> keys = KeySet();
      for (int change = random.Between(1, 4); change > 0; --change) {
        const bool erases = random.OneIn(2);
        Ints ids(random.Below(capacity + 1));
        for (int64_t& id : ids) {
          id = universe[random.Below(2 * capacity + 2)];
          erases ? void(keys.erase(id)) : void(keys.insert(id));
        }
        erases ? changes.Erase("k", ids) : changes.Put("k", ids);
      }
      if (static_cast<int64_t>(keys.size()) > capacity) {
        ExpectOverfilled(changes);
        ++overfills;
      } else {
        Update(changes);
      }
      ExpectKeys(capacity);
      if (round % 20 != 19) continue;
      Must(engine->Save("m"));
      const Model saved = Must(Model::Load("m"));
      EXPECT_TRUE(shadow.Matches(saved));
      Swap(saved);
    }
    EXPECT_GT(overfills, 0);
    EXPECT_GT(Stats().updates, 20);
  }
}

// Erased keys must not clog the hash table: a miss would then probe all of it.
TEST_P(Keys, ThatComeAndGoLeaveFreeSlots) {
  ServeKeys(Range(0, 16), 16);
  for (int64_t first = 16; first < 2000; first += 8) {
    Update(NewChanges().Erase("k", Range(first - 16, 8)).Put("k", Range(first, 8)));
  }
  ExpectKeys(16);
  const Model served = engine->model();
  const Remap& remap = served.tables()[0].layout.remap;
  std::vector<RemapSlot> slots(remap.size);
  ASSERT_OK(engine->Copy(slots.data(), remap.data, remap.bytes()));
  EXPECT_GE(std::count_if(slots.begin(), slots.end(),
                          [](const RemapSlot& slot) { return slot.id == kPrunedId; }),
            remap.size / 4);
}

TEST_P(Keys, ThatShareARowLeaveItToTheOthersWhenErasedOrChanged) {
  const Ints pairs = {10, 0, 11, 0, 12, 0, 13, 2, 14, -1, 15, 2};
  options.capacities = {{"k", 6}};
  Serve(ModelOf({Must(WithHashRemap(NewTable("k", 3), pairs))}));
  Update(NewChanges().Erase("k", {10}).Put("k", {20, 14}));
  ExpectKeys(6);
  Update(NewChanges().Put("k", {13}).Erase("k", {11, 20}).Put("k", {21, 10}));
  ExpectKeys(6);
  Update(NewChanges().Erase("k", {12}).Put("k", {23}));
  ExpectKeys(6);
}

TEST_P(Keys, KeepTheirCapacityAcrossSwaps) {
  ServeKeys({1, 2}, 10);
  Update(NewChanges().Put("k", {3}));
  Swap(ModelOf({NewKeyedTable("k", {2, 50})}));
  Update(NewChanges().Put("k", Range(60, 8)));
  ExpectKeys(10);
  ExpectOverfilled(NewChanges().Put("k", {1}));
  ExpectRefused(engine->Swap(ModelOf({NewKeyedTable("k", Range(0, 11))})), Code::kInvalidArgument,
                R"("k")");
  ExpectRefused(engine->Swap(ModelOf({NewTable("k", 5, RowFormat::kInt8, 8)})),
                Code::kInvalidArgument, R"("k")");
}

TEST_P(Keys, WithoutACapacityHaveTheRoomThatTheyCameWith) {
  Serve(ModelOf({NewKeyedTable("k", Range(0, 5))}));
  ExpectOverfilled(NewChanges().Put("k", {5}));
  Update(NewChanges().Erase("k", {0}).Put("k", {5}));
  ExpectKeys(5);
}

TEST_P(Keys, NeedACapacityThatMakesSense) {
  const Model model = NewModel(5);
  const auto create = [&](const char* table, int64_t capacity) {
    options.capacities = {{table, capacity}};
    return CreateAt(GetParam(), model, options).status();
  };
  EXPECT_TRUE(IsError(create("z", 9), Code::kInvalidArgument, R"("z")"));
  EXPECT_TRUE(IsInvalid(create("a", 9), R"("a")"));
  EXPECT_TRUE(IsInvalid(create("k", -1), R"("k")"));
  EXPECT_TRUE(IsInvalid(create("k", INT64_MAX), R"("k")"));
  EXPECT_TRUE(IsInvalid(create("k", 4), R"("k")"));
}

TEST(WithKeys, RefusesWhatCannotBeRight) {
  const auto with = [](const Ints& keys) { return WithKeys(SmallTable(), keys).status(); };
  EXPECT_OK(with({INT64_MAX, INT64_MIN, -2}));
  for (const Ints& keys : {Ints{}, Ints{1, 2}, Ints{1, 2, 3, 4}, Ints{1, 2, 1}, Ints{1, 2, -1}}) {
    EXPECT_TRUE(IsInvalid(with(keys), R"(table "a")"));
  }
}

}  // namespace
}  // namespace tbe::test
