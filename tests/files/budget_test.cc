// These tests compare the formats that a budget chooses with the best of all choices.
#include <cmath>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/knapsack.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Options = std::vector<std::vector<Option>>;

// Tries every choice for the tables from `first` on.
double LeastError(const Options& tables, int64_t limit, size_t first = 0) {
  if (limit < 0) return HUGE_VAL;
  if (first == tables.size()) return 0;
  double least = HUGE_VAL;
  for (const Option& option : tables[first]) {
    least = std::min(least, option.error + LeastError(tables, limit - option.bytes, first + 1));
  }
  return least;
}

TEST(Knapsack, FindsTheLeastErrorWithinTheLimit) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    Options tables(1 + random() % 6);
    auto limit = static_cast<int64_t>(random() % 60);
    for (std::vector<Option>& options : tables) {
      options.resize(1 + random() % 4);
      for (Option& option : options) {
        option = {static_cast<int64_t>(random() % 50), static_cast<double>(random() % 100)};
      }
      limit += options[0].bytes;
    }
    const std::vector<int> chosen = Must(ChooseOptions(tables, limit));
    Option sum = {0, 0};
    for (size_t t = 0; t < tables.size(); ++t) {
      sum = {sum.bytes + tables[t][chosen[t]].bytes, sum.error + tables[t][chosen[t]].error};
    }
    EXPECT_LE(sum.bytes, limit) << round;
    EXPECT_EQ(sum.error, LeastError(tables, limit)) << round;
  }
}

class Budgets : public InEmptyDirectory {
 protected:
  static constexpr int kRows = 200;
  static constexpr int kDim = 32;

  // Writes the tables a and b, whose values have these spreads.
  static void WriteTables(float of_a, float of_b) {
    std::mt19937 random(1);
    const auto table = [&](float spread) {
      std::vector<float> values(size_t{kRows} * kDim);
      for (float& value : values) value = std::normal_distribution<float>(0, spread)(random);
      return F32({kRows, kDim}, values);
    };
    WriteTensors("in", {{"a", table(of_a)}, {"b", table(of_b)}});
  }

  // Returns the size of the file and the error, for these formats of a and b.
  static Option OutcomeOf(RowFormat of_a, RowFormat of_b) {
    QuantizeFileOptions options;
    options.format.named = {{"a", of_a}, {"b", of_b}};
    return OutcomeOf(Must(QuantizeCheckpoint("in", "m", options)));
  }

  static Option OutcomeOf(const ConvertReport& report) {
    EXPECT_EQ(report.file_bytes, std::filesystem::file_size("m"));
    return {report.file_bytes,
            report.tables[0].error.squared_error + report.tables[1].error.squared_error};
  }

  absl::StatusOr<ConvertReport> Quantize() const { return QuantizeCheckpoint("in", "m", options_); }

  std::string Formats() const {
    const ConvertReport report = Must(Quantize());
    return absl::StrCat(TraitsOf(report.tables[0].layout.format).name, " ",
                        TraitsOf(report.tables[1].layout.format).name);
  }

  QuantizeFileOptions options_;
};

TEST_F(Budgets, GiveTheLeastErrorOfAllFilesThatFit) {
  WriteTables(1, 0.2F);
  Options all(1);
  for (const RowFormat of_a : kRowFormats) {
    for (const RowFormat of_b : kRowFormats) all[0].push_back(OutcomeOf(of_a, of_b));
  }
  const int64_t smallest = OutcomeOf(RowFormat::kInt2, RowFormat::kInt2).bytes;
  for (size_t i = 0; i < all[0].size(); i += 3) {
    options_.budget = all[0][i].bytes;
    const Option exact = OutcomeOf(Must(Quantize()));
    EXPECT_LE(exact.bytes, all[0][i].bytes);
    EXPECT_DOUBLE_EQ(exact.error, LeastError(all, all[0][i].bytes)) << i;

    // Another choice with as many bytes of rows may fit here, only because its header is shorter.
    constexpr int kHeaderSlack = 64;
    const int64_t budget = std::max(all[0][i].bytes - 1, smallest);
    options_.budget = budget;
    const Option tight = OutcomeOf(Must(Quantize()));
    EXPECT_LE(tight.bytes, budget);
    EXPECT_LE(tight.error, LeastError(all, budget - kHeaderSlack)) << i;
  }
  options_.budget = smallest - 1;
  EXPECT_TRUE(IsInvalid(Quantize().status(), absl::StrCat("the model needs ", smallest)));
}

TEST_F(Budgets, FavourTheTableThatRequestsRead) {
  WriteTables(1, 0.5F);
  options_.budget = OutcomeOf(RowFormat::kInt8, RowFormat::kInt4).bytes;
  EXPECT_EQ(Formats(), "int8 int4");
  std::vector<int32_t> ids(100, 7);
  WriteTensors("requests", {{"indices", I32(ids)}, {"lengths", I32({10, 90})}});
  options_.requests = "requests";
  EXPECT_EQ(Formats(), "int4 int8");
  EXPECT_GT(Must(Quantize()).tables[0].requested_error.value_or(0), 0.01);

  ids[50] = kRows;
  WriteTensors("requests", {{"indices", I32(ids)}, {"lengths", I32({10, 90})}});
  EXPECT_TRUE(IsOutOfRange(Quantize().status(), "requests"));
  options_.budget.reset();
  EXPECT_TRUE(IsInvalid(Quantize().status(), "needs --budget"));
}

TEST_F(Budgets, KeepAFixedFormat) {
  WriteTables(1, 0.5F);
  options_.budget = OutcomeOf(RowFormat::kInt8, RowFormat::kInt4).bytes;
  options_.format.named = {{"b", RowFormat::kInt8}};
  EXPECT_EQ(Formats(), "int4 int8");
  options_.format.others = RowFormat::kInt4;
  EXPECT_TRUE(IsInvalid(Quantize().status(), "may only name tables"));
}

TEST_F(Budgets, NeverChooseAFormatThatLosesATable) {
  WriteTables(1e7, 1);  // These values are too large for a scale or a bias in fp16.
  options_.budget = OutcomeOf(RowFormat::kInt8F32, RowFormat::kInt2).bytes;
  EXPECT_EQ(Formats(), "int8_f32 int2");
  *options_.budget -= 1000;
  EXPECT_TRUE(IsInvalid(Quantize().status(), R"(table "a", in the largest format within)"));
}

}  // namespace
}  // namespace tbe::test
