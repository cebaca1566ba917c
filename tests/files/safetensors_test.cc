// Safetensors files.
#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tbe/internal/file/json.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;
using SafetensorsFile = InEmptyDirectory;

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
      {"\x93NUMPY and the rest of an array", "numpy.load"},
      {"\x1F\x8B and the rest of a stream", "gzip"},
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

TEST_F(SafetensorsFile, IsNotFoundOnlyIfItIsMissing) {
  // Opening a socket gives ENXIO, which Abseil takes for NotFound.
  ASSERT_EQ(mknod("socket", S_IFSOCK | 0600, 0), 0);
  EXPECT_TRUE(IsError(Safetensors::Open("socket").status(), absl::StatusCode::kFailedPrecondition,
                      "cannot open it"));
  fs::create_symlink("none", "link");
  EXPECT_TRUE(IsError(Safetensors::Open("link").status(), absl::StatusCode::kNotFound, "link"));
}

TEST_F(SafetensorsFile, CutShortWhileOpenGivesAnError) {
  WriteTensors("f", {{"a", I64(std::vector<int64_t>(10000))}});
  const Safetensors file = Must(Safetensors::Open("f"));
  fs::resize_file("f", 5000);
  EXPECT_TRUE(
      IsError(file.tensors[0].ReadAll().status(), absl::StatusCode::kDataLoss, "cut short"));
}

}  // namespace
}  // namespace tbe::test
