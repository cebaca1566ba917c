// Publishing to servers that have a `maxmemory`, and keys of another application.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/status.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"

namespace tbe::test {
namespace {

using absl::StatusCode;

constexpr int64_t kMiB = 1 << 20;

Model ModelOfBytes(int64_t bytes, RowFormat format = RowFormat::kInt4, int dim = 128) {
  static const std::vector<uint8_t> rows(40 * kMiB, 0x11);
  const int stride = RowBytes(format, dim);
  return Must(Model::FromTables({{"t", {rows.data(), bytes / stride, dim, stride, format}}}));
}

void LeaveRoom(Server& server, int64_t bytes, const char* policy = "volatile-lru") {
  server.Call({"CONFIG", "SET", "maxmemory-policy", policy, "maxmemory",
               absl::StrCat(std::stoll(server.Info("used_memory")) + bytes)});
}

class Room : public testing::Test {
 protected:
  Room() {
    server_.Call(
        {"EVAL", "for i = 1, 5000 do redis.call('SET', 'other:' .. i, i, 'EX', 3600) end", "0"});
  }

  // Gives the server more room step by step, and returns the first with which `model` is published.
  // That publish has the least to spare, and so is the likeliest to evict. The first step leaves
  // room for a connection, since a server evicts even for that.
  int64_t LeastRoomFor(const Model& model, const std::string& name) {
    for (int64_t room = model.tables()[0].layout.bytes() + kMiB / 2;; room += kMiB / 8) {
      LeaveRoom(server_, room);
      const absl::Status status = Publish(model, server_.Address(name), PromptPublish()).status();
      EXPECT_EQ(server_.Info("evicted_keys"), "0");
      if (absl::IsResourceExhausted(status) && !HasFailure()) continue;
      EXPECT_OK(status);
      return room;
    }
  }

  Server server_{{"--repl-backlog-size", "4mb"}};
  const std::string address_ = server_.Address("m");
};

TEST_F(Room, IsCheckedBeforeAnyWriteUnderEveryPolicy) {
  server_.Call({"CONFIG", "RESETSTAT"});
  for (const char* policy : {"noeviction", "volatile-lru", "volatile-lfu", "volatile-random",
                             "volatile-ttl", "allkeys-lru", "allkeys-lfu", "allkeys-random"}) {
    server_.Call({"CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", "24mb"});
    EXPECT_TRUE(IsError(Publish(ModelOfBytes(40 * kMiB), address_, PromptPublish()).status(),
                        StatusCode::kResourceExhausted, policy));
    EXPECT_EQ(server_.Ask({"DBSIZE"}), "5000");
    EXPECT_EQ(server_.Info("cmdstat_set"), "");
  }
}

TEST_F(Room, ThatJustSufficesIsUsedWithoutAnEviction) {
  constexpr int64_t kBytes = 6 * kMiB;
  const std::pair<RowFormat, int> shapes[] = {
      {RowFormat::kFp8, 1}, {RowFormat::kInt4, 128}, {RowFormat::kFp32, kMaxDim}};
  for (const auto& [format, dim] : shapes) {
    EXPECT_LE(LeastRoomFor(ModelOfBytes(kBytes, format, dim), absl::StrCat(dim)),
              kBytes / 4 * 5 + 2 * kMiB);
  }
}

TEST_F(Room, IncludesWhatTheReplicationBacklogWillTake) {
  const Server replica({"--replicaof", "127.0.0.1", server_.port().text()});
  Await("the replica is online",
        [&] { return absl::StrContains(server_.Info("slave0"), "online"); });
  EXPECT_LE(LeastRoomFor(ModelOfBytes(kMiB / 8), "small"), 2 * kMiB);
  EXPECT_GE(LeastRoomFor(ModelOfBytes(6 * kMiB), "large"), 9 * kMiB);
}

TEST_F(Room, ThatOthersTakeMeanwhileEndsTheUpload) {
  LeaveRoom(server_, 21 * kMiB);
  PublishOptions options = PromptPublish();
  options.progress = [&](int64_t /*done*/, int64_t /*total*/) {
    server_.Call({"SETRANGE", "other:large", absl::StrCat(6 * kMiB), "x"});
  };
  EXPECT_TRUE(IsError(Publish(ModelOfBytes(16 * kMiB), address_, options).status(),
                      StatusCode::kResourceExhausted, "would evict"));
  EXPECT_EQ(server_.Info("evicted_keys"), "0");
  EXPECT_EQ(server_.Ask({"DBSIZE"}), "5001");
}

TEST(RoomInACluster, IsNeededOnEachPrimaryForItsOwnSlots) {
  Servers servers(3);
  const Model model = ModelOfBytes(12 * kMiB);
  for (int i = 0; i < 3; ++i) LeaveRoom(servers.primary(i), (i == 2 ? 3 : 8) * kMiB);
  EXPECT_TRUE(IsError(Publish(model, servers.Address("m"), PromptPublish()).status(),
                      StatusCode::kResourceExhausted, servers.primary(2).port().text()));
  EXPECT_EQ(servers.Keys(), Strings{});
  LeaveRoom(servers.primary(2), 8 * kMiB);
  MustPublish(model, servers.Address("m"));
  EXPECT_OK(Serves(servers.Address("m"), model));
}

}  // namespace
}  // namespace tbe::test
