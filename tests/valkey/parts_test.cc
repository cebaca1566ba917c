// The parts of the client that need no server.
#include <cstring>
#include <string>
#include <vector>

#include "tbe/internal/rows/row_cache.h"
#include "tests/files/files.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "valkey/client/address.h"
#include "valkey/client/commands.h"
#include "valkey/client/slot_map.h"
#include "valkey/manifest.h"
#include "valkey/metadata.h"

namespace tbe::test {
namespace {

using valkey::ParseAddress;

TEST(Addresses, AreDecoded) {
  const valkey::Address address =
      Must(ParseAddress("REDIS://a%40b%3A@[::1]:7000/x/%7B y}%0d%0A*?#@"));
  EXPECT_EQ(address.server.host, "::1");
  EXPECT_EQ(address.server.port, 7000);
  EXPECT_EQ(address.name, "x/{ y}\r\n*?#@");
  EXPECT_EQ(address.credentials->user, "a@b:");
  EXPECT_EQ(address.ToString(), "redis://[::1]:7000/x%2F%7B%20y%7D%0D%0A%2A%3F%23%40");
  EXPECT_EQ(Must(ParseAddress("redis://cache.example/a")).server.port, 6379);
  EXPECT_EQ(Must(ParseAddress("redis://h:1/a@b")).name, "a@b");
}

TEST(Addresses, ThatAreMalformedAreRefusedWithoutAnEcho) {
  const std::pair<std::string, const char*> cases[] = {
      {"redis://u:secret@h/a", "password"},
      {"redis://:secret@h:1/a", "password"},
      {"redis://u:1/secret@h/a", "password"},
      {"redis://u:secret@h", "password"},
      {"redis://u:x@secret@h/a", "password"},
      {"redis://h/a?password=secret", "password"},
      {"rediss://u:secret@h/a", "password"},
      {"redis+tls://h/secret", "rediss://"},
      {"rediss", "redis://"},
      {"http://secret/a", "redis://"},
      {"secret", "redis://"},
      {"redis://secret", "NAME"},
      {"redis://secret/", "NAME"},
      {"redis://h/secret%", "%25"},
      {"redis://h/secret%2", "%25"},
      {"redis://h/secret%zz", "%25"},
      {"redis:///secret", "HOST"},
      {"redis://a%00b/secret", "HOST"},
      {"redis://[::1/secret", "["},
      {"redis://h:secret/a", "PORT"},
      {"redis://h:0/secret", "PORT"},
      {"redis://h:65536/secret", "PORT"},
      {"redis://h:+1/secret", "PORT"},
      {"redis://h/secret" + std::string(valkey::kMaxNameBytes, 'x'), "NAME"}};
  for (const auto& [text, words] : cases) {
    const std::string message(ParseAddress(text).status().message());
    EXPECT_TRUE(absl::StrContains(message, words)) << text << ": " << message;
    EXPECT_FALSE(absl::StrContains(message, "secret")) << message;
  }
}

TEST(Slots, FollowTheClusterSpecification) {
  EXPECT_EQ(valkey::Crc16("123456789"), 0x31C3);
  EXPECT_EQ(valkey::Crc16("6789", valkey::Crc16("12345")), 0x31C3);
  const valkey::Endpoint from = {"h", 1};
  const auto target = [&](const char* error) {
    return valkey::ParseRedirection(error, from).value_or(valkey::Endpoint{"none", 0}).ToString();
  };
  EXPECT_EQ(target("MOVED 3999 127.0.0.1:6381"), "127.0.0.1:6381");
  EXPECT_EQ(target("ASK 3999 ::1:6381"), "[::1]:6381");
  EXPECT_EQ(target("MOVED 3999 :6380"), "h:6380");
  for (const char* error : {"MOVED 1 ?:6380", "MOVED", "MOVED 1 h", "MOVED 1 h:0"}) {
    EXPECT_EQ(target(error), "none:0") << error;
  }
}

TEST(Manifests, ThatAreDamagedAnywhereAreRefused) {
  Random random(1);
  const Model model = RandomModel(
      {{}, {RowFormat::kFp16, 5, 9, Placement::kOdd, Values::kOrdinary, Remap::Kind::kHash}},
      random);
  const std::string text = valkey::Manifest::Of(model, valkey::Keys("a"), 7).Encode();
  EXPECT_EQ(Must(valkey::Manifest::Decode(text, 7)).Encode(), text);
  EXPECT_FALSE(valkey::Manifest::Decode(text, 8).ok());
  for (size_t i = 0; i < text.size(); ++i) {
    std::string damaged = text;
    damaged[i] ^= 1;
    EXPECT_FALSE(valkey::Manifest::Decode(damaged, 7).ok()) << i;
    EXPECT_FALSE(valkey::Manifest::Decode(text.substr(0, i), 7).ok()) << i;
  }
  EXPECT_TRUE(IsError(valkey::Manifest::Decode("tbe 3\nanything at all", 7).status(),
                      absl::StatusCode::kUnimplemented, "format 3"));
}

// These bytes are the stored format, which every later release must read.
TEST(MetadataBlocks, ArePinned) {
  const Metadata metadata = {{"a", ""}, {"run", "42"}};
  const Model model = Must(Must(Model::FromTables({SmallTable()})).WithMetadata(metadata));
  const valkey::Manifest manifest = valkey::Manifest::Of(model, valkey::Keys("m"), 0xABCDEF);
  const std::string block = FromHex("61 00 00 72 75 6e 00 34 32 00 fa 39 dd 04");
  EXPECT_EQ(manifest.metadata, block);
  EXPECT_EQ(manifest.stored_blocks(), 2);
  EXPECT_EQ(Must(valkey::DecodeMetadataBlock(block, manifest)), metadata);
}

// Asks for the rows of `keys`, inserts the missing ones, and returns how many were there.
int Use(RowCache& cache, const std::vector<uint64_t>& keys, int longest) {
  const auto row_of = [&](uint64_t key) {
    std::string row(1 + HashOfId(key) % longest, '\0');
    for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<char>(HashOfId(key * 4096 + i));
    return row;
  };
  std::vector<std::string> buffers(keys.size());
  std::vector<RowCache::Row> rows;
  for (size_t i = 0; i < keys.size(); ++i) {
    buffers[i].resize(row_of(keys[i]).size());
    rows.push_back({keys[i], reinterpret_cast<uint8_t*>(buffers[i].data()),
                    static_cast<int32_t>(buffers[i].size())});
  }
  cache.Find(absl::MakeSpan(rows));
  int found = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string row = row_of(keys[i]);
    found += rows[i].found ? 1 : 0;
    EXPECT_TRUE(!rows[i].found || buffers[i] == row) << "key " << keys[i];
    std::memcpy(rows[i].data, row.data(), row.size());
  }
  cache.Insert(absl::MakeSpan(rows));
  return found;
}

TEST(RowCaches, GiveTheRightRowOrNone) {
  Random random(2);
  for (const int64_t bytes : {256, 1000, 40'000, 1 << 20}) {
    const auto cache = Must(RowCache::Create(bytes, 30, nullptr));
    EXPECT_LE(cache->bytes(), bytes);
    int found = 0;
    for (int round = 0; round < 200; ++round) {
      std::vector<uint64_t> keys(random.Between(0, 300));
      for (uint64_t& key : keys) key = random.Below(bytes / 30);
      found += Use(*cache, keys, 200);
    }
    EXPECT_GT(found, 0) << bytes;
  }
}

TEST(RowCaches, KeepHotRowsWhileColdOnesPassThrough) {
  const auto cache = Must(RowCache::Create(64 << 10, 16, nullptr));
  std::vector<uint64_t> hot(100);
  for (size_t i = 0; i < hot.size(); ++i) hot[i] = i;
  Use(*cache, hot, 32);
  int found = 0;
  for (uint64_t round = 0, next = 1000; round < 200; ++round) {
    std::vector<uint64_t> cold(200);
    for (uint64_t& key : cold) key = next++;
    EXPECT_EQ(Use(*cache, cold, 32), 0);
    found += Use(*cache, hot, 32);
  }
  EXPECT_GE(found, 200 * 97);
}

}  // namespace
}  // namespace tbe::test
