// The examples run, and the code that the documents show is theirs.
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gtest/gtest.h"
#include "tests/support/backend.h"

namespace {

std::string Read(const std::string& path) {
  std::ostringstream file;
  file << std::ifstream(path).rdbuf();
  return file.str();
}

std::string Between(const std::string& text, const std::string& before, const std::string& after) {
  const size_t begin = text.find(before);
  if (begin == std::string::npos) return "the text lacks " + before;
  const std::string rest = text.substr(begin + before.size());
  return rest.substr(0, rest.find(after));
}

// Returns the lines that begin with `prefix` and are not blank, without it and without indentation.
std::string Lines(const std::string& text, absl::string_view prefix = "") {
  std::string lines;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, prefix)) continue;
    line = absl::StripAsciiWhitespace(line);
    if (!line.empty()) lines.append(line.data(), line.size()).push_back('\n');
  }
  return lines;
}

void ExpectIsFrom(const std::string& path, const std::string& lines) {
  EXPECT_FALSE(lines.empty());
  EXPECT_TRUE(absl::StrContains(Lines(Read(path)), lines)) << path << " lacks:\n" << lines;
}

void ExpectPrints(const std::string& command, const char* expected) {
  FILE* program = popen(command.c_str(), "r");
  ASSERT_NE(program, nullptr);
  char line[100] = {};
  EXPECT_STREQ(std::fgets(line, sizeof(line), program), expected);
  EXPECT_EQ(pclose(program), 0);
}

TEST(Examples, PrintWhatTheirCommentsSay) {
  ExpectPrints("examples/quickstart", "15 1 5 19 5 15 0 6 \n");
  ExpectPrints("examples/server " + testing::TempDir() + "model.tbe",
               "15 0 20 16 5 25 0 15 5 15 0 6 version 3\n");
  ExpectPrints("examples/ranking " + testing::TempDir() + "ranking.tbe",
               "7 8 1 2 4 5 7 8 1 2 6 7 7 8 1 2 0 1 and 4 5 6 7 0 1\n");
}

TEST(Examples, TheOneWithAStreamDoesToo) {
  tbe::test::RequireGpu();
  if (IsSkipped() || HasFailure()) return;
  ExpectPrints("examples/gpu_stream", "15 1 5 19 5 15 0 6 \n");
}

TEST(Examples, AreTheCodeOfTheIntroduction) {
  const std::string header = Read("tbe/tbe.h");
  ExpectIsFrom("examples/quickstart.cc",
               Lines(Between(header, "FIRST PROGRAM", "A SERVER"), "//   "));
  ExpectIsFrom("examples/server.cc", Lines(Between(header, "A SERVER", "WHAT YOU CAN"), "//   "));
  ExpectIsFrom("examples/quickstart.cc", Lines(Between(Read("README.md"), "```cpp", "```")));
}

// A block of code that follows the line `<!-- from PATH -->` is a part of that file.
TEST(Examples, AreTheCodeOfTheManual) {
  for (const char* page : {"docs/cpp.md", "docs/c.md", "docs/ranking.md"}) {
    const std::vector<std::string> parts = absl::StrSplit(Read(page), "<!-- from ");
    EXPECT_GT(parts.size(), 1U) << page;
    for (size_t i = 1; i < parts.size(); ++i) {
      const std::string block = Between(parts[i], "```", "```");
      ExpectIsFrom(parts[i].substr(0, parts[i].find(' ')), Lines(block.substr(block.find('\n'))));
    }
  }
}

}  // namespace
