// Stored features and the options of features, through swaps, updates, saves and copies.
#include "tests/refresh/feature_options.h"

#include "tests/refresh/fixture.h"
#include "tests/support/memory_source.h"

namespace tbe::test {
namespace {

using Features = std::vector<Feature>;

Features StoredIn(const Model& model) { return {model.features().begin(), model.features().end()}; }

class FeatureOptions : public RefreshTest {
 protected:
  void ExpectOptionsServed() { ExpectEachOptionServed(*engine, shadow.model(), random); }
};

TBE_AT_EVERY_SITE(FeatureOptions);

TEST_P(FeatureOptions, FollowSwapsOfEachTable) {
  Serve(ModelWithEachOption(random));
  ExpectOptionsServed();
  for (int round = 0; round < 2; ++round) {
    const Model next = ModelWithEachOption(random);
    for (const Table& table : next.tables()) {
      SCOPED_TRACE(table.name);
      Swap(ModelOf({table}));
      ExpectOptionsServed();
    }
  }
}

TEST_P(FeatureOptions, FollowUpdatesOfThePositionWeightsAndTheDefaultRow) {
  options.capacities = {{"users", 45}};
  Serve(ModelWithEachOption(random));
  ExpectOptionsServed();
  Update(NewChanges().Put("positions", {0, 3}));
  ExpectOptionsServed();
  Update(NewChanges().Put("users", {kKeyOfDefaultRow}));
  ExpectOptionsServed();
  Update(NewChanges().Erase("users", {kKeyOfDefaultRow, -5, 5}).Put("users", {-22, 22}));
  ExpectOptionsServed();
  Update(NewChanges().Put("users", {kKeyOfDefaultRow}).Put("items", Range(0, 30)));
  ExpectOptionsServed();
}

TEST_P(FeatureOptions, AnEngineHoldsThePositionWeightsOfItsFeatures) {
  options.features = {FeaturesWithEachOption().back()};
  Serve(ModelWithEachOption(random));
  const Model held = engine->model();
  EXPECT_TRUE(held.Find("items") && held.Find("positions") && !held.Find("users"));
  EXPECT_TRUE(held.features().empty());  // Some of the stored ones read "users".
}

TEST_P(FeatureOptions, StoredOnesAreKeptBySavesAndCopies) {
  Serve(ModelWithEachOption(random));
  Swap(ModelOf({ModelWithEachOption(random).tables()[0]}));
  Update(NewChanges().Put("positions", {1}));
  Must(engine->Save("m"));
  const auto copy = Must(CopyEngine(*engine, device() == Device::kGpu ? "cuda" : "cpu"));
  for (const Model& model :
       {engine->model(), Must(engine->StreamModel()), copy->model(), Must(Model::Load("m"))}) {
    EXPECT_EQ(StoredIn(model), FeaturesWithEachOption());
  }
  ExpectEachOptionServed(*copy, shadow.model(), random);
  ExpectEachOptionServed(*Must(engine->WithFeatures({})), shadow.model(), random);
  EXPECT_FALSE(HasLogged("features"));
}

TEST_P(FeatureOptions, ASaveStoresOthersOnlyIfItIsGivenThem) {
  Serve(ModelWithEachOption(random));
  const Features others = {{"items", Pooling::kMax}};
  Must(Must(engine->WithFeatures(others))->Save("m"));
  EXPECT_EQ(StoredIn(Must(Model::Load("m"))), FeaturesWithEachOption());
  Must(engine->Save("m", {false, others}));
  EXPECT_EQ(StoredIn(Must(Model::Load("m"))), others);
  EXPECT_EQ(StoredIn(engine->model()), FeaturesWithEachOption());
}

TEST_P(FeatureOptions, ASwapKeepsThemAndLogsThatItsModelStoresOthers) {
  Serve(ModelWithEachOption(random));
  Swap(ModelWithEachOption(random));
  EXPECT_FALSE(HasLogged("features"));
  Swap(Must(ModelWithEachOption(random).WithFeatures({{"items"}})));
  EXPECT_TRUE(HasLogged("stores other features"));
  EXPECT_EQ(StoredIn(engine->model()), FeaturesWithEachOption());
  ExpectOptionsServed();
}

using RemoteFeatureOptions = FeatureOptions;
TBE_ON_BOTH_DEVICES(RemoteFeatureOptions);

TEST_P(RemoteFeatureOptions, FollowSwapsWhicheverTablesAreRemote) {
  options.features = FeaturesWithEachOption();
  options.gpu_cache_bytes = kSmallCacheBytes;
  for (const int step : {1, 2}) {  // With 2, the position weights are not remote.
    const Model first = ModelWithEachOption(random);
    Serve(Remote(first, step), first);
    ExpectOptionsServed();
    const Model next = ModelWithEachOption(random);
    Swap(Remote(next, step), next);
    ExpectOptionsServed();
  }
  Update(NewChanges().Put("positions", {0}));
  ExpectOptionsServed();
}

// The lookup is held in its fetch of "items". No feature has "positions" as its own table.
TEST_P(RemoteFeatureOptions, AnUpdateOfThePositionWeightsWaitsForTheirReaders) {
  options.features = {FeaturesWithEachOption().back()};
  const Model model = ModelWithEachOption(random);
  const auto source = std::make_shared<MemorySource>(model);
  std::promise<void> fetching;
  std::promise<void> go_on;
  source->before_fetch = [&] {
    fetching.set_value();
    go_on.get_future().wait();
    return absl::OkStatus();
  };
  Serve(source->Remote(2), model);
  Changes changes = NewChanges();
  changes.Put("positions", {0});
  auto lookup = std::async(std::launch::async, [&] {
    std::vector<float> out(engine->plan().width());
    const std::vector<int32_t> ids = {3};
    const std::vector<int32_t> offsets = {0, 1};
    return engine->Pooled({ids, offsets}, out);
  });
  fetching.get_future().wait();
  auto update = std::async(std::launch::async, [&] { return engine->Update(changes.batch); });
  EXPECT_TRUE(IsStillRunning(update));
  go_on.set_value();
  EXPECT_OK(lookup.get());
  EXPECT_EQ(Must(update.get()), 2);
}

using UploadedFeatureOptions = FeatureOptions;
TBE_ON_THE_GPU(UploadedFeatureOptions);

TEST_P(UploadedFeatureOptions, KeepTheirFeaturesAndTheirDefaultRow) {
  const Model model = ModelWithEachOption(random);
  Serve(Must(CudaEngine::Upload(model)), model);
  ExpectOptionsServed();
}

}  // namespace
}  // namespace tbe::test
