// Stored features, default rows and negative keys in a cluster, which together are its format 2.
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/device/select.h"
#include "tbe/remap.h"
#include "tests/files/files.h"
#include "tests/refresh/feature_options.h"
#include "tests/support/backend.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"
#include "valkey/manifest.h"

namespace tbe::test {
namespace {

using Ints = std::vector<int64_t>;

Table Keyed(const Ints& pairs) { return Must(WithHashRemap(SmallTable("a b"), pairs)); }
Model Only(const Table& table) { return Must(Model::FromTables({table})); }

class FormatTwo : public testing::Test {
 protected:
  // Publishes the model under a new name, and returns the first line of its manifest.
  std::string FormatOf(const Model& model) {
    const std::string name = std::to_string(++names_);
    const std::string version = MustPublish(model, server_.Address(name));
    EXPECT_OK(Serves(server_.Address(name), model));
    return server_.Ask({"GET", absl::StrCat("tbe:", name, ":", version, ":manifest")}).substr(0, 5);
  }

  Server server_;
  const std::string address_ = server_.Address("m");
  int names_ = 0;
};

// These bytes are the stored format. If they must change, so must its number.
TEST_F(FormatTwo, IsPinned) {
  const std::string manifest =
      "tbe 2\n"
      "@features [{\"table\":\"a b\",\"pooling\":\"max\"}]\n"
      "a%20b format=int4,dim=4,remap=hash,default_row=2 3 11 58 2 4 60\n"
      "7c2a6fdb\n";
  const std::string blocks[] = {
      FromHex("00 3c 00 00 10 f2 00 3c 00 00 0f 43 00 3c 00 00 f5 60 76 25 23 95"),
      FromHex("ff ff ff ff ff ff ff ff ff ff ff ff ff ff ff ff "
              "fe ff ff ff ff ff ff ff 01 00 00 00 00 00 00 00 d3 48 d3 21")};
  const Model model =
      Must(Only(Must(WithDefaultRow(Keyed({-2, 1}), 2))).WithFeatures({{"a b", Pooling::kMax}}));
  server_.Call({"ZADD", "tbe:m:versions", "1", "0000000abcdef"});
  server_.Call({"MSET", "tbe:m:0000000abcdef:manifest", manifest, "tbe:m:0000000abcdef:0",
                blocks[0], "tbe:m:0000000abcdef:1", blocks[1]});
  EXPECT_OK(Serves(address_, model));

  // The last line is a checksum that depends on the version.
  const std::string key = "tbe:m:" + MustPublish(model, address_) + ":manifest";
  const size_t lines = manifest.size() - 9;
  EXPECT_EQ(server_.Ask({"GET", key}).substr(0, lines), manifest.substr(0, lines));
}

TEST_F(FormatTwo, IsWrittenOnlyForAModelThatNeedsIt) {
  const Table plain = Keyed({INT64_MAX, 1, 0, 2});
  EXPECT_EQ(FormatOf(Only(plain)), "tbe 1");
  EXPECT_EQ(FormatOf(Only(Keyed({INT64_MIN, 1}))), "tbe 2");
  EXPECT_EQ(FormatOf(Only(Must(WithDefaultRow(plain, 0)))), "tbe 2");
  EXPECT_EQ(FormatOf(Must(Only(plain).WithFeatures({{"a b"}}))), "tbe 2");
}

TEST_F(FormatTwo, KeepsAnyNameInTheFeaturesThatIsText) {
  const auto named = [](const std::string& name) {
    return Must(Only(SmallTable(name)).WithFeatures({{name}}));
  };
  for (const char* name : {"", "@features ", "\"\n\\ 映画"}) {
    EXPECT_EQ(FormatOf(named(name)), "tbe 2");
  }
  EXPECT_TRUE(IsInvalid(Publish(named("caf\xE9"), address_, PromptPublish()).status(), "UTF-8"));
  EXPECT_EQ(server_.Call({"KEYS", "tbe:m:*"}), Strings{});
}

TEST_F(FormatTwo, IsRefusedIfItsFeaturesDoNotFitItsTables) {
  const Model model = Only(SmallTable());
  const std::string version = MustPublish(model, address_);
  valkey::Manifest manifest =
      valkey::Manifest::Of(model, valkey::Keys("m"), valkey::ParseVersion(version).value());
  manifest.format = 2;
  manifest.features = R"(["b"])";
  server_.Call({"SET", "tbe:m:" + version + ":manifest", manifest.Encode()});
  EXPECT_TRUE(IsInvalid(Model::Load(address_, Uncached()).status(),
                        R"(its stored features: feature 0: the model has no table "b")"));
}

class PublishedOptions : public DeviceTest {
 protected:
  // The engine has a cache in host memory, and on a GPU one there too.
  std::unique_ptr<Engine> Open() {
    LoadOptions load = Uncached();
    load.remote_cache_bytes = 1 << 20;
    DeviceOptions options;
    options.threads = 1;
    options.gpu_cache_bytes = 16 << 10;
    options.log = [this](absl::string_view line) {
      const std::lock_guard lock(mutex_);
      absl::StrAppend(&log_, line, "\n");
    };
    return Must(CreateEngine(Must(Model::Load(address_, load)),
                             GetParam() == Device::kGpu ? "cuda" : "cpu", options));
  }

