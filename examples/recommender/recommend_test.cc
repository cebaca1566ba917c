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

// Saves a model of four items with these features, and returns the flag that names it.
std::string Model(const std::vector<tbe::Feature>& features = {}) {
  const std::string path = testing::TempDir() + "items.tbe";
  const float rows[] = {2, 0, 0, 2, 3, 1, 1, 2};
  const auto table = tbe::QuantizeTable("items", {rows, 4, 2}, {tbe::RowFormat::kFp16});
  const auto model = tbe::Model::FromTables({table.value()}).value().WithFeatures(features);
  EXPECT_TRUE(model.value().Save(path).ok());
  return "--model=" + path;
}

// Saves bags whose `bounds` are offsets or lengths, as `key` says, and returns `flag` naming them.
std::string Bags(const char* flag, const std::vector<int64_t>& ids, const char* key,
                 const std::vector<int64_t>& bounds) {
  const std::string path = absl::StrCat(testing::TempDir(), flag, ".safetensors");
  const auto tensor = [](const char* name, const std::vector<int64_t>& values) {
    const auto size = static_cast<int64_t>(values.size());
    return tbe::MemoryTensor{{name, "I64", {size}, size * 8}, values.data()};
  };
  EXPECT_TRUE(tbe::WriteSafetensors(path, {tensor("indices", ids), tensor(key, bounds)}).ok());
  return absl::StrCat(" --", flag, "=", path);
}

// Returns the flags that name a model without features, and these histories.
std::string Files(const std::vector<int64_t>& ids, const char* key,
                  const std::vector<int64_t>& bounds) {
  return Model() + Bags("histories", ids, key, bounds);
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

TEST(Recommend, RanksEachUsersOwnCandidatesOrThoseOfAll) {
  const std::string files = Files({0, 1, 1}, "lengths", {1, 1, 1}) + " 2>&1 --device=cpu";
  EXPECT_EQ(Recommend(files + Bags("candidates", {1, 0, 3, 3, -1, 2}, "lengths", {5, 0, 1})).output,
            "user 0: 3 (2) 1 (0)\nuser 1:\nuser 2: 2 (2)\n");
  EXPECT_EQ(Recommend(files + Bags("candidates", {2, 3}, "lengths", {2})).output,
            "user 0: 2 (6) 3 (2)\nuser 1: 3 (4) 2 (2)\nuser 2: 3 (4) 2 (2)\n");
  const Result result = Recommend(files + Bags("candidates", {2, 3}, "lengths", {1, 1}));
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_TRUE(absl::StrContains(result.output, "2 bags, but there are 3")) << result.output;
}

TEST(Recommend, LeavesHashingTruncationAndPaddingToTheStoredFeatures) {
  std::vector<tbe::Feature> features = {
      {"items", tbe::Pooling::kMean, 2}, {"items", tbe::Pooling::kPadded, 3}, {"items"}};
  for (tbe::Feature& feature : features) feature.modulo = true;
  // User 0 has the rows 3, 2, 0 and 1, so a mean of (1, 1) and padded rows that add up to (5, 3).
  // User 1 has row 1 alone, which is (0, 2) in both features. The candidates are the rows 2 and 3.
  const std::string files = Model(features) +
                            Bags("histories", {403, -6, 400, 401, 801}, "lengths", {4, 1}) +
                            Bags("candidates", {1002, 1003}, "lengths", {2});
  EXPECT_EQ(Recommend(files + " --device=" + OtherDevice()).output,
            "user 0: 1002 (22) 1003 (14)\nuser 1: 1003 (8) 1002 (4)\n");

  const Result result =
      Recommend(Model({{"items"}}) + Bags("histories", {0}, "lengths", {1}) + " 2>&1");
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_TRUE(absl::StrContains(result.output, "one for the candidates")) << result.output;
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
  for (int64_t item = 0; lines >> word >> word >> item >> word; ++user) {
    EXPECT_EQ(item / 1000 % 10, user % 10);
  }
  EXPECT_EQ(user, 100);
  EXPECT_EQ(Recommend("--users=0 --top=1 --threads=8 --device=" + OtherDevice()).output,
            serial.output);
}

}  // namespace
