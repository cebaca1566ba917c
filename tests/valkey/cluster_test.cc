// Lookups in a cluster of three primaries with replicas, while it changes. The parameter of a
// test says whether the client uses TLS.
#include <chrono>
#include <future>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/files/files.h"
#include "tests/support/status.h"
#include "tests/valkey/certificates.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"
#include "tests/valkey/traffic.h"
#include "valkey/client/commands.h"
#include "valkey/client/settings.h"

namespace tbe::test {
namespace {

using std::chrono::seconds;

class Cluster : public testing::TestWithParam<bool> {
 protected:
  int PrimaryOf(const std::string& key) const {
    return servers_.PrimaryOfSlot(valkey::SlotOf(key));
  }

  // Only now: with a short time-out from the start, a loaded machine would fail over by itself.
  void HurryFailoverOf(int victim) {
    const Strings hurry = {"CONFIG", "SET", "cluster-node-timeout", "1500"};
    for (int i = 0; i < 3; ++i) {
      if (i != victim) servers_.primary(i).Call(hurry);
    }
    servers_.replica(victim).Call(hurry);
    Await("the replica has taken over",
          [&] { return servers_.replica(victim).Info("role") == "master"; });
  }

  // Runs the ACL SETUSER command that the manual gives for `user`, without its password. Returns
  // the address for that user.
  std::string AddDocumentedUser(const std::string& user) {
    const std::string manual = ReadFile(DataPath("docs/cluster.md"));
    const size_t begin = manual.find("ACL SETUSER " + user);
    const std::string line = manual.substr(begin, manual.find('\n', begin) - begin);
    servers_.CallAll(
        absl::StrSplit(absl::StrReplaceAll(line, {{">PASSWORD", "nopass"}, {"NAME", "m"}}), ' '));
    return servers_.primary(0).Address("m", user);
  }

  static std::set<int> SlotsOf(const Strings& keys) {
    std::set<int> slots;
    for (const std::string& key : keys) slots.insert(valkey::SlotOf(key));
    return slots;
  }

  Server& SourceOf(int slot) { return servers_.primary(servers_.PrimaryOfSlot(slot)); }
  Server& TargetOf(int slot) { return servers_.primary((servers_.PrimaryOfSlot(slot) + 1) % 3); }

  // Moves the slot's keys to the next primary. Until EndMigration they are reached through ASK.
  void BeginMigration(int slot) {
    const std::string number = absl::StrCat(slot);
    Server& from = SourceOf(slot);
    Server& to = TargetOf(slot);
    to.Call({"CLUSTER", "SETSLOT", number, "IMPORTING", from.Ask({"CLUSTER", "MYID"})});
    from.Call({"CLUSTER", "SETSLOT", number, "MIGRATING", to.Ask({"CLUSTER", "MYID"})});
    for (const std::string& key : from.Call({"CLUSTER", "GETKEYSINSLOT", number, "100"})) {
      from.Call({"MIGRATE", "127.0.0.1", to.port().text(), key, "0", "30000"});
    }
  }

  void EndMigration(int slot) {
    const Strings hand_over = {"CLUSTER", "SETSLOT", absl::StrCat(slot), "NODE",
                               TargetOf(slot).Ask({"CLUSTER", "MYID"})};
    TargetOf(slot).Call(hand_over);
    SourceOf(slot).Call(hand_over);
  }

  int64_t Sum(const std::string& field) {
    int64_t sum = 0;
    for (int i = 0; i < 3; ++i) {
      const std::string text = servers_.primary(i).Info(field);  // "7", "count=7" or "calls=7,..."
      if (!text.empty()) sum += std::stoll(text.substr(text.find('=') + 1));
    }
    return sum;
  }

