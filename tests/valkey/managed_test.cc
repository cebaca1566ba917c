// These tests use servers that are set up as managed services are. Their passwords change, they
// hide commands, they limit their output buffers, and they may restart from an old snapshot.
#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/cpu/engine.h"
#include "tbe/remap.h"
#include "tbe/row_source.h"
#include "tests/files/files.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "tests/valkey/certificates.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"
#include "valkey/client/cluster.h"

namespace tbe::test {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;

// A Follower is an engine on an address, with the lines that it has logged.
class Follower {
 public:
  explicit Follower(const std::string& address) {
    CpuOptions options;
    options.threads = 1;
    options.log = [this](absl::string_view line) {
      const std::lock_guard lock(mutex_);
      absl::StrAppend(&log_, line, "\n");
    };
    engine_ = Must(CpuEngine::Create(Must(Model::Load(address, Uncached())), options));
    context_ = Must(engine_->NewContext({1, 1}));
  }

  const Engine& engine() const { return *engine_; }
  absl::Status LookUp(const Model& expected) { return LookUpAndCompare(*context_, expected); }

  bool HasLogged(const std::string& words) {
    const std::lock_guard lock(mutex_);
    return absl::StrContains(log_, words);
  }

 private:
  std::mutex mutex_;
  std::string log_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Context> context_;
};

class Managed : public InEmptyDirectory {
 protected:
  void SetPassword(const std::string& password) {
    server_.Call({"CONFIG", "SET", "requirepass", password});
  }
  void CloseConnections() { server_.Call({"CLIENT", "KILL", "TYPE", "normal"}); }

