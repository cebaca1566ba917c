// Staged versions, commits and rollbacks, and what becomes of the updates in between.
#include <utility>

#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

constexpr CommitOptions kKeep = {/*keep_previous=*/true};

absl::StatusOr<int64_t> LookUp(Context& context, const StagedCall& call) {
  absl::Status status = call.Start(context);
  status.Update(context.Wait());
  if (!status.ok()) return status;
  return context.version();
}

class Staging : public RefreshTest {
 protected:
  void TearDown() override {
    trial.reset();
    staged.reset();
    RefreshTest::TearDown();
  }

  // Afterwards `other` has what the staged version ought to serve.
  void Stage(const Model& model) {
    other = shadow;
    other.Swap(model);
    staged = Must(engine->Stage(model));
    trial = Must(staged->NewContext(kStrict));
  }

  // After these two, `other` has what was served before.
  void Commit(const CommitOptions& how = {}) {
    EXPECT_EQ(Must(staged->Commit(how)), ++version);
    std::swap(shadow, other);
  }
  void Rollback(const RollbackOptions& how = {}) {
    EXPECT_EQ(Must(engine->Rollback(how)), ++version);
    std::swap(shadow, other);
  }

  void UpdateBoth(const Changes& changes) {
    Update(changes);
    other.Update(changes.batch);
  }

  void ExpectStaged(int64_t staged_version) {
    std::swap(shadow, other);
    std::swap(version, staged_version);
    ExpectServed(*trial);
    std::swap(shadow, other);
    std::swap(version, staged_version);
  }

  void ExpectEnded(absl::string_view words) {
    const Plan plan = ShadowPlan();
    const StagedCall call({plan, EveryId(plan), {}}, *buffers);
    for (const absl::Status& status :
         {LookUp(*trial, call).status(), staged->Commit().status(), staged->Stats().status(),
          staged->Update({}).status(), staged->Save("m").status(), staged->StreamModel().status(),
          staged->WithFeatures({}).status(), staged->NewContext().status()}) {
      EXPECT_TRUE(IsError(status, Code::kFailedPrecondition, words));
    }
    EXPECT_OK(staged->Discard());
    ExpectServed();
  }

  std::unique_ptr<StagedVersion> staged;
  std::unique_ptr<Context> trial;
  Shadow other;
};

TBE_AT_EVERY_SITE(Staging);

TEST_P(Staging, ServesBesideTheEngineUntilTheCommitAndTheRollbackLoadsNothing) {
  Serve(NewModel(50));
  const uint8_t* first = AddressOf("a");
  Stage(NewModel(70));
  const uint8_t* second = staged->model().tables()[0].layout.data;
  ExpectStaged(1);
  ExpectServed();
  EXPECT_EQ(Must(staged->Stats()).tables[0].ids, 3 * 70);
  EXPECT_EQ(StatsOf("a").ids, 3 * 50);
  const int64_t generation = StatsOf("a").generation;

  Commit(kKeep);
  ExpectEnded("has been committed");
  EXPECT_EQ(AddressOf("a"), second);
  EXPECT_EQ(Stats().previous_version, 1);
  EXPECT_EQ(StatsOf("a").previous_generation, generation);
  EXPECT_NE(StatsOf("a").generation, generation);

  Rollback();
  ExpectServed();
  EXPECT_EQ(AddressOf("a"), first);
  EXPECT_FALSE(IsAllocated(second));
  EXPECT_EQ(StatsOf("a").generation, generation);
  EXPECT_EQ(Stats().previous_version, 0);
  EXPECT_EQ(Stats().swaps, 2);
  ExpectRefused(engine->Rollback(), Code::kFailedPrecondition, "no version to roll back to");
}

TEST_P(Staging, CatchingUpLeavesTheRowsThatTheEngineHasUpdatedSince) {
  options.capacities = {{"k", 100}};
  Serve(NewModel(50));
  const Model next = NewModel(50);
  other = shadow;
  other.Swap(next);
  Changes backlog = NewChanges();
  backlog.Put("a", Range(0, 10)).Put("k", {1000, 1001, 1002}).Erase("k", {1003, 1001});
  other.Update(backlog.batch);
  staged = Must(engine->StageFrom([&] {
    UpdateBoth(NewChanges().Put("a", {0, 4}).Erase("k", {1000}));
    return Model(next);
  }));
  trial = Must(staged->NewContext(kStrict));
  UpdateBoth(NewChanges().Put("a", {5, 9}).Put("k", {1003}));
  ExpectStaged(Must(staged->CatchUp(backlog.batch)));

  backlog.batch[0].ids.size = 11;
  EXPECT_FALSE(staged->CatchUp(backlog.batch).ok());
  Commit();
  ExpectServed();
}

