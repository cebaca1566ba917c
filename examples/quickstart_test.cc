#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>

#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"

namespace {

std::string Between(const char* path, const std::string& before, const std::string& after) {
  std::ostringstream file;
  file << std::ifstream(path).rdbuf();
  const std::string text = file.str();
  const size_t begin = text.find(before);
  if (begin == std::string::npos) return std::string(path) + " lacks " + before;
  const std::string rest = text.substr(begin + before.size());
  return rest.substr(0, rest.find(after));
}

TEST(Quickstart, PrintsTheSums) {
  FILE* program = popen("examples/quickstart", "r");
  ASSERT_NE(program, nullptr);
  char line[100] = {};
  EXPECT_STREQ(std::fgets(line, sizeof(line), program), "15 1 5 19 5 15 0 6 \n");
  EXPECT_EQ(pclose(program), 0);
}

TEST(Quickstart, IsTheFirstCppBlockOfTheReadme) {
  const std::string marked =
      Between("examples/quickstart.cc", "README begins", "\n  // README ends");
  EXPECT_EQ(Between("README.md", "```cpp", "\n```"), absl::StrReplaceAll(marked, {{"\n  ", "\n"}}));
}

}  // namespace