  Server server_;
  const std::string address_ = server_.Address("m");
  const Model model_ = ModelOf(1);
  const std::string version_ = MustPublish(model_, address_);
};

TEST_F(Managed, APasswordInAFileCanBeRotatedWhileAnEngineRuns) {
  const ScopedVariable file(valkey::kPasswordFileVariable, "password");
  WriteFile("password", "first\n");
  SetPassword("first");
  Follower follower(address_);

  SetPassword("second one");
  WriteFile("password", "\xEF\xBB\xBFsecond one\r\n");
  CloseConnections();
  EXPECT_OK(follower.LookUp(model_));

  // If the server has the new password before the file does, a lookup waits for the file.
  SetPassword("third");
  CloseConnections();
  auto looked_up = std::async(std::launch::async, [&] { return follower.LookUp(model_); });
  Await("logins are refused",
        [&] { return std::stoi(server_.Info("acl_access_denied_auth")) > 4; });
  WriteFile("password", "third");
  EXPECT_OK(looked_up.get());
  MustPublish(ModelOf(2), address_);
  EXPECT_OK(follower.LookUp(ModelOf(2)));
}

TEST_F(Managed, ARefusedLoginLeavesTheConnectionsThatAreLoggedIn) {
  const ScopedVariable password(valkey::kPasswordVariable, "first");
  SetPassword("first");
  const valkey::Address address = Must(valkey::ParseAddress(address_));
  const valkey::Deadline deadline = valkey::Clock::now() + std::chrono::seconds(30);
  valkey::Cluster cluster(address);
  ASSERT_OK(cluster.Call({"GET", "a"}, deadline).status());
  const auto node = cluster.map()->nodes[0];
  valkey::Connection busy = node->TakeIdle().value();

  SetPassword("second");
  valkey::Commands commands;
  commands.Add({"GET", "a"});
  valkey::Exchange refused(node);
  refused.Add(commands, 0);
  refused.Start(valkey::Access(address), deadline);
  node->Succeeded(std::move(busy));
  ASSERT_OK(valkey::Exchange::Advance({&refused, 1}, deadline,
                                      [](size_t, const valkey::Node&, valkey::Reply) {}));
  EXPECT_TRUE(absl::IsPermissionDenied(refused.status()));
  EXPECT_OK(cluster.Call({"GET", "a"}, deadline).status());
}

TEST_F(Managed, APasswordFileThatCannotBeUsedIsNamed) {
  const ScopedVariable file(valkey::kPasswordFileVariable, "secret");
  const absl::Status missing = Serves(address_, model_);
  EXPECT_TRUE(IsInvalid(missing, "TBE_REDIS_PASSWORD_FILE: cannot open it"));
  EXPECT_FALSE(absl::StrContains(missing.message(), "secret"));
  WriteFile("secret", "\n");
  EXPECT_TRUE(IsInvalid(Serves(address_, model_), "is empty"));
  WriteFile("secret", std::string("\xFF\xFEp\0", 4));
  EXPECT_TRUE(IsInvalid(Serves(address_, model_), "UTF-16"));
  const ScopedVariable password(valkey::kPasswordVariable, "another");
  EXPECT_TRUE(IsInvalid(Serves(address_, model_), "unset one"));
}

std::unique_ptr<Server> OnlineReplicaOf(Server& primary) {
  auto replica =
      std::make_unique<Server>(Strings{"--replicaof", "127.0.0.1", primary.port().text()});
  Await("the replica is online", [&] { return replica->Info("master_link_status") == "up"; });
  return replica;
}

TEST(HiddenCommands, AreNamedBeforeAnyUploadAndCanBeDoneWithout) {
  const std::pair<Strings, bool> cases[] = {
      {{"--rename-command", "WAIT", ""}, false},
      {{"--rename-command", "INFO", ""}, true},
      {{"--user", "default", "on", "nopass", "~*", "+@all", "-wait"}, false},
      {{"--user", "default", "on", "nopass", "~*", "+@all", "-info"}, true}};
  for (const auto& [flags, hides_info] : cases) {
    Server server(flags);
    const auto replica = OnlineReplicaOf(server);
    if (!hides_info) {
      Await("it is counted", [&] { return absl::StrContains(server.Info("slave0"), "online"); });
    }
    const std::string address = server.Address("m");
    PublishOptions options = PromptPublish();
    options.progress = [](int64_t, int64_t) { ADD_FAILURE() << "it has uploaded rows"; };
    EXPECT_TRUE(IsError(Publish(ModelOf(1), address, options).status(),
                        StatusCode::kPermissionDenied,
                        hides_info ? "`skip_room_check` and `skip_replica_wait`"
                                   : "WAIT, use the option `skip_replica_wait`"));
    EXPECT_EQ(server.Call({"KEYS", "*"}), Strings{});

    options = PromptPublish();
    options.skip_replica_wait = true;
    options.skip_room_check = hides_info;
    EXPECT_OK(Must(Publish(ModelOf(1), address, options)).cleanup);
    const std::string keys = server.Ask({"DBSIZE"});
    EXPECT_OK(Must(Publish(ModelOf(2), address, options)).cleanup);
    EXPECT_EQ(server.Ask({"DBSIZE"}), keys);

    EXPECT_TRUE(IsError(Unpublish(address, PromptPublish()), StatusCode::kPermissionDenied,
                        "`skip_replica_wait`"));
    EXPECT_OK(Serves(address, ModelOf(2)));
    EXPECT_OK(Unpublish(address, options));
    EXPECT_EQ(server.Call({"KEYS", "*"}), Strings{});
  }
}

TEST_F(Managed, ACommandThatIsTakenAwayMidwayLeavesNoBlocksBehind) {
  const auto replica = OnlineReplicaOf(server_);
  Await("it is counted", [&] { return absl::StrContains(server_.Info("slave0"), "online"); });
  const std::string keys = server_.Ask({"DBSIZE"});
  for (const char* rule : {"-wait", "-info"}) {
    server_.Call({"ACL", "SETUSER", "default", "+@all"});
    PublishOptions options = PromptPublish();
    options.progress = [&](int64_t, int64_t) { server_.Call({"ACL", "SETUSER", "default", rule}); };
    EXPECT_TRUE(absl::IsPermissionDenied(Publish(ModelOf(2), address_, options).status()));
    EXPECT_EQ(server_.Ask({"DBSIZE"}), keys);
    EXPECT_OK(Serves(address_, model_));
  }
}

TEST(OutputBuffers, OfOneMegabyteAreEnough) {
  // The rows, the remap, the manifest, the metadata and a block of the widest rows are each too
  // much for such a buffer.
  Random random(1);
  const std::vector<int32_t> remap(1'500'000, 1);
  std::vector<Table> tables = {ModelOf(1, 150'000).tables()[0],
                               RandomTable("wide", {RowFormat::kFp32, kMaxDim, 45}, random),
                               Must(WithArrayRemap(SmallTable("remapped"), remap))};
  for (int i = 0; i < 400; ++i) {
    tables.push_back(SmallTable(absl::StrCat(i, std::string(1000, '/'))));
  }
  const Model model = Must(Must(Model::FromTables(tables))
                               .WithMetadata({{"k", std::string(kMaxMetadataBytes - 1, 'v')}}));
  Authority authority;
  const ScopedVariable roots(valkey::kRootsVariable, authority.certificate());
  for (const Strings& flags : {Strings{}, authority.ServerFlags()}) {
    Server server(flags);
    server.Call({"CONFIG", "SET", "client-output-buffer-limit", "normal 1000000 0 0"});
    MustPublish(model, server.Address("m"));
    EXPECT_OK(Serves(server.Address("m"), model));
    EXPECT_EQ(server.Info("client_output_buffer_limit_disconnections"), "0");
  }
}

TEST_F(Managed, AnEngineSaysSoWhenASnapshotTakesItBack) {
  server_.Call({"SAVE"});
  Follower follower(address_);
  const std::string lost = MustPublish(ModelOf(2), address_);
  EXPECT_OK(follower.LookUp(ModelOf(2)));
  EXPECT_FALSE(follower.HasLogged("gone back"));

  server_.Restart();
  EXPECT_OK(follower.LookUp(model_));
  Await("it is logged", [&] {
    return follower.HasLogged(absl::StrCat("gone back to an older model, version ", version_,
                                           " of ", address_,
                                           ", because its source has lost version ", lost));
  });
}

TEST_F(Managed, ANameThatIsRemovedLeavesNoKeyAndCanBePublishedAgain) {
  const std::string other = server_.Address("m%3A");
  MustPublish(ModelOf(2), other);
  MustPublish(Must(model_.WithMetadata({{"run", "1"}})), address_);
  Follower follower(address_);
  EXPECT_OK(Unpublish(address_, PromptPublish()));
  EXPECT_EQ(server_.Call({"KEYS", "tbe:m:*"}), Strings{});
  EXPECT_OK(Serves(other, ModelOf(2)));
  EXPECT_TRUE(absl::IsNotFound(Unpublish(address_, PromptPublish())));
  EXPECT_TRUE(absl::IsDataLoss(follower.LookUp(model_)));
  Await("it is logged", [&] { return follower.HasLogged("no model is published"); });

  MustPublish(ModelOf(3), address_);
  EXPECT_OK(follower.LookUp(ModelOf(3)));
  MustPublish(ModelOf(4), address_);  // The engine logs any warning before it follows this one.
  EXPECT_OK(follower.LookUp(ModelOf(4)));
  EXPECT_FALSE(follower.HasLogged("gone back"));
}

TEST_F(Managed, RemovingANameEndsAnUploadAndFinishesAnEarlierRemoval) {
  PublishOptions options = PromptPublish();
  options.progress = [&](int64_t done, int64_t total) {
    if (done < total) Must(Unpublish(address_, PromptPublish()));
  };
  EXPECT_FALSE(Publish(ModelOf(2, 70'000), address_, options).ok());
  EXPECT_EQ(server_.Call({"KEYS", "*"}), Strings{});

  MustPublish(model_, address_);
  // This is the state that a removal leaves if it is killed after its first step.
  server_.Call({"DEL", "tbe:m:versions"});
  server_.Call({"CONFIG", "SET", "maxmemory", "1"});
  EXPECT_OK(Unpublish(address_, PromptPublish()));
  EXPECT_EQ(server_.Call({"KEYS", "*"}), Strings{});
}

TEST_F(Managed, AnEngineShowsTheMetadataOfTheVersionThatItServes) {
  Follower follower(address_);
  const std::string keys = server_.Ask({"DBSIZE"});
  int seed = 1;
  for (const Metadata& metadata :
       {Metadata{{"run", "42"}, {"a b\n", ""}, {"\xC3\xA9", "%00\r\n"}}, {{"run", "43"}}, {}}) {
    const Model model = Must(ModelOf(++seed).WithMetadata(metadata));
    const std::string version = MustPublish(model, address_);
    EXPECT_OK(Serves(address_, model));
    EXPECT_OK(follower.LookUp(model));
    EXPECT_EQ(Must(follower.engine().Stats()).metadata, metadata);
    // A reader that knows only format 1 can open this version.
    EXPECT_EQ(server_.Ask({"GETRANGE", "tbe:m:" + version + ":manifest", "0", "5"}), "tbe 1\n");
  }
  EXPECT_EQ(server_.Ask({"DBSIZE"}), keys);
}

TEST_F(Managed, MetadataThatIsLostOrDamagedIsAnError) {
  const Model model = Must(Must(Model::FromTables({SmallTable()})).WithMetadata({{"run", "42"}}));
  const std::string address = server_.Address("small");
  const std::string key = "tbe:small:" + MustPublish(model, address) + ":1";
  const std::string good = server_.Ask({"GET", key});
  for (size_t i = 0; i < good.size(); ++i) {
    std::string damaged = good;
    damaged[i] ^= 1;
    for (const std::string& value : {damaged, good.substr(0, i)}) {
      server_.Call({"SET", key, value});
      EXPECT_TRUE(IsError(Serves(address, model), StatusCode::kDataLoss, "its metadata is"));
    }
  }
  server_.Call({"DEL", key});
  EXPECT_TRUE(IsError(Serves(address, model), StatusCode::kDataLoss, "metadata is missing"));
}

}  // namespace
}  // namespace tbe::test
