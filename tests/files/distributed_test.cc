// These tests join the parts of distributed checkpoints. tests/python/test_checkpoints.py does the
// same with the files that TorchRec really writes.
#include <algorithm>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tbe/file/convert.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;

struct Block {
  int64_t row, column, rows, columns;
};

// In the table t, an element's value tells its place.
std::vector<float> ValuesIn(const Block& block) {
  std::vector<float> values;
  for (int64_t i = 0; i < block.rows * block.columns; ++i) {
    const int64_t row = block.row + i / block.columns;
    values.push_back(static_cast<float>(row * 100 + block.column + i % block.columns));
  }
  return values;
}

std::string ShardPath(size_t number) {
  return absl::StrFormat("in/shard-%05d-model-00001-of-00001.safetensors", number);
}

class Distributed : public InEmptyDirectory {
 protected:
  Distributed() { options_.format.others = RowFormat::kFp32; }

  static void WriteShard(size_t number, const Block& block, Metadata metadata = {}) {
    metadata["DCP_SHARDING_INFO"] =
        absl::StrCat(R"({"t": {"saved_offsets": [)", block.row, ", ", block.column, "]}}");
    WriteTensors(ShardPath(number), {{"t", F32({block.rows, block.columns}, ValuesIn(block))}},
                 metadata);
  }

  static void WriteShards(const std::vector<Block>& blocks) {
    fs::remove_all("in");
    fs::create_directory("in");
    for (size_t i = 0; i < blocks.size(); ++i) WriteShard(i + 1, blocks[i]);
  }

  absl::StatusOr<ConvertReport> Quantize() const { return QuantizeCheckpoint("in", "m", options_); }

  QuantizeFileOptions options_;
};

// Cuts a block in two at random, by rows or by columns, and then cuts each half again.
void Cut(Block block, int depth, std::mt19937& random, std::vector<Block>& blocks) {
  const bool by_rows = random() % 2 == 0;
  Block rest = block;
  int64_t& size = by_rows ? block.rows : block.columns;
  if (depth == 0 || size == 1) return blocks.push_back(block);
  size = 1 + static_cast<int64_t>(random() % (size - 1));
  (by_rows ? rest.row : rest.column) += size;
  (by_rows ? rest.rows : rest.columns) -= size;
  Cut(block, depth - 1, random, blocks);
  Cut(rest, depth - 1, random, blocks);
}

TEST_F(Distributed, AnyCutGivesTheWholeTable) {
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    const Block whole = {0, 0, round == 0 ? 20'000 : 37, 24};  // The first is read in many pieces.
    std::vector<Block> blocks;
    Cut(whole, 3, random, blocks);
    std::shuffle(blocks.begin(), blocks.end(), random);
    WriteShards(blocks);
    EXPECT_EQ(Must(Quantize()).tables[0].parts, blocks.size());
    EXPECT_EQ(ValuesOf(Must(Model::Load("m")).tables()[0]), ValuesIn(whole)) << round;
  }
}

TEST_F(Distributed, RefuseGapsAndOverlaps) {
  WriteShards({{0, 0, 2, 4}, {3, 0, 2, 4}});
  EXPECT_TRUE(IsInvalid(Quantize().status(), "gap at [2, 0] of [5, 4]"));
  WriteShards({{0, 0, 2, 4}, {2, 0, 2, 3}});
  EXPECT_TRUE(IsInvalid(Quantize().status(), "gap at [2, 3] of [4, 4]"));
  WriteShards({{0, 0, 2, 4}, {1, 0, 2, 4}});
  EXPECT_TRUE(IsInvalid(Quantize().status(), "overlap at [1, 0]"));
  WriteShards({{0, 0, 2, 3}, {0, 2, 2, 2}});
  EXPECT_TRUE(IsInvalid(Quantize().status(), "overlap at [0, 2]"));
  EXPECT_FALSE(fs::exists("m"));
}

TEST_F(Distributed, OnlyTheCountOfShardsShowsThatTheLastIsMissing) {
  WriteShards({{0, 0, 2, 4}, {2, 0, 2, 4}, {4, 0, 2, 4}});
  options_.shards = 3;
  EXPECT_TRUE(Must(Quantize()).notes.empty());
  fs::remove(ShardPath(3));
  EXPECT_TRUE(IsError(Quantize().status(), absl::StatusCode::kNotFound, "is 2, but --shards is 3"));
  options_.shards = 0;
  const ConvertReport report = Must(Quantize());
  EXPECT_EQ(report.shards, 2);
  EXPECT_TRUE(absl::StrContains(report.notes.at(0), "Pass --shards"));
  fs::remove(ShardPath(1));
  EXPECT_TRUE(IsError(Quantize().status(), absl::StatusCode::kNotFound, "no file shard-00001-"));
}

TEST_F(Distributed, TheModelKeepsTheMetadataOnWhichTheShardsAgree) {
  fs::create_directory("in");
  WriteShard(1, {0, 0, 2, 4}, {{"run", "7"}, {"rank", "0"}, {"by", "trainer"}, {"format", "pt"}});
  WriteShard(2, {2, 0, 2, 4}, {{"run", "7"}, {"rank", "1"}});
  options_.shards = 2;
  options_.metadata = {{"by", "me"}};
  EXPECT_TRUE(absl::StrContains(Must(Quantize()).notes.at(0), R"("rank" is left out)"));
  EXPECT_EQ(Must(Model::Load("m")).metadata(), (Metadata{{"by", "me"}, {"run", "7"}}));
}

TEST_F(Distributed, AListedPartMustLieInItsFileAndInItsTensor) {
  WriteFile("rows", "head" + BytesOf(ValuesIn({0, 0, 2, 4})));
  options_.tensors = {{"t", "F32", {2, 4}, {{{0, 0}, {2, 4}, "rows", 4}}}};
  ASSERT_OK(Quantize().status());
  EXPECT_EQ(ValuesOf(Must(Model::Load("m")).tables()[0]), ValuesIn({0, 0, 2, 4}));
  TensorPart& part = options_.tensors[0].parts[0];
  part.file_offset = 5;
  EXPECT_TRUE(IsError(Quantize().status(), absl::StatusCode::kDataLoss, "cut short"));
  part = {{1, 0}, {2, 4}, "rows", 4};
  EXPECT_TRUE(IsInvalid(Quantize().status(), "which is no part of"));
  options_.tensors[0].parts.clear();
  EXPECT_TRUE(IsInvalid(Quantize().status(), "without parts"));
}

}  // namespace
}  // namespace tbe::test
