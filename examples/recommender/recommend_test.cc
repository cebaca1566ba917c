// Runs the program, on the CPU and on whichever device "auto" picks.
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tbe/file/quantize_table.h"
#include "tbe/internal/file/safetensors.h"

namespace {

struct Result {
  int exit_code;
  std::string output;
};

Result Recommend(const std::string& arguments) {
  FILE* program = popen(("examples/recommender/recommend " + arguments).c_str(), "r");
  if (program == nullptr) return {-1, "popen failed"};
  std::string output;
  for (int c = 0; (c = std::fgetc(program)) != EOF;) output += static_cast<char>(c);
  const int status = pclose(program);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

std::string OtherDevice() {
  const char* required = std::getenv("TBE_REQUIRE_GPU");
  return required != nullptr && std::string(required) == "1" ? "cuda" : "auto";
}

// The flags that name a model of four items, and these histories.
std::string Files(const std::vector<int64_t>& ids, const char* key,
                  const std::vector<int64_t>& bounds) {
  const std::string model = testing::TempDir() + "items.tbe";
  const std::string histories = testing::TempDir() + "histories.safetensors";
  const float rows[] = {2, 0, 0, 2, 3, 1, 1, 2};
  const auto table = tbe::QuantizeTable("items", {rows, 4, 2}, {tbe::RowFormat::kFp16});
  EXPECT_TRUE(tbe::Model::FromTables({table.value()}).value().Save(model).ok());

  const auto tensor = [](const char* name, const std::vector<int64_t>& values) {
    const auto size = static_cast<int64_t>(values.size());
    return tbe::MemoryTensor{{name, "I64", {size}, size * 8}, values.data()};
  };
  EXPECT_TRUE(tbe::WriteSafetensors(histories, {tensor("indices", ids), tensor(key, bounds)}).ok());
  return absl::StrCat("--model=", model, " --histories=", histories);
}

TEST(Recommend, RanksTheUnseenItemsByTheMeanOfTheHistory) {
  const std::vector<int64_t> ids = {0, 0, 1, 1, -1, 3, 2, 1, 0};
  const std::string expected =
      "user 0: 2 (6) 3 (2) 1 (0)\n"
      "user 1: 2 (4) 3 (3)\n"
      "user 2:\n"
      "user 3: 3 (2) 2 (1) 0 (0)\n"
      "user 4:\n";
  EXPECT_EQ(Recommend(Files(ids, "offsets", {0, 1, 3, 3, 5, 9}) + " --device=cpu").output,
            expected);
  EXPECT_EQ(Recommend(Files(ids, "lengths", {1, 2, 0, 2, 4}) + " --device=" + OtherDevice()).output,
            expected);
}

TEST(Recommend, ServesTheNextUserAfterABadId) {
  const Result result = Recommend(absl::StrCat(
      Files({77, 0}, "lengths", {1, 1}), " --threads=1 --top=1 2>&1 --device=", OtherDevice()));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_TRUE(absl::StrContains(result.output, "id 77")) << result.output;
  EXPECT_TRUE(absl::StrContains(result.output, "user 1: 2 (6)\n")) << result.output;
}

TEST(Recommend, RefusesBadOffsets) {
  for (const std::vector<int64_t>& offsets : std::vector<std::vector<int64_t>>{
           {1, 2}, {0, 1}, {0, 3}, {0, 2, 1, 2}, {0, 1, INT64_MIN}, {0, 1, INT64_MAX}}) {
    const Result result = Recommend(Files({0, 1}, "offsets", offsets) + " 2>&1");
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_TRUE(absl::StrContains(result.output, "histories.safetensors")) << result.output;
  }
}

TEST(Recommend, FindsEachMadeUpUsersGenreOnAnyDeviceAndThreads) {
  const Result serial = Recommend("--users=0 --top=1 --threads=1 --device=cpu");
  ASSERT_EQ(serial.exit_code, 0);
  std::istringstream lines(serial.output);
  std::string word;
  int user = 0;
  for (int item = 0; lines >> word >> word >> item >> word; ++user) {
    EXPECT_EQ(item / 1000, user % 10);
  }
  EXPECT_EQ(user, 100);
  EXPECT_EQ(Recommend("--users=0 --top=1 --threads=8 --device=" + OtherDevice()).output,
            serial.output);
}

}  // namespace
