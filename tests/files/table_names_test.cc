// These tests cover the names that a checkpoint's tables get, and how a swap matches such names.
#include "tbe/internal/convert/table_names.h"

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/file/convert.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Names = std::vector<std::string>;
using Matches = std::vector<std::optional<int>>;
using TableNames = InEmptyDirectory;

constexpr char kItems[] = "sparse.embedding_bags.items.weight";
constexpr char kOtherItems[] = "history.embeddings.items.weight";

absl::StatusOr<Matches> Match(const Names& given, const Names& served) {
  return MatchTableNames(given, served);
}

TEST_F(TableNames, MatchAShorterNameOfTheSameTable) {
  for (const char* shorter : {"items", "sparse.embedding_bags.items"}) {
    EXPECT_EQ(Must(Match({kItems}, {"users", shorter})), Matches{1});
    EXPECT_EQ(Must(Match({shorter}, {"users", kItems})), Matches{1});
  }
  EXPECT_EQ(Must(Match({kItems, "items"}, {"items"})), (Matches{std::nullopt, 0}));
  EXPECT_EQ(Must(Match({kItems, "items.weight"}, {kOtherItems})), Matches(2));
  EXPECT_TRUE(IsInvalid(Match({kItems, kOtherItems}, {"items"}).status(), "could be"));
  EXPECT_TRUE(IsInvalid(Match({"items"}, {kItems, kOtherItems}).status(), "could be"));
}

TEST_F(TableNames, AreShortenedAndRenamedOnRequest) {
  const Tensor table = F32({3, 4}, SmallValues());
  WriteTensors("in", {{kItems, table}, {kOtherItems, table}, {"embeddings.users.weight", table}});
  QuantizeFileOptions options;
  options.format.others = RowFormat::kInt4;
  const auto quantize = [&] { return QuantizeCheckpoint("in", "m", options).status(); };
  const auto names = [&] {
    Must(quantize());
    const Model model = Must(Model::Load("m"));
    Names found;
    for (const Table& each : model.tables()) found.push_back(each.name);
    return found;
  };
  EXPECT_EQ(names(), (Names{"embeddings.users.weight", kOtherItems, kItems}));
  options.short_names = true;
  EXPECT_EQ(names(), (Names{"history.embeddings.items", "sparse.embedding_bags.items", "users"}));
  options.rename = {{kItems, "a"}, {"users", "b"}};
  EXPECT_EQ(names(), (Names{"a", "b", "history.embeddings.items"}));
  options.format.named = {{kItems, RowFormat::kInt8}};
  EXPECT_TRUE(IsInvalid(quantize(), R"(The model names that table "a")"));
  options.rename = {{kItems, "users"}};
  EXPECT_TRUE(IsInvalid(quantize(), R"(two tables are named "users")"));
  options.rename = {{"shops", "a"}};
  EXPECT_TRUE(IsInvalid(quantize(), R"("shops", which is no table)"));
}

}  // namespace
}  // namespace tbe::test
