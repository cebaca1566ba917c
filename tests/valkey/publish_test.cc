// Publishing to one server: interruptions, rivals, and servers without room.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <functional>
#include <future>
#include <list>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/cancel.h"
#include "tbe/cpu/engine.h"
#include "tbe/remap.h"
#include "tbe/row_source.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"
#include "valkey/catalog.h"
#include "valkey/client/address.h"

namespace tbe::test {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;

// Its upload has two pieces.
const Model& LargeModel() {
  static const Model model = ModelOf(100, 70'000);
  return model;
}

class Publishing : public testing::Test {
 protected:
  // Calls `midway` when a part of LargeModel() is uploaded.
  absl::Status PublishLarge(const std::function<void()>& midway,
                            PublishOptions options = PromptPublish()) {
    options.progress = [&](int64_t done, int64_t total) {
      if (done < total) midway();
    };
    return Publish(LargeModel(), address_, options).status();
  }

  // Returns a process that has sent itself `signal` midway. If it goes on, it exits with its code.
  pid_t InterruptedPublisher(int signal) {
    LargeModel();
    const pid_t child = fork();
    if (child == 0) {
      PublishOptions options = PromptPublish();
      options.lease = milliseconds(300);
      _exit(PublishLarge([&] { raise(signal); }, options).raw_code());
    }
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    EXPECT_FALSE(WIFEXITED(status));
    return child;
  }

  void ExpectOnly(const std::string& version) {
    for (const std::string& key : server_.Call({"KEYS", "*"})) {
      ASSERT_TRUE(absl::StrContains(key, version) || key == "tbe:m:stored" ||
                  key == "tbe:m:versions")
          << key;
    }
    EXPECT_EQ(server_.Call({"ZRANGE", "tbe:m:versions", "0", "-1"}), Strings{version});
    EXPECT_EQ(server_.Call({"HKEYS", "tbe:m:stored"}), Strings{version});
  }

  void LeaveRoom(int64_t bytes, const char* policy) {
    server_.Call({"CONFIG", "SET", "maxmemory-policy", policy, "maxmemory",
                  absl::StrCat(std::stoll(server_.Info("used_memory")) + bytes)});
  }

  Server server_;
  const std::string address_ = server_.Address("m");
  const Model old_ = ModelOf(1);
  const std::string old_version_ = MustPublish(old_, address_);
};

TEST_F(Publishing, TheOldVersionServesUntilTheSwitchAndThenGoes) {
  const Model opened_before = Must(Model::Load(address_, Uncached()));
  std::vector<int64_t> shown;
  PublishOptions options = PromptPublish();
  options.threads = 3;
  options.progress = [&](int64_t done, int64_t total) {
    EXPECT_EQ(total, 70'000 * 68);
    shown.push_back(done);
    EXPECT_OK(Serves(address_, old_));
  };
  const PublishReport report = Must(Publish(LargeModel(), address_, options));
  ASSERT_EQ(shown.size(), 2);
  EXPECT_EQ(shown.back(), report.bytes);
  EXPECT_OK(Serves(address_, LargeModel()));
  ExpectOnly(report.version);
  EXPECT_TRUE(IsError(ReadAndCompare(opened_before, old_), StatusCode::kDataLoss, "newer version"));
}

TEST_F(Publishing, TheOldVersionOutlivesTheSwitchAndAPublisherKilledThenIsSweptUp) {
  const Model opened_before = Must(Model::Load(address_, Uncached()));
  const pid_t child = fork();
  if (child == 0) {
    PublishOptions options = PromptPublish();
    options.grace = std::chrono::minutes(1);
    _exit(Publish(ModelOf(2), address_, options).status().raw_code());
  }
  Await("it has switched",
        [&] { return Must(opened_before.tables()[0].source->Successor()).has_value(); });
  EXPECT_OK(Serves(address_, ModelOf(2)));
  EXPECT_OK(ReadAndCompare(opened_before, old_));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  ExpectOnly(MustPublish(ModelOf(3), address_));
}

TEST_F(Publishing, TheRemainsOfAKilledPublisherGoEvenFromAFullServer) {
  InterruptedPublisher(SIGKILL);
  EXPECT_GT(std::stoi(server_.Ask({"DBSIZE"})), 1000);
  EXPECT_OK(Serves(address_, old_));
  LeaveRoom(-(1 << 20), "noeviction");
  ExpectOnly(MustPublish(ModelOf(2), address_));
  EXPECT_OK(Serves(address_, ModelOf(2)));
}

TEST_F(Publishing, APublisherTakenForDeadCannotSwitch) {
  const pid_t child = InterruptedPublisher(SIGSTOP);
  const std::string version = MustPublish(ModelOf(2), address_);
  ExpectOnly(version);
  kill(child, SIGCONT);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) != 0);
  EXPECT_OK(Serves(address_, ModelOf(2)));
  ExpectOnly(version);
}

TEST_F(Publishing, ALiveUploadSurvivesAnotherPublisher) {
  EXPECT_OK(PublishLarge([&] {
    MustPublish(ModelOf(2), address_);
    EXPECT_OK(Serves(address_, ModelOf(2)));
  }));
  EXPECT_OK(Serves(address_, LargeModel()));
}

TEST_F(Publishing, OfRivalsOneWinsWhole) {
  Strings versions(4);
  std::list<std::thread> rivals;
  for (size_t i = 0; i < versions.size(); ++i) {
    rivals.emplace_back([&, i] {
      const auto report = Publish(ModelOf(i), address_, PromptPublish());
      ASSERT_OK(report.status());
      versions[i] = report->version;
    });
  }
  for (std::thread& rival : rivals) rival.join();
  const std::string served = server_.Ask({"ZRANGE", "tbe:m:versions", "-1", "-1"});
  EXPECT_OK(Serves(
      address_, ModelOf(std::find(versions.begin(), versions.end(), served) - versions.begin())));
  ExpectOnly(served);
}

TEST_F(Publishing, AFailedUploadLeavesNothingBehind) {
  const auto expect_failure = [&](const absl::Status& status, StatusCode code, const char* words) {
    EXPECT_TRUE(IsError(status, code, words));
    EXPECT_OK(Serves(address_, old_));
    ExpectOnly(old_version_);
  };
  Table unreadable = LargeModel().tables()[0];
  unreadable.layout.data = nullptr;
  unreadable.read = [](int64_t first, int64_t count, uint8_t* out) {
    return first == 0 ? ReadRows(LargeModel().tables()[0], 0, count, out)
                      : absl::DataLossError("bad disk");
  };
  expect_failure(Publish(Must(Model::FromTables({unreadable})), address_, PromptPublish()).status(),
                 StatusCode::kDataLoss, "bad disk");

  expect_failure(PublishLarge([&] {
                   const std::string upload = server_.Ask({"ZRANGE", "tbe:m:versions", "0", "0"});
                   server_.Call({"DEL", "tbe:m:" + upload + ":7"});
                 }),
                 StatusCode::kDataLoss, "lost a part of the upload");

  LeaveRoom(2 << 20, "noeviction");
  expect_failure(PublishLarge([] {}), StatusCode::kResourceExhausted, "OOM");
  LeaveRoom(2 << 20, "allkeys-lru");
  expect_failure(PublishLarge([] {}), StatusCode::kResourceExhausted, "would evict");
}

TEST_F(Publishing, CancelledBeforeTheSwitchItLeavesNothingBehind) {
  std::atomic<bool> stop = false;
  const CancelCheck check = [&] { return stop.load(); };
  for (const bool at_the_end : {false, true}) {
    stop = false;
    const ScopedCancellation scope(&check);
    PublishOptions options = PromptPublish();
    options.progress = [&](int64_t done, int64_t total) { stop = !at_the_end || done == total; };
    options.switched = [] { ADD_FAILURE() << "it has switched"; };
    EXPECT_TRUE(absl::IsCancelled(Publish(LargeModel(), address_, options).status()));
    ExpectOnly(old_version_);
  }
  EXPECT_OK(Serves(address_, old_));
}

TEST_F(Publishing, NeitherAnUpdateNorACancellationWaitsForTheGrace) {
  const std::vector<int64_t> keys = {7, 8, 9};
  const Model keyed = Must(Model::FromTables({Must(WithKeys(SmallTable("k"), keys))}));
  CpuOptions updatable;
  updatable.capacities = {{"k", 3}};
  const auto engine = Must(CpuEngine::Create(keyed, updatable));
  const std::string address = server_.Address("keyed");
  MustPublish(keyed, address);

  std::atomic<bool> switched = false;
  std::atomic<bool> stop = false;
  auto report = std::async(std::launch::async, [&] {
    const CancelCheck check = [&] { return stop.load(); };
    const ScopedCancellation scope(&check);
    PublishOptions options = PromptPublish();
    options.grace = std::chrono::hours(1);
    options.switched = [&] { switched = true; };
    return Publish(engine->model(), address, options);
  });
  EXPECT_NO_THROW(Await("it has switched", [&] { return switched.load(); }));
  EXPECT_OK(engine->Update({RowChange::Erase("k", keys)}).status());
  stop = true;
  EXPECT_TRUE(absl::IsCancelled(Must(report.get()).cleanup));
  EXPECT_OK(Serves(address, keyed));
  EXPECT_EQ(server_.Ask({"HLEN", "tbe:keyed:stored"}), "2");
  MustPublish(keyed, address);
  EXPECT_EQ(server_.Ask({"HLEN", "tbe:keyed:stored"}), "1");
}

TEST_F(Publishing, AWaitForASilentServerCanBeCancelled) {
  std::atomic<int> checks = 0;
  const CancelCheck check = [&] { return ++checks > 2; };
  const ScopedCancellation scope(&check);
  server_.process().Stop();
  PublishOptions options = PromptPublish();
  options.deadline = std::chrono::hours(1);
  EXPECT_TRUE(absl::IsCancelled(Publish(old_, address_, options).status()));
  checks = 0;
  EXPECT_TRUE(absl::IsCancelled(Model::Load(address_, Uncached(options.deadline)).status()));
}

TEST_F(Publishing, AServerThatDiesMidwayIsAnErrorAndNoSignal) {
  PublishOptions options = PromptPublish();
  options.deadline = milliseconds(1500);
  EXPECT_TRUE(absl::IsUnavailable(PublishLarge([&] { server_.process().Kill(); }, options)));
}

TEST_F(Publishing, DoesNotSwitchBeforeTheReplicasHaveTheUpload) {
  Server replica({"--replicaof", "127.0.0.1", server_.port().text()});
  Await("the replica is online", [&] {
    return absl::StrContains(server_.Info("slave0"), "online") &&
           replica.Info("master_link_status") == "up";
  });
  EXPECT_TRUE(IsError(Publish(old_, replica.Address("m"), PromptPublish()).status(),
                      StatusCode::kFailedPrecondition, "READONLY"));
  const std::string keys = server_.Ask({"DBSIZE"});
  PublishOptions options = PromptPublish();
  options.progress = [&](int64_t, int64_t) { replica.process().Stop(); };
  options.deadline = milliseconds(1500);
  EXPECT_TRUE(IsError(Publish(ModelOf(2), address_, options).status(),
                      StatusCode::kDeadlineExceeded, "replicas"));
  EXPECT_OK(Serves(address_, old_));
  EXPECT_EQ(server_.Ask({"DBSIZE"}), keys);

  replica.process().Resume();
  ExpectOnly(MustPublish(ModelOf(3), address_));
  server_.process().Kill();
  EXPECT_OK(Serves(replica.Address("m"), ModelOf(3)));
}

TEST_F(Publishing, ASwitchThatAFailoverUndoesIsNoSuccess) {
  Server replica({"--replicaof", "127.0.0.1", server_.port().text()});
  Await("the replica is online",
        [&] { return absl::StrContains(server_.Info("slave0"), "online"); });
  replica.process().Stop();
  const std::string versions = "tbe:m:versions";
  const std::string upload = valkey::VersionText(7);
  server_.Call({"ZADD", versions, "-7", upload});
  valkey::Cluster cluster(Must(valkey::ParseAddress(address_)));
  valkey::Catalog catalog(cluster, valkey::Keys("m"), std::chrono::seconds(30));
  auto switched = std::async(std::launch::async, [&] { return catalog.Switch(7); });
  Await("it has switched", [&] { return server_.Ask({"ZSCORE", versions, upload}) != "-7"; });
  server_.Call({"ZADD", versions, "-7", upload});  // as a replica that missed the switch has it
  replica.process().Resume();
  EXPECT_TRUE(IsError(switched.get(), StatusCode::kAborted, "failover"));
}

TEST_F(Publishing, RefusesAModelThatEnginesCouldNotFollowUnlessForced) {
  Random random(1);
  const auto model_of = [&](const char* name, const TableSpec& spec) {
    return Must(Model::FromTables({RandomTable(name, spec, random)}));
  };
  const std::pair<Model, const char*> cases[] = {
      {model_of("u", {RowFormat::kInt4, 128, 9}), "missing"},
      {model_of("t", {RowFormat::kInt4, 64, 9}), "int4 of dim 64"},
      {model_of("t", {RowFormat::kInt4, 128, 9, Placement::kTight, Values::kOrdinary,
                      Remap::Kind::kHash}),
       "keyed"}};
  server_.Call({"CONFIG", "RESETSTAT"});
  for (const auto& [model, shape] : cases) {
    EXPECT_TRUE(IsError(Publish(model, address_, PromptPublish()).status(),
                        StatusCode::kFailedPrecondition,
                        absl::StrCat(R"(table "t" is served as int4 of dim 128, but is )", shape)));
  }
  EXPECT_EQ(server_.Info("cmdstat_set"), "");
  ExpectOnly(old_version_);

  PublishOptions forced = PromptPublish();
  forced.force = true;
  for (const auto& [model, shape] : cases) {
    ExpectOnly(Must(Publish(model, address_, forced)).version);
    EXPECT_OK(Serves(address_, model));
  }
}

TEST_F(Publishing, DoesNotDropATableThatARivalAddsMeanwhile) {
  const Model more = Must(Model::FromTables({old_.tables()[0], SmallTable("u")}));
  std::string version;
  EXPECT_TRUE(IsError(PublishLarge([&] { version = MustPublish(more, address_); }),
                      StatusCode::kFailedPrecondition, R"(table "u")"));
  EXPECT_OK(Serves(address_, more));
  ExpectOnly(version);
}

TEST_F(Publishing, NamesStayData) {
  const Strings names = {"m:",
                         "m:versions",
                         "m*",
                         "*",
                         "?",
                         "[m]",
                         "{m}",
                         "{",
                         "a b",
                         "%6D",
                         "m\r\nFLUSHALL\r\n",
                         std::string("m\0x", 3),
                         "\xff",
                         std::string(valkey::kMaxNameBytes, '/')};
  const auto address_of = [&](int i) { return server_.Address(valkey::PercentEncoded(names[i])); };
  const auto model_of = [&](int i) {
    Table table = ModelOf(i, 100).tables()[0];
    table.name = names[i];
    return Must(Model::FromTables({table, SmallTable("")}));
  };
  const int count = static_cast<int>(names.size());
  for (int i = 0; i < 2 * count; ++i) MustPublish(model_of(i % count), address_of(i % count));
  for (int i = 0; i < count; ++i) EXPECT_OK(Serves(address_of(i), model_of(i)));
  EXPECT_OK(Serves(address_, old_));
}

TEST_F(Publishing, RefusesBadOptionsAndTablesOnAGpu) {
  PublishOptions options;
  options.grace = milliseconds(-1);
  EXPECT_TRUE(IsInvalid(Publish(old_, address_, options).status(), "grace"));
  Table table = SmallTable();
  table.gpu = 0;
  EXPECT_TRUE(IsInvalid(Publish(Must(Model::FromTables({table})), address_).status(), "GPU"));
}

}  // namespace
}  // namespace tbe::test