TEST_P(Staging, UpdatesOfTheEngineReachTheStagedAndThePreviousTables) {
  options.capacities = {{"k", 100}};
  Serve(NewModel(50));
  Stage(NewModel(60));
  ExpectStaged(1);  // Behind a GPU, this fills the cache with rows that are about to change.
  UpdateBoth(NewChanges().Put("a", {3}).Erase("k", {1001}).Put("k", {5}));
  ExpectStaged(2);
  ExpectServed();
  Commit(kKeep);
  UpdateBoth(NewChanges().Put("a", Range(0, 50)).Put("b", {4}).Erase("k", {5}).Put("k", {1001}));
  ExpectServed();
  Rollback();
  ExpectServed();
  EXPECT_EQ(StatsOf("k").keys, 50);
}

TEST_P(Staging, AnUpdateWhileTheModelOpensIsInTheStagedTables) {
  Serve(NewModel(50));
  Model next = NewModel(60);
  other.Swap(next);
  staged = Must(engine->StageFrom([&] {
    std::async(std::launch::async, [&] { UpdateBoth(NewChanges().Put("a", {3})); }).get();
    return next;
  }));
  Commit();
  ExpectServed();
}

TEST_P(Staging, UpdatesOfTheStagedVersionChangeOnlyItsOwnTables) {
  Serve(NewModel(50));
  Stage(ModelOf({NewTable("a", 60)}));
  Changes changes = NewChanges();
  changes.Put("a", {3, 59});
  EXPECT_EQ(Must(staged->Update(changes.batch)), 2);
  other.Update(changes.batch);
  ExpectRefused(staged->Update(NewChanges().Put("a", {1}).Put("b", {1}).batch),
                Code::kFailedPrecondition, R"(table "b" was not staged)");
  ExpectStaged(2);
  UpdateBoth(NewChanges().Put("b", {1}));
  ExpectStaged(3);
  Must(staged->Save("m"));
  EXPECT_TRUE(other.Matches(Must(Model::Load("m"))));
  Commit();
  ExpectServed();
}

TEST_P(Staging, ACommitThatWouldUndoAnUpdateNeedsForce) {
  Serve(NewModel(50));
  Stage(NewModel(20));
  Update(NewChanges().Put("a", {3}).Put("b", {49}));
  EXPECT_TRUE(HasLogged("a commit now needs `force`"));
  UpdateBoth(NewChanges().Put("a", {4}));
  EXPECT_EQ(Must(staged->Stats()).missed_updates, 1);
  ExpectRefused(staged->Commit(), Code::kAborted, "would undo 1 update that");
  ExpectRefused(staged->Commit(), Code::kAborted, R"(table "b")");
  ExpectStaged(3);
  Commit({/*keep_previous=*/false, /*force=*/true});
  ExpectServed();
}

TEST_P(Staging, ARollbackThatWouldUndoAnUpdateNeedsForce) {
  Serve(NewModel(20));
  Stage(NewModel(50));
  Commit(kKeep);
  Update(NewChanges().Put("a", {49}));
  Update(NewChanges().Put("b", {48}));
  EXPECT_TRUE(HasLogged("a rollback now needs `force`"));
  EXPECT_EQ(Stats().missed_updates, 2);
  ExpectRefused(engine->Rollback(), Code::kAborted, "would undo 2 updates");
  Rollback({/*force=*/true});
  ExpectServed();
}

TEST_P(Staging, ARefusedUpdateReachesNoTables) {
  Serve(NewModel(20));
  Stage(NewModel(50));
  ExpectRefused(engine->Update(NewChanges().Put("a", {3}).Put("b", {49}).batch), Code::kOutOfRange,
                R"(table "b")");
  ExpectStaged(1);
  Commit();
}

TEST_P(Staging, PackedRowsAreConvertedForTablesOfAnotherFormat) {
  Serve(ModelOf({NewTable("a", 20, RowFormat::kFp32)}));
  Stage(ModelOf({NewTable("a", 20, RowFormat::kInt8)}));
  const Ints ids = {3, 7};
  const std::vector<float> floats = RandomFloats(int64_t{2} * 16, random);
  const RowChange packed = RowChange::Packed("a", ids, {floats.data(), 2, 16, RowFormat::kFp32});
  Must(engine->Update({packed}));
  other.Update({RowChange::Floats("a", ids, {floats.data(), 2, 16})});
  Must(staged->Save("m"));
  EXPECT_TRUE(other.Matches(Must(Model::Load("m"))));
  EXPECT_TRUE(IsInvalid(staged->Update({packed}).status(), "its format is int8, not fp32"));
}

