// Reading from one server: what is stored, and what becomes of damage, silence and refusals.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tbe/cancel.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/remap.h"
#include "tests/files/files.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"
#include "valkey/blocks.h"
#include "valkey/client/address.h"

namespace tbe::test {
namespace {

using absl::StatusCode;
using std::chrono::milliseconds;

class Reading : public testing::Test {
 protected:
  absl::Status Open(const LoadOptions& options = Uncached()) const {
    return Model::Load(address_, options).status();
  }

  Server server_;
  const std::string address_ = server_.Address("m");
};

const RowSource& SourceOf(const Model& model) { return *model.tables()[0].source; }

TEST_F(Reading, EveryShapeComesBackAsItWasPublished) {
  Random random(1);
  std::vector<TableSpec> specs = {{RowFormat::kInt4, 8, 0}, {RowFormat::kFp32, kMaxDim, 40}};
  for (const RowFormat format : kRowFormats) {
    for (const int dim : {1, 17, 130}) {
      specs.push_back({format, dim, random.Between(1, 5000),
                       random.Pick({Placement::kTight, Placement::kPadded, Placement::kOdd}),
                       Values::kOrdinary,
                       random.Pick({Remap::Kind::kNone, Remap::Kind::kArray, Remap::Kind::kHash})});
    }
  }
  const Model model = RandomModel(specs, random);
  MustPublish(model, address_);
  const Model remote = Must(Model::Load(address_, Uncached()));
  EXPECT_OK(ReadAndCompare(remote, model));
  MustPublish(remote, server_.Address("copy"));
  EXPECT_OK(Serves(server_.Address("copy"), model));
}

TEST_F(Reading, FetchTakesRowsInAnyOrderAndLeavesThePadding) {
  const Model model = ModelOf(1);
  MustPublish(model, address_);
  const Model remote = Must(Model::Load(address_));
  const TableLayout& layout = model.tables()[0].layout;
  const int stride = layout.stride + 3;
  const std::vector<uint32_t> rows = {2999, 5, 0, 5, 6, 1500, 2999, 59, 60};
  std::string expected;
  for (const uint32_t row : rows)
    expected += std::string(layout.row(row), layout.row(row + 1)) + "...";
  for (const int64_t hits : {0, 9}) {
    std::string out(expected.size(), '.');
    EXPECT_OK(
        FetchRows({{&remote.tables()[0], rows, reinterpret_cast<uint8_t*>(out.data()), stride}}));
    EXPECT_EQ(out, expected);
    EXPECT_EQ(SourceOf(remote).cache_hits(remote.tables()[0]), hits);
  }
}

// The rows are too far apart to share commands, so the server is busy for far longer than 50 ms.
TEST_F(Reading, AFetchThatMakesProgressCanBeCancelled) {
  constexpr int kRows = 1'500'000;
  MustPublish(ModelOf(1, kRows), address_);
  const Model remote = Must(Model::Load(address_, Uncached()));
  std::vector<uint32_t> rows;
  for (uint32_t row = 0; row < kRows; row += 10) rows.push_back(row);
  std::vector<uint8_t> out(rows.size() * 68);
  const CancelCheck always = [] { return true; };
  const ScopedCancellation scope(&always);
  EXPECT_TRUE(absl::IsCancelled(FetchRows({{&remote.tables()[0], rows, out.data(), 68}})));
}

// These bytes are the stored format. If they must change, so must its number.
TEST_F(Reading, FormatOneIsPinned) {
  const std::string manifest =
      "tbe 1\na%20b format=int4,dim=4,remap=array 3 11 58 2 16 60\n78910137\n";
  const std::string blocks[] = {
      FromHex("00 3c 00 00 10 f2 00 3c 00 00 0f 43 00 3c 00 00 f5 60 76 25 23 95"),
      FromHex("02 00 00 00 ff ff ff ff 6c f8 6e 5b")};
  const std::vector<int32_t> remap = {2, -1};
  const Model model = Must(Model::FromTables({Must(WithArrayRemap(SmallTable("a b"), remap))}));

  server_.Call({"ZADD", "tbe:m:versions", "1", "0000000abcdef"});
  server_.Call({"MSET", "tbe:m:0000000abcdef:manifest", manifest, "tbe:m:0000000abcdef:0",
                blocks[0], "tbe:m:0000000abcdef:1", blocks[1]});
  server_.Call({"HSET", "tbe:m:stored", "0000000abcdef", "2"});
  EXPECT_OK(Serves(address_, model));

  const valkey::Manifest written = valkey::Manifest::Of(model, valkey::Keys("m"), 0xABCDEF);
  EXPECT_EQ(written.Encode(), manifest);
  std::string value;
  valkey::EncodeBlock(0xABCDEF, written.tables[0].rows, 0, model.tables()[0].layout.data, 6, value);
  EXPECT_EQ(value, blocks[0]);

  const std::string version = MustPublish(model, address_);
  const std::string of = "tbe:m:" + version;
  Strings keys = server_.Call({"KEYS", "*"});
  Strings expected = {of + ":0", of + ":1", of + ":manifest", "tbe:m:stored", "tbe:m:versions"};
  EXPECT_TRUE(std::is_permutation(keys.begin(), keys.end(), expected.begin(), expected.end()));
  EXPECT_EQ(server_.Call({"ZRANGE", "tbe:m:versions", "0", "-1"}), Strings{version});
  EXPECT_GT(std::stod(server_.Ask({"ZSCORE", "tbe:m:versions", version})), 1);
  EXPECT_EQ(server_.Call({"HGETALL", "tbe:m:stored"}), (Strings{version, "2"}));
}

TEST_F(Reading, TheDoubtAboutTheDefaultOrderSurvivesAPublish) {
  const std::pair<Strings, Strings> cases[] = {
      {{"a", "b", "c"}, {}}, {{"c", "a", "b"}, {"c", "a", "b"}}, {{"t10", "t2"}, {"t2", "t10"}}};
  Random random(1);
  for (const auto& [given, doubt] : cases) {
    std::vector<Table> tables;
    for (const std::string& name : given) tables.push_back(RandomTable(name, {}, random));
    const Model model = Must(Model::FromTables(tables));
    const std::string address = server_.Address(given[0]);
    MustPublish(model, address);
    const Model remote = Must(Model::Load(address, Uncached()));
    EXPECT_OK(ReadAndCompare(remote, model));
    EXPECT_EQ(remote.OrderInDoubt(), doubt);
    MustPublish(remote, address + "-copy");
    EXPECT_EQ(Must(Model::Load(address + "-copy")).OrderInDoubt(), doubt);
  }
}

TEST_F(Reading, AValueThatIsNotTheOnePublishedIsAnError) {
  // Equal rows throughout, so that only their place tells blocks apart.
  const std::vector<ExactRow> rows(2000, {{1, 2, 3, 4}});
  const Model model = Must(Model::FromTables(
      {ExactTable("a", RowFormat::kInt4, rows), ExactTable("b", RowFormat::kInt4, rows)}));
  const std::string of_older = "tbe:m:" + MustPublish(model, address_) + ":";
  const std::string older = server_.Ask({"GET", of_older + "0"});
  const std::string of = "tbe:m:" + MustPublish(model, address_) + ":";
  const Model remote = Must(Model::Load(address_, Uncached()));
  const std::string key = of + "0";
  const std::string good = server_.Ask({"GET", key});
  const auto expect = [&](const Strings& damage, const char* words) {
    server_.Call(damage);
    EXPECT_TRUE(IsError(ReadAndCompare(remote, model), StatusCode::kDataLoss, words));
    server_.Call({"SET", key, good});
    EXPECT_OK(ReadAndCompare(remote, model));
  };
  expect({"DEL", key}, R"(row 0 of table "a")");
  expect({"PEXPIREAT", key, "1"}, "missing");
  expect({"SET", key, good.substr(0, good.size() - 1)}, "cut short");
  expect({"SET", key, std::string(good.size(), '\0')}, "checksum");
  expect({"SET", key, older}, "checksum");
  expect({"COPY", of + "1", key, "REPLACE"}, "checksum");
  expect({"COPY", of + "4", key, "REPLACE"}, "checksum");  // the first block of "b"
  expect({"COPY", "tbe:m:stored", key, "REPLACE"}, "WRONGTYPE");
  expect({"SETRANGE", key, "0", good.substr(70, 70)}, "checksum");  // the second group
  for (int byte = 0; byte < 140; ++byte) {
    expect({"SETRANGE", key, absl::StrCat(byte), std::string(1, good[byte] ^ 0x10)}, "checksum");
  }
}

TEST_F(Reading, OpeningChecksTheNameTheManifestAndTheRemaps) {
  EXPECT_TRUE(IsError(Open(), StatusCode::kNotFound, address_));
  const std::vector<int32_t> remap = {2, -1};
  const Model model = Must(Model::FromTables({Must(WithArrayRemap(SmallTable(), remap))}));
  const std::string of = "tbe:m:" + MustPublish(model, address_) + ":";
  server_.Call({"SETRANGE", of + "1", "0", "\1"});
  EXPECT_TRUE(IsError(Open(), StatusCode::kDataLoss, "remap entry 0"));
  server_.Call({"APPEND", of + "manifest", "x"});
  EXPECT_TRUE(IsError(Open(), StatusCode::kDataLoss, "manifest is damaged"));
  server_.Call({"DEL", of + "manifest"});
  EXPECT_TRUE(IsError(Open(), StatusCode::kDataLoss, "manifest is missing"));
  EXPECT_TRUE(IsInvalid(Open(Uncached({})), "deadline"));
  EXPECT_TRUE(IsInvalid(Open(Uncached(milliseconds::max())), "deadline"));

  MustPublish(model, address_);
  EXPECT_OK(Serves(address_, model));
  EXPECT_EQ(server_.Ask({"DBSIZE"}), "5");
}

TEST_F(Reading, EvictedRowsAreAnError) {
  const Model model = ModelOf(1, 50'000);
  MustPublish(model, address_);
  const Model remote = Must(Model::Load(address_, Uncached()));
  const int64_t less = std::stoll(server_.Info("used_memory")) - (2 << 20);
  server_.Call(
      {"CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", absl::StrCat(less)});
  Await("keys are evicted", [&] { return std::stoi(server_.Info("evicted_keys")) > 10; });
  EXPECT_TRUE(IsError(ReadAndCompare(remote, model), StatusCode::kDataLoss, "evicted"));
}

TEST_F(Reading, AStoppedOrDeadServerIsAnErrorAndServiceResumes) {
  const Model model = ModelOf(1);
  MustPublish(model, address_);
  const LoadOptions hasty = Uncached(milliseconds(300));
  absl::StatusOr<Model> remote;
  Await("it opens", [&] { return (remote = Model::Load(address_, hasty)).ok(); });
  const auto resumes = [&] { return ReadAndCompare(*remote, model).ok(); };

  server_.process().Stop();
  EXPECT_TRUE(IsError(ReadAndCompare(*remote, model), StatusCode::kDeadlineExceeded,
                      server_.port().text()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(SourceOf(*remote).Successor().status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(Open(hasty)));
  server_.process().Resume();
  Await("service resumes", resumes);

  server_.Call({"SAVE"});
  server_.process().Kill();
  EXPECT_TRUE(
      IsError(ReadAndCompare(*remote, model), StatusCode::kUnavailable, server_.port().text()));
  EXPECT_TRUE(IsError(Open(), StatusCode::kUnavailable, "refused"));
  server_.Restart();
  Await("service resumes", resumes);
}

TEST_F(Reading, WaitsForAServerThatIsLoadingAndReplacesClosedConnections) {
  Server server({"--enable-debug-command", "yes", "--key-load-delay", "5000",
                 "--loading-process-events-interval-bytes", "1024"});
  const Model model = ModelOf(1);
  MustPublish(model, server.Address("m"));
  const Model remote = Must(Model::Load(server.Address("m"), Uncached()));
  EXPECT_NE(server.Ask({"CLIENT", "KILL", "TYPE", "normal"}), "0");
  EXPECT_OK(ReadAndCompare(remote, model));
  Await("a fetch has met LOADING", [&] {
    std::atomic<bool> loaded = false;
    std::thread loader([&] {
      server.Call({"DEBUG", "RELOAD"});
      loaded = true;
    });
    while (!loaded) EXPECT_OK(ReadAndCompare(remote, model));
    loader.join();
    return !server.Info("errorstat_LOADING").empty();
  });
}

TEST_F(Reading, UsersLogInWithThePasswordOfTheEnvironment) {
  const absl::Cleanup forget = [] { unsetenv(valkey::kPasswordVariable); };
  const Model model = ModelOf(1);
  server_.Call({"ACL", "SETUSER", "w@x", "on", ">se cret\r\n", "~tbe:m:*", "+@read", "+@write",
                "+cluster|slots", "+info", "+wait"});
  server_.Call({"ACL", "SETUSER", "reader", "on", ">se cret\r\n", "~tbe:m:*", "+@read"});
  const auto refused = [&](const std::string& address, const char* words) {
    for (const absl::Status& status :
         {Model::Load(address).status(), Publish(model, address).status()}) {
      EXPECT_TRUE(IsError(status, StatusCode::kPermissionDenied, words));
      EXPECT_FALSE(absl::StrContains(status.message(), "cret")) << status;
    }
  };
  // The default user is still open, and must not stand in.
  setenv(valkey::kPasswordVariable, "wrong secret", 1);
  refused(server_.Address("m", "w%40x"), valkey::kPasswordVariable);
  EXPECT_EQ(server_.Ask({"DBSIZE"}), "0");

  server_.Call({"CONFIG", "SET", "requirepass", "se cret\r\n"});
  refused(address_, valkey::kPasswordVariable);
  unsetenv(valkey::kPasswordVariable);
  refused(address_, valkey::kPasswordVariable);

  setenv(valkey::kPasswordVariable, "se cret\r\n", 1);
  MustPublish(model, server_.Address("m", "w%40x"));
  EXPECT_OK(Serves(server_.Address("m", "reader"), model));
  EXPECT_OK(Serves(address_, model));
  refused(server_.Address("other", "w%40x"), "NOPERM");

  // Such a server repeats the arguments of the command that it does not know.
  const Server without_auth({"--rename-command", "AUTH", ""});
  refused(without_auth.Address("m"), valkey::kPasswordVariable);
}

TEST_F(Reading, TakesHostNames) {
  const Server server({"--bind", "127.0.0.1", "-::1"});
  MustPublish(ModelOf(1), "redis://localhost:" + server.port().text() + "/m");
  EXPECT_OK(Serves(server.Address("m"), ModelOf(1)));
}

TEST_F(Reading, TakesIpv6Addresses) {
  try {
    const Port port(/*ipv6=*/true);
  } catch (const std::runtime_error&) {
    GTEST_SKIP() << "this machine has no IPv6 loopback";
  }
  const Server server({}, "::1");
  MustPublish(ModelOf(1), server.Address("m"));
  EXPECT_OK(Serves(server.Address("m"), ModelOf(1)));
}

TEST_F(Reading, TheCacheNeverServesAnotherVersion) {
  LoadOptions options = Uncached();
  options.remote_cache_bytes = 16 << 20;
  const Model first = ModelOf(1);
  const Model second = ModelOf(2);
  MustPublish(first, address_);
  const Model old = Must(Model::Load(address_, options));
  EXPECT_OK(ReadAndCompare(old, first));
  EXPECT_FALSE(Must(SourceOf(old).Successor()).has_value());

  MustPublish(second, address_);
  const Model next = Must(SourceOf(old).Successor()).value();
  EXPECT_EQ(&SourceOf(Must(SourceOf(old).Successor()).value()), &SourceOf(next));
  EXPECT_FALSE(Must(SourceOf(next).Successor()).has_value());
  for (int pass = 0; pass < 2; ++pass) EXPECT_OK(ReadAndCompare(next, second));
  EXPECT_EQ(SourceOf(next).cache_hits(next.tables()[0]), 3000);
  EXPECT_EQ(SourceOf(next).cache_bytes(), 16 << 20);
  EXPECT_OK(ReadAndCompare(old, first));  // deleted, but all in the cache
}

TEST_F(Reading, RemapsOfManyStepsArriveWhole) {
  std::vector<int32_t> remap(1'500'000);
  for (size_t i = 0; i < remap.size(); ++i) remap[i] = HashOfId(i) % 3;
  const Model model = Must(Model::FromTables({Must(WithArrayRemap(SmallTable("a"), remap)),
                                              Must(WithArrayRemap(SmallTable("b"), remap))}));
  MustPublish(model, address_);
  EXPECT_OK(Serves(address_, model));
}

TEST_F(Reading, AVersionThatIsNotTakenUpIsDownloadedOnce) {
  const std::vector<int32_t> remap = {2, -1};
  const Model model = Must(Model::FromTables({Must(WithArrayRemap(SmallTable(), remap))}));
  MustPublish(model, address_);
  const Model old = Must(Model::Load(address_, Uncached()));
  MustPublish(model, address_);
  server_.Call({"CONFIG", "RESETSTAT"});
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Must(SourceOf(old).Successor()).has_value());
  // It has read the manifest, the metadata and the remap.
  EXPECT_TRUE(absl::StartsWith(server_.Info("cmdstat_getrange"), "calls=3,"));
  EXPECT_OK(ReadAndCompare(Must(SourceOf(old).Successor()).value(), model));
}

TEST_F(Reading, TakesAsManyTablesAsAModelMayHave) {
  std::vector<Table> tables(kMaxTables, SmallTable());
  for (size_t i = 0; i < tables.size(); ++i) tables[i].name = absl::StrCat(i);
  const Model model = Must(Model::FromTables(tables));
  MustPublish(model, address_);
  const Model remote = Must(Model::Load(address_, Uncached()));
  ASSERT_EQ(remote.tables().size(), kMaxTables);
  EXPECT_OK(ReadAndCompare(Must(Model::FromTables({remote.tables().back()})),
                           Must(Model::FromTables({model.tables().back()}))));
}

TEST_F(Reading, RemapsThatTheHostCannotHoldAreRefused) {
  Table table = SmallTable();
  const std::vector<RemapSlot> unread(1);
  table.layout.remap = {Remap::Kind::kArray, int64_t{1} << 40, unread.data()};
  const valkey::Keys keys("m");
  server_.Call({"SET", keys.manifest(7),
                valkey::Manifest::Of(Must(Model::FromTables({table})), keys, 7).Encode()});
  server_.Call({"ZADD", keys.versions(), "1", valkey::VersionText(7)});
  EXPECT_TRUE(IsError(Open(), StatusCode::kResourceExhausted, "MiB available"));
}

// Only the manifest and the last block are stored.
TEST_F(Reading, ReachesTheLastRowOfTheLargestTables) {
  for (const auto& [format, dim] : {std::pair(RowFormat::kFp8, 1), {RowFormat::kFp32, kMaxDim}}) {
    const int bytes = RowBytes(format, dim);
    std::vector<uint8_t> rows(4 << 20);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = HashOfId(i);
    const Model model =
        Must(Model::FromTables({{"t", {rows.data(), kMaxRows, dim, bytes, format}}}));
    const valkey::Keys keys("m");
    const auto manifest = valkey::Manifest::Of(model, keys, 7);
    const valkey::Part& part = manifest.tables[0].rows;
    const int64_t last = manifest.blocks - 1;
    std::string block;
    valkey::EncodeBlock(7, part, last, rows.data(), bytes, block);
    server_.Call(
        {"MSET", keys.manifest(7), manifest.Encode(), absl::StrCat(keys.of(7), last), block});
    server_.Call({"ZADD", keys.versions(), "1", valkey::VersionText(7)});

    const Model remote = Must(Model::Load(address_));
    std::vector<uint8_t> row(bytes);
    EXPECT_OK(ReadRows(remote.tables()[0], kMaxRows - 1, 1, row.data()));
    EXPECT_TRUE(std::equal(row.begin(), row.end(), &rows[(part.items_in(last) - 1) * bytes]));
  }
}

}  // namespace
}  // namespace tbe::test
