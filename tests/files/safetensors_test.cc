// Safetensors files, and replacing a file atomically.
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tbe/file/json.h"
#include "tbe/file/output_file.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;
using SafetensorsFile = InEmptyDirectory;
using Replacement = InEmptyDirectory;

absl::Status OpenRaw(const std::string& header, const std::string& data = "") {
  WriteRaw("f", header, data);
  return Safetensors::Open("f").status();
}

std::string Entry(const char* name, const char* shape, const char* offsets) {
  return absl::StrCat("\"", name, R"(":{"dtype":"U8","shape":)", shape, R"(,"data_offsets":)",
                      offsets, "}");
}

TEST_F(SafetensorsFile, KeepsAnyNameAndMetadata) {
  const Tensors tensors = {{"", I32({1})}, {"\"},\\\n", I64({})}, {"映画", F32({}, {2})}};
  const Metadata metadata = {{"\"", "[[[["}};
  WriteTensors("f", tensors, metadata);
  EXPECT_EQ(ReadTensors("f"), tensors);
  EXPECT_EQ(Must(Safetensors::Open("f")).metadata, metadata);
}

TEST_F(SafetensorsFile, ReadsAnyOrderSpacingAndUnknownTypes) {
  WriteRaw("f",
           R"( { "a": {"data_offsets": [1, 5], "shape": [1], "dtype": "I32", "note": [1.5]},
           "__metadata__": null, "\u00e9": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}  )",
           "x" + BytesOf<int32_t>({7}));
  EXPECT_EQ(ReadTensors("f"), (Tensors{{"a", I32({7})}, {"é", {"F4", {2}, "x"}}}));
}

TEST_F(SafetensorsFile, RefusesBadHeadersWithTheCause) {
  const std::string a = Entry("a", "[2]", "[0,2]");
  const std::pair<std::string, const char*> cases[] = {
      {a + "," + a, R"("a" occurs twice)"},
      {R"("a":{"dtype":"U8","dtype":"I8"})", R"("dtype" occurs twice)"},
      {a + "," + Entry("b", "[1]", "[1,2]"), "overlaps"},
      {Entry("a", "[1]", "[1,2]"), "gap"},
      {Entry("a", "[1]", "[0,1]"), "1 bytes follow"},
      {Entry("a", "[3]", "[0,2]"), "do not make U8 [3]"},
      {Entry("a", "[2,4294967296,4294967296]", "[0,0]"), "do not make"},
      {Entry("a", "[-2]", "[0,2]"), "shape must be integers"},
      {Entry("a", "[2.0]", "[0,2]"), "shape must be integers"},
      {Entry("a", "[2]", "[0,18446744073709551615]"), "data_offsets must be integers"},
      {Entry("a", "[2]", "[2,0]"), "not a begin and an end"},
      {Entry("\xFF", "[2]", "[0,2]"), "UTF-8"},
      {R"("a":7)", "no dtype"},
      {R"("__metadata__":{"a":1})", "map of strings"},
      {a + std::string("}\0", 2), "zero byte"},
      {a + "}", "not valid JSON"},
  };
  for (const auto& [members, words] : cases) {
    EXPECT_TRUE(IsInvalid(OpenRaw("{" + members + "}", "xy"), words));
  }
  EXPECT_TRUE(IsInvalid(OpenRaw("[]"), "no JSON object"));
  EXPECT_TRUE(IsError(OpenRaw("{" + a + "}", "x"), absl::StatusCode::kDataLoss, "cut short"));
}

TEST_F(SafetensorsFile, RefusesHeadersPastTheLimits) {
  EXPECT_TRUE(IsInvalid(OpenRaw("{\"a\":" + std::string(1 << 20, '[')), "nested deeper"));
  EXPECT_TRUE(IsInvalid(OpenRaw("{" + std::string(kMaxJsonValues, ',')), "more values"));
  WriteFile("f", BytesOf<uint64_t>({kMaxJsonBytes + 1}) + "{");
  EXPECT_TRUE(IsInvalid(Safetensors::Open("f").status(), "past the limit of 100000000"));
}