TEST_P(Staging, EndsWithItsRowsFreed) {
  Serve(NewModel(50));
  const auto stage = [&] {
    Stage(NewModel(60));
    ExpectStaged(1);
    return staged->model().tables()[0].layout.data;
  };
  const uint8_t* rows = stage();
  EXPECT_OK(staged->Discard());
  EXPECT_FALSE(IsAllocated(rows));
  ExpectEnded("has been discarded");

  rows = stage();
  const auto second = Must(engine->Stage(NewModel(9)));
  EXPECT_FALSE(IsAllocated(rows));
  ExpectEnded("another has been staged");

  rows = stage();
  Swap(ModelOf({NewTable("a", 9)}));
  EXPECT_FALSE(IsAllocated(rows));
  ExpectEnded("has replaced one of its tables");

  rows = stage();
  staged.reset();
  EXPECT_FALSE(IsAllocated(rows));
}

TEST_P(Staging, OutlastsASwapOfOtherTablesAndAFailedStaging) {
  Serve(NewModel(50));
  Stage(ModelOf({NewTable("a", 60)}));
  const Model b = ModelOf({NewTable("b", 9, RowFormat::kFp16, 5)});
  Swap(b);
  other.Swap(b);
  EXPECT_TRUE(IsInvalid(engine->Stage(ModelOf({NewTable("a", 9, RowFormat::kInt4, 8)})).status(),
                        "of dim 8"));
  ExpectStaged(2);
  Commit(kKeep);
  const Model k = ModelOf({NewKeyedTable("k", {7})});
  Swap(k);
  other.Swap(k);
  Rollback();
  ExpectServed();
}

TEST_P(Staging, ThePreviousTablesGoWithTheNextCommitASwapOrOnRequest) {
  Serve(NewModel(50));
  const auto commit = [&](const CommitOptions& how) {
    const uint8_t* replaced = AddressOf("a");
    Stage(NewModel(50));
    Commit(how);
    EXPECT_EQ(IsAllocated(replaced), how.keep_previous);
    return replaced;
  };
  const auto expect_gone = [&](const uint8_t* rows) {
    EXPECT_FALSE(IsAllocated(rows));
    ExpectRefused(engine->Rollback(), Code::kFailedPrecondition, "no version to roll back to");
  };
  const uint8_t* kept = commit(kKeep);
  commit({});
  expect_gone(kept);

  kept = commit(kKeep);
  Swap(ModelOf({NewTable("b", 9, RowFormat::kFp16, 5)}));
  expect_gone(kept);

  kept = commit(kKeep);
  EXPECT_OK(engine->DropPrevious());
  expect_gone(kept);
}

TEST_P(Staging, RefusesTheCallsOfAServingEngineAndOutlivesThatEngine) {
  Serve(NewModel(50));
  Stage(NewModel(60));
  for (const absl::Status& status :
       {staged->Swap(NewModel(9)).status(), staged->DropPrevious(),
        staged->Stage(NewModel(9)).status(), staged->Rollback().status()}) {
    EXPECT_TRUE(IsError(status, Code::kFailedPrecondition, "not for a staged version"));
  }
  engine.reset();
  ExpectStaged(1);
  Commit();
  ExpectServed();
}

TEST_P(Staging, TheMetadataIsThatOfTheVersionBeingServed) {
  const Metadata monday = {{"run", "monday"}, {"note", "a \"quote\",\na line and \xC3\xA9"}};
  const Metadata tuesday = {{"run", "tuesday"}};
  const auto expect = [&](const Engine& of, const Metadata& expected) {
    EXPECT_EQ(of.model().metadata(), expected);
    EXPECT_EQ(Must(of.Stats()).metadata, expected);
    Must(of.Save("m"));
    EXPECT_EQ(Must(Model::Load("m")).metadata(), expected);
  };
  Serve(Must(NewModel(50).WithMetadata(monday)));
  Stage(Must(NewModel(50).WithMetadata(tuesday)));
  expect(*engine, monday);
  expect(*staged, tuesday);
  Commit(kKeep);
  expect(*engine, tuesday);
  Rollback();
  expect(*engine, monday);
  Swap(ModelOf({NewTable("a", 9)}));
  expect(*engine, monday);
  Swap(NewModel(9));
  expect(*engine, {});
}

TEST(Metadata, ThatIsNotTextOrIsPastTheLimitsIsRefused) {
  Metadata many;
  for (int i = 0; i <= kMaxMetadataKeys; ++i) many[std::to_string(i)] = "";
  const std::pair<Metadata, const char*> cases[] = {
      {{{"", "a"}}, "is empty"},
      {{{"a", "\xFF"}}, "the value of the metadata's key \"a\" is not UTF-8"},
      {{{std::string("a\0b", 3), ""}}, "zero byte"},
      {{{"a", std::string(kMaxMetadataBytes, 'x')}}, "bytes is past the limit"},
      {many, "keys is past the limit"}};
  for (const auto& [metadata, words] : cases) {
    EXPECT_TRUE(IsInvalid(ModelOf({SmallTable()}).WithMetadata(metadata).status(), words));
  }
}

}  // namespace
}  // namespace tbe::test
