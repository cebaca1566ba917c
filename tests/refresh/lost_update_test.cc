// Swaps that meet updates: none is undone without a word.
#include "tbe/cancel.h"
#include "tbe/row_source.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

class SwapsAndUpdates : public RefreshTest {
 protected:
  void UpdateOnAnotherThread(const Changes& changes) {
    std::async(std::launch::async, [&] { Update(changes); }).get();
  }

  // Swaps `next` in, with the update arriving while the swap is under way.
  absl::StatusOr<int64_t> SwapAround(const Changes& changes, const Model& next) {
    return engine->SwapFrom([&] {
      UpdateOnAnotherThread(changes);
      return next;
    });
  }
};

TBE_AT_EVERY_SITE(SwapsAndUpdates);

TEST_P(SwapsAndUpdates, AnUpdateWhileTheRowsLoadIsThereAfterTheSwap) {
  options.capacities = {{"k", 100}};
  Serve(NewModel(50));
  Changes first = NewChanges();
  Changes second = NewChanges();
  first.Erase("k", {1007, 1008}).Floats("k", {9, 10}).Packed("a", {3, 4}).Put("b", {1});
  second.Erase("k", {10}).Put("k", {1008}).Floats("a", {4});
  const Table a = NewTable("a", 60);
  const Table k = NewKeyedTable("k", Range(1000, 60));
  Table slow = {"a", a.layout};
  slow.layout.data = nullptr;
  slow.read = [&](int64_t first_row, int64_t count, uint8_t* out) {
    UpdateOnAnotherThread(first);
    UpdateOnAnotherThread(second);
    return ReadRows(a, first_row, count, out);
  };
  Shadow expected = shadow;
  expected.Swap(ModelOf({a, k}));
  expected.Update(first.batch);
  expected.Update(second.batch);
  EXPECT_EQ(Must(engine->Swap(ModelOf({slow, k}))), 4);
  version = 4;
  shadow = expected;
  ExpectServed();
  EXPECT_EQ(StatsOf("k").keys, 60);
  EXPECT_EQ(Stats().updates, 2);

  Swap(NewModel(50));  // which began after those updates
  ExpectServed();
}

TEST_P(SwapsAndUpdates, AnUpdateWhileTheModelOpensIsThereAfterTheSwap) {
  Serve(NewModel(50));
  Changes changes = NewChanges();
  changes.Erase("k", {1007}).Put("k", {9}).Put("a", {3});
  const Model next = NewModel(20);
  Shadow expected;
  expected.Swap(next);
  expected.Update(changes.batch);
  EXPECT_EQ(Must(SwapAround(changes, next)), 3);
  version = 3;
  shadow = expected;
  ExpectServed();
}

TEST_P(SwapsAndUpdates, ASwapWhoseTablesCannotTakeTheUpdateFails) {
  Serve(NewModel(50));
  const Model smaller = NewModel(20);
  Shadow untouched;
  untouched.Swap(smaller);
  ExpectRefused(SwapAround(NewChanges().Put("a", {3}).Put("b", {49}), smaller), Code::kAborted,
                R"(would undo an update that arrived while it loaded: table "b")");
  ExpectRefused(SwapAround(NewChanges().Put("k", {1049}), smaller), Code::kAborted, "overfill");
  EXPECT_TRUE(untouched.Matches(smaller));
  Swap(smaller);
  ExpectServed();
}

TEST_P(SwapsAndUpdates, ASwapBackGivesTheOldRowsOrSaysWhyNot) {
  const Model first = NewModel(50);
  Serve(first);
  const Model contents = shadow.model();
  const Model served_before = engine->model();
  Update(NewChanges().Put("a", {3}));
  ExpectRefused(engine->Swap(served_before), Code::kFailedPrecondition, R"("a" no longer has)");
  Swap(engine->model(), shadow.model());
  for (int round = 0; round < 2; ++round) {  // the second time, other tables are being served
    if (GetParam() == Site::kGpu) {          // the only site with a copy of the rows
      Swap(first, contents);
      ExpectServed();
    } else {
      ExpectRefused(engine->Swap(first), Code::kFailedPrecondition, "load the model again");
    }
    Swap(NewModel(9));
  }
}

TEST_P(SwapsAndUpdates, ACancelledSwapChangesNothing) {
  Serve(NewModel(50));
  const Model next = NewModel(9);
  const CancelCheck always = [] { return true; };
  const auto cancelled = [&] {
    const ScopedCancellation scope(&always);
    return engine->Swap(next);
  };
  ExpectRefused(cancelled(), Code::kCancelled, "cancelled");
  Swap(next);
  ExpectServed();
}

using DefaultOrder = RefreshTest;
TBE_AT_EVERY_SITE(DefaultOrder);

TEST_P(DefaultOrder, InDoubtRefusesLookupsButNotTheEngine) {
  Serve(ModelOf({NewTable("users", 5), NewTable("items", 5)}));
  const std::vector<Feature> features = {{"items"}, {"users"}};
  const Plan plan = Must(Plan::Create(shadow.model(), features));
  const auto expect_refused = [&](Context& through) {
    for (const Lookup lookup : kLookups) {
      const StagedCall staged({plan, EveryId(plan), {lookup}}, *buffers);
      EXPECT_TRUE(IsInvalid(staged.Start(through), R"(features=["users", "items"])"));
    }
  };
  expect_refused(*context);
  Swap(ModelOf({NewTable("items", 7), NewTable("users", 7)}));
  expect_refused(*Must(Must(engine->WithFeatures({}))->NewContext(kStrict)));
  ExpectServed(*Must(Must(engine->WithFeatures(features))->NewContext(kStrict)), features);
  EXPECT_FALSE(engine->model().CheckDefaultOrder().ok());
  Must(engine->Save("m"));
  EXPECT_EQ(Must(Model::Load("m")).OrderInDoubt(), std::vector<std::string>({"users", "items"}));
}

}  // namespace
}  // namespace tbe::test