  void AwaitLog(const std::string& words) {
    Await("the log has " + words, [&] {
      const std::lock_guard lock(mutex_);
      return absl::StrContains(log_, words);
    });
  }

  Random random_{1};
  Server server_;
  const std::string address_ = server_.Address("m");

 private:
  std::mutex mutex_;
  std::string log_;
};

INSTANTIATE_TEST_SUITE_P(, PublishedOptions, testing::Values(Device::kCpu, Device::kGpu),
                         testing::PrintToStringParamName());

TEST_P(PublishedOptions, AreServedAndFollowEachPublish) {
  const Model first = ModelWithEachOption(random_);
  MustPublish(first, address_);
  const auto engine = Open();
  ExpectEachOptionServed(*engine, first, random_);

  // The second version is that of a live engine, whose weights and default row have been updated.
  const auto live = Must(CreateEngine(ModelWithEachOption(random_), "cpu"));
  const Ints position = {1};
  const Ints key = {kKeyOfDefaultRow};
  const float values[8] = {3, -1, 4, 1, -5, 9, 2, 6};
  Must(live->Update({RowChange::Floats("positions", position, {values, 1, 1}),
                     RowChange::Floats("users", key, {values, 1, 8})}));
  Must(Publish(*live, address_, PromptPublish()));
  Await("the engine follows", [&] { return engine->version() == 2; });
  ExpectEachOptionServed(*engine, live->model(), random_);
  ExpectEachOptionServed(*Open(), live->model(), random_);
}

TEST_P(PublishedOptions, OfARunningEngineStayWhenOthersArePublished) {
  MustPublish(ModelWithEachOption(random_), address_);
  const auto engine = Open();
  const Model next = Must(ModelWithEachOption(random_).WithFeatures({{"items"}}));
  MustPublish(next, address_);
  AwaitLog("stores other features");
  ExpectEachOptionServed(*engine, next, random_);
  EXPECT_EQ(Open()->plan().feature_count(), 1);
}

TEST_P(PublishedOptions, LoseADefaultRowOnlyByForceAndEnginesThenLogIt) {
  const Model first = ModelWithEachOption(random_);
  MustPublish(first, address_);
  const auto engine = Open();
  std::vector<Table> tables(first.tables().begin(), first.tables().end());
  tables[*first.Find("users")].layout.remap.default_row = kNoRow;
  const Model without = Must(first.WithTables(tables));
  constexpr char kLoss[] = R"(table "users" has a default row, but its new version has none)";

  PublishOptions options = PromptPublish();
  EXPECT_TRUE(IsError(Publish(without, address_, options).status(),
                      absl::StatusCode::kFailedPrecondition, kLoss));
  EXPECT_OK(Serves(address_, first));
  options.force = true;
  Must(Publish(without, address_, options));
  AwaitLog(kLoss);
  ExpectEachOptionServed(*engine, without, random_);
}

}  // namespace
}  // namespace tbe::test
