// Which files make up a checkpoint, and that part of one is never taken for the whole.
#include "tbe/internal/convert/checkpoint.h"

#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "tbe/file/convert.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;
using Checkpoints = InEmptyDirectory;

constexpr char kFirst[] = "model-00001-of-00002.safetensors";
constexpr char kSecond[] = "model-00002-of-00002.safetensors";
constexpr char kSingle[] = "model.safetensors";
constexpr char kIndex[] = "model.safetensors.index.json";

void WriteTable(const std::string& path, const std::string& name, const Metadata& metadata = {}) {
  WriteTensors(path, {{name, F32({2, 2}, {0, 1, 2, 3})}}, metadata);
}

// The index of a checkpoint whose tables a and b are in these files.
void WriteIndex(absl::string_view of_a, absl::string_view of_b) {
  WriteFile(kIndex, absl::StrCat(R"({"weight_map": {"a": ")", of_a, R"(", "b": ")", of_b, "\"}}"));
}

// As PyTorch's HuggingFaceStorageWriter describes a part of the table t.
Metadata SavedAt(absl::string_view offsets) {
  return {{"DCP_SHARDING_INFO", absl::StrCat(R"({"t": {"saved_offsets": )", offsets, "}}")}};
}

// The names of the checkpoint's tensors, run together.
std::string Names(const std::string& path) {
  std::string names;
  const Checkpoint checkpoint = Must(Checkpoint::Open(path));
  for (const auto& [key, tensor] : checkpoint.tensors) names += key;
  return names;
}

absl::Status Open(const std::string& path) { return Checkpoint::Open(path).status(); }

TEST_F(Checkpoints, NameTheShardThatIsMissing) {
  for (const char* suffix : {".safetensors", ".fp16.safetensors"}) {
    const std::string first = absl::StrCat("1-of-3/m-00001-of-00002", suffix);
    const std::string second = absl::StrCat("1-of-3/m-00002-of-00002", suffix);
    fs::create_directory("1-of-3");
    WriteTable(first, "a");
    EXPECT_TRUE(IsError(Open("1-of-3"), absl::StatusCode::kNotFound, second));
    EXPECT_EQ(Names(first), "a");
    WriteTable(second, "b");
    EXPECT_EQ(Names("1-of-3"), "ab");
    WriteTable(second, "a");
    EXPECT_TRUE(IsInvalid(Open("1-of-3"), R"(an earlier shard has tensor "a" too)"));
    fs::remove(first);
    EXPECT_TRUE(IsError(Open("1-of-3"), absl::StatusCode::kNotFound, first));
    fs::rename(second, "1-of-3/whole.safetensors");
    EXPECT_EQ(Names("1-of-3"), "a");
    fs::remove_all("1-of-3");
  }
}

TEST_F(Checkpoints, AreTheSingleFileOnlyIfTheIndexBesideItIsStale) {
  WriteTable(kSingle, "s");
  WriteIndex(kFirst, kSecond);
  EXPECT_EQ(Names("."), "s");
  WriteTable(kFirst, "a");
  EXPECT_EQ(Names("."), "s");
  WriteTable(kSecond, "b");
  EXPECT_TRUE(IsInvalid(Open("."), "name the one to read"));
  EXPECT_EQ(Names(kIndex), "ab");
  EXPECT_EQ(Names(kSingle), "s");
  WriteFile(kIndex, "{");
  EXPECT_TRUE(IsInvalid(Open("."), "name the one to read"));
  fs::remove(kIndex);
  EXPECT_TRUE(IsInvalid(Open("."), "name the one to read"));
}

TEST_F(Checkpoints, FollowAnIndexThatListsTheSingleFile) {
  WriteTable(kSingle, "a");
  WriteIndex("./model.safetensors", "extra.safetensors");
  EXPECT_TRUE(IsError(Open("."), absl::StatusCode::kNotFound, "extra.safetensors"));
  WriteTable("extra.safetensors", "b");
  EXPECT_EQ(Names("."), "ab");
  WriteIndex(kSingle, kSingle);
  EXPECT_EQ(Names("."), "a");
}

TEST_F(Checkpoints, NeverGivePartOfATable) {
  for (const char* offsets : {"[2, 0]", "[0, 2]"}) {
    WriteTable("second.safetensors", "t", SavedAt(offsets));
    WriteFile("index.json", R"({"weight_map": {"t": "second.safetensors"}})");
    for (const char* path : {"second.safetensors", "index.json"}) {
      EXPECT_TRUE(IsInvalid(Open(path), absl::StrCat("that begins at ", offsets)));
    }
    EXPECT_TRUE(IsInvalid(Open("."), "leave a gap at [0, 0]"));
    WriteTable("first.safetensors", "t", SavedAt("[0, 0]"));
    EXPECT_TRUE(IsInvalid(Open("first.safetensors"), R"(continued in "second.safetensors")"));
    EXPECT_EQ(Must(Checkpoint::Open(".")).Find("t")->parts.size(), 2);
    fs::remove("second.safetensors");
    EXPECT_EQ(Names("first.safetensors"), "t");
    fs::remove("first.safetensors");
  }
  const std::string of_a_rank = "shard-00001-model-00001-of-00001.safetensors";
  WriteTable(of_a_rank, "t", SavedAt("[0, 0]"));
  EXPECT_TRUE(IsInvalid(Open(of_a_rank), "only what one rank has saved"));
  for (const char* offsets : {"[-2, 0]", "null", "[2"}) {
    WriteTable("f", "t", SavedAt(offsets));
    EXPECT_TRUE(IsInvalid(Open("f"), "DCP_SHARDING_INFO"));
  }
}

TEST_F(Checkpoints, NeverGivePartOfPackedRowsOrOfARemap) {
  WriteTensors("packed", {{"t", {"U8", {1, 5}, FromHex("21 00 3c 00 00")}}}, SavedAt("[2, 0]"));
  ConvertOptions options;
  options.format.others = RowFormat::kInt4;
  EXPECT_TRUE(IsInvalid(ImportCheckpoint("packed", "m", {options}).status(), "begins at [2, 0]"));
  WriteTable("floats", "t");
  WriteTensors("remaps", {{"t", I32({1, 0})}}, SavedAt("[2]"));
  options.remaps = "remaps";
  EXPECT_TRUE(IsInvalid(QuantizeCheckpoint("floats", "m", {options}).status(), "begins at [2]"));
}

}  // namespace
}  // namespace tbe::test