TEST_F(SafetensorsFile, SaysWhatAnotherKindOfFileIs) {
  const std::pair<std::string, const char*> cases[] = {
      {"PK\x03\x04 and the rest of a zip archive", "weights_only=True"},
      {"\x80\x02 and the rest of a pickle", "weights_only=True"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"a line of text", "not a safetensors file"},
      {"", "0 bytes"},
  };
  for (const auto& [bytes, words] : cases) {
    WriteFile("f", bytes);
    EXPECT_TRUE(IsInvalid(Safetensors::Open("f").status(), words));
  }
  // A header of 640 bytes starts as a pickle does.
  EXPECT_OK(OpenRaw("{}" + std::string(638, ' ')));
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  EXPECT_TRUE(IsInvalid(Safetensors::Open("pipe").status(), "not a regular file"));
  EXPECT_TRUE(IsError(Safetensors::Open("none").status(), absl::StatusCode::kNotFound, "\"none\""));
}

TEST_F(SafetensorsFile, CutShortWhileOpenGivesAnError) {
  WriteTensors("f", {{"a", I64(std::vector<int64_t>(10000))}});
  const Safetensors file = Must(Safetensors::Open("f"));
  fs::resize_file("f", 5000);
  EXPECT_TRUE(
      IsError(file.tensors[0].ReadAll().status(), absl::StatusCode::kDataLoss, "cut short"));
}

void Replace(const std::string& path, const std::string& bytes) {
  const auto file = Must(OutputFile::Create(path));
  Must(file->Write(0, static_cast<int64_t>(bytes.size()), bytes.data()));
  Must(file->Commit());
}

TEST_F(Replacement, LeavesTheOldFileAndNoLitterWhenWritersAreKilled) {
  WriteFile("f", "old");
  const auto die_while_writing = [] {
    const auto file = Must(OutputFile::Create("f"));
    Must(file->Write(0, 3, "new"));
    std::raise(SIGKILL);
  };
  for (int i = 0; i < 3; ++i)
    EXPECT_EXIT(die_while_writing(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(ReadFile("f"), "old");
  EXPECT_LE(ListDirectory().size(), 2);  // one is left where there is no O_TMPFILE
  Replace("f", "newer");
  EXPECT_EQ(ReadFile("f"), "newer");
  EXPECT_EQ(ListDirectory(), Names{"f"});
}

TEST_F(Replacement, RemovesWhatAWriterLeftJustBeforeItsRename) {
  WriteFile(".tbe-e3069283.partial", "litter");  // the CRC32C of the name below
  Replace("123456789", "new");
  EXPECT_EQ(ListDirectory(), Names{"123456789"});
}

TEST_F(Replacement, LeavesTheOldFileWhenThereIsNoRoom) {
  WriteFile("f", "old");
  const std::string bytes(1 << 16, 'x');
  rlimit limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
  const rlimit small = {1000, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status =
      WriteSafetensors("f", {{{"a", "U8", {1 << 16}, 1 << 16}, bytes.data()}});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  EXPECT_TRUE(IsError(status, absl::StatusCode::kOutOfRange, "cannot write it"));
  EXPECT_EQ(ReadFile("f"), "old");
  EXPECT_EQ(ListDirectory(), Names{"f"});
}

TEST_F(Replacement, ByRivalWritersLeavesOneWholeFile) {
  const std::string a(1 << 16, 'a');
  const std::string b(1 << 15, 'b');
  const auto keep_writing = [&](const std::string& bytes) {
    for (int i = 0; i < 20; ++i) {
      Replace("f", bytes);
      const std::string seen = ReadFile("f");
      EXPECT_TRUE(seen == a || seen == b);
    }
  };
  std::thread rival(keep_writing, a);
  keep_writing(b);
  rival.join();
  EXPECT_EQ(ListDirectory(), Names{"f"});
}

TEST_F(Replacement, FollowsLinksKeepsPermissionsAndSparesSpecialFiles) {
  WriteFile("f", "old");
  fs::permissions("f", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("f", "link");
  Replace("link", "new");
  EXPECT_EQ(ReadFile("f"), "new");
  EXPECT_EQ(fs::status("f").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_directory("d");
  fs::create_symlink("unborn", "d/link");
  Replace("d/link", "first");
  EXPECT_EQ(ReadFile("d/unborn"), "first");
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  for (const char* path : {"pipe", ".", "new/"}) {
    EXPECT_TRUE(IsInvalid(OutputFile::Create(path).status(), "not a regular file"));
  }
  EXPECT_TRUE(IsError(OutputFile::Create("no/f").status(), absl::StatusCode::kNotFound, "create"));
}

}  // namespace
}  // namespace tbe::test