  Authority authority_;
  const ScopedVariable roots_{valkey::kRootsVariable, authority_.certificate()};
  Servers servers_{3, 1, GetParam() ? authority_.ServerFlags() : Strings{}};
  const Model model_ = ModelOf(1);
  const std::string address_ = servers_.Address("m");
  const std::string version_ = MustPublish(model_, address_);
};

TEST_P(Cluster, RowsSpreadOverAllPrimariesAndCommandsGoStraightThere) {
  const Model model = ModelOf(2, 30'000);
  const std::string address = servers_.replica(1).Address("{a}%20b");  // any node will do
  MustPublish(model, address);
  const auto keys = static_cast<int64_t>(servers_.Keys().size());
  for (int i = 0; i < 3; ++i) EXPECT_GT(std::stoi(servers_.primary(i).Ask({"DBSIZE"})), keys / 4);

  const Model remote = Must(Model::Load(address, Uncached()));
  EXPECT_OK(ReadAndCompare(remote, model));
  servers_.CallAll({"CONFIG", "RESETSTAT"});
  EXPECT_OK(ReadAndCompare(remote, model));
  EXPECT_EQ(Sum("cmdstat_getrange"), 30'000 / 56 + 1);  // one for each block
  EXPECT_EQ(Sum("total_error_replies"), 0);
  EXPECT_EQ(Sum("total_connections_received"), 0);
}

TEST_P(Cluster, ADocumentedReaderFollowsSlotsAsTheyMove) {
  const std::string address = AddDocumentedUser("reader");
  Traffic traffic(address, {model_}, Uncached());
  traffic.AwaitAnswers();
  Strings keys = servers_.Keys();
  keys.erase(keys.begin() + 6, keys.end() - 3);  // some blocks, and the keys of the name itself
  for (const int slot : SlotsOf(keys)) {
    BeginMigration(slot);
    EXPECT_OK(Serves(address, model_));
    traffic.AwaitAnswers();
    EndMigration(slot);
    traffic.AwaitAnswers();
  }
  EXPECT_EQ(traffic.errors(), 0);
  EXPECT_GT(Sum("errorstat_ASK"), 0);
  EXPECT_GT(Sum("errorstat_MOVED"), 0);
  EXPECT_EQ(Sum("errorstat_NOPERM"), 0);
}

TEST_P(Cluster, ADocumentedPublisherWorksWhileSlotsMove) {
  const std::string address = AddDocumentedUser("publisher");
  const Strings keys = servers_.Keys();
  for (const int slot : SlotsOf(keys)) BeginMigration(slot);
  MustPublish(ModelOf(2), address);
  EXPECT_OK(Serves(address, ModelOf(2)));
  for (const std::string& key : servers_.Keys()) EXPECT_FALSE(absl::StrContains(key, version_));
  EXPECT_OK(Unpublish(address, PromptPublish()));
  EXPECT_EQ(servers_.Keys(), Strings{});
  EXPECT_GT(Sum("errorstat_ASK"), 0);
  EXPECT_EQ(Sum("errorstat_NOPERM"), 0);
  EXPECT_NE(servers_.primary(0).Ask({"ACL", "DRYRUN", "publisher", "FLUSHALL"}), "OK");
}

TEST_P(Cluster, AReaderWhoMayNotSendAskingWaitsUntilTheSlotHasMoved) {
  servers_.CallAll({"ACL", "SETUSER", "reader", "on", "nopass", "~*", "+@read", "+cluster|slots"});
  const std::string address = servers_.primary(0).Address("m", "reader");
  const int slot = valkey::SlotOf("tbe:m:versions");
  BeginMigration(slot);
  Await("the refusal outlasts a deadline, and is named", [&] {
    return IsError(Model::Load(address, Uncached(std::chrono::milliseconds(500))).status(),
                   absl::StatusCode::kPermissionDenied, "+asking");
  });
  servers_.CallAll({"CONFIG", "RESETSTAT"});
  auto served = std::async(std::launch::async, Serves, address, model_);
  Await("ASKING is refused", [&] { return Sum("errorstat_NOPERM") > 1; });
  EndMigration(slot);
  EXPECT_OK(served.get());
}

TEST_P(Cluster, EnginesFollowEachPublishAndNeverMixVersions) {
  const std::vector<Model> models = {model_, ModelOf(2), ModelOf(3), ModelOf(4)};
  LoadOptions cached = Uncached();
  cached.remote_cache_bytes = 100'000;
  Traffic with_cache(address_, models, cached);
  Traffic without_cache(address_, models, Uncached());
  const size_t keys = servers_.Keys().size();
  for (size_t i = 1; i < models.size(); ++i) {
    MustPublish(models[i], address_);  // without grace, so that lookups meet deleted rows
    with_cache.AwaitAnswers(i + 1);
    without_cache.AwaitAnswers(i + 1);
    EXPECT_EQ(servers_.Keys().size(), keys);
  }
  EXPECT_EQ(with_cache.errors(), 0);
  EXPECT_EQ(without_cache.errors(), 0);
}

TEST_P(Cluster, ServiceResumesAfterThePrimaryOfTheAddressIsKilled) {
  const int victim = PrimaryOf("tbe:m:versions");
  Traffic hasty(servers_.primary(victim).Address("m"), {model_, ModelOf(2)}, Uncached(seconds(1)));
  Traffic patient(address_, {model_, ModelOf(2)}, Uncached());
  // This user may not ask for the slot map, and learns it from the redirections.
  servers_.CallAll({"ACL", "SETUSER", "reader", "on", "nopass", "~*", "+@read"});
  Traffic unprivileged(servers_.primary(0).Address("m", "reader"), {model_, ModelOf(2)},
                       Uncached());
  unprivileged.AwaitAnswers();
  hasty.AwaitAnswers();
  servers_.primary(victim).process().Kill();
  Await("lookups fail", [&] { return hasty.errors() > 0; });
  auto opened_meanwhile =
      std::async(std::launch::async, Serves, servers_.replica(0).Address("m"), model_);
  HurryFailoverOf(victim);
  EXPECT_OK(opened_meanwhile.get());
  unprivileged.AwaitAnswers();
  hasty.AwaitAnswers();
  patient.AwaitAnswers();
  EXPECT_EQ(patient.errors(), 0);

  MustPublish(ModelOf(2), servers_.replica(victim).Address("m"));
  hasty.AwaitAnswers(2);
}

TEST_P(Cluster, ALookupLeavesAPrimaryThatHangsForItsReplica) {
  Traffic traffic(address_, {model_}, Uncached());
  traffic.AwaitAnswers();
  servers_.primary(1).process().Stop();
  HurryFailoverOf(1);
  traffic.AwaitAnswers();
  EXPECT_EQ(traffic.errors(), 0);
}

INSTANTIATE_TEST_SUITE_P(, Cluster, testing::Bool(),
                         [](const auto& test) { return test.param ? "tls" : "plain"; });

}  // namespace
}  // namespace tbe::test
