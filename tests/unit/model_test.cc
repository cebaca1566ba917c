// These tests check models, and the step from an id to its row.
#include "tbe/model.h"

#include <string>
#include <vector>

#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

TEST(Model, SortsItsTablesByTheBytesOfTheirNames) {
  const Table table = SmallTable("b");
  const Model model = Must(Model::FromTables({SmallTable("é"), table, SmallTable("Z")}));
  EXPECT_EQ(model.Find("Z"), 0);
  EXPECT_EQ(model.Find("b"), 1);
  EXPECT_EQ(model.Find("é"), 2);
  EXPECT_EQ(model.Find("a"), std::nullopt);
  EXPECT_EQ(model.Find("ü"), std::nullopt);
  EXPECT_EQ(model.tables()[1].layout.data, table.layout.data);
}

using Names = std::vector<std::string>;

Model ModelNamed(const Names& names) {
  std::vector<Table> tables;
  for (const std::string& name : names) tables.push_back(SmallTable(name));
  return Must(Model::FromTables(tables));
}

TEST(Model, DoubtsAByteOrderThatIsNeitherTheGivenOneNorThatByNumber) {
  for (const Names& plain : {Names{"a"},
                             {"a", "b"},
                             {"t08", "t09", "t10"},
                             {"t01", "t1", "t2"},
                             {"a10", "b2"},
                             {"", "-", "1", "a"}}) {
    EXPECT_OK(ModelNamed(plain).CheckDefaultOrder());
  }
  EXPECT_EQ(ModelNamed({"users", "items"}).OrderInDoubt(), Names({"users", "items"}));
  EXPECT_EQ(ModelNamed({"c1", "c10", "c2"}).OrderInDoubt(), Names({"c1", "c2", "c10"}));
  EXPECT_EQ(ModelNamed({"1.10.w", "1.9.w"}).OrderInDoubt(), Names({"1.9.w", "1.10.w"}));
  const std::string huge(30, '9');
  EXPECT_EQ(ModelNamed({"1" + huge, huge}).OrderInDoubt(), Names({huge, "1" + huge}));
  EXPECT_TRUE(IsInvalid(ModelNamed({"c1", "c10", "c2"}).CheckDefaultOrder(),
                        R"(by number. For that order, pass features=["c1", "c2", "c10"])"));
}

TEST(Model, HandsItsGivenOrderOnToModelsOfItsTables) {
  const Model model = ModelNamed({"c", "a", "b"});
  const absl::Span<const Table> tables = model.tables();
  EXPECT_EQ(Must(model.WithTables({tables[1], tables[2]})).OrderInDoubt(), Names({"c", "b"}));
  EXPECT_EQ(Must(model.WithTables({tables[1], tables[0]})).OrderInDoubt(), Names());
  EXPECT_TRUE(IsInvalid(model.WithTables({SmallTable("z")}).status(), R"(no table "z")"));
}

TEST(Model, RefusesBadListsOfTables) {
  EXPECT_TRUE(IsInvalid(Model::FromTables({}).status(), "not 0"));
  EXPECT_TRUE(IsInvalid(Model::FromTables(std::vector<Table>(kMaxTables + 1)).status(), "65537"));
  EXPECT_TRUE(IsInvalid(Model::FromTables({SmallTable("\x1b\n"), SmallTable("\x1b\n")}).status(),
                        R"(two tables are named "\033\n")"));
}

TEST(Model, RefusesBadLayoutsNamingTheTable) {
  alignas(16) static constexpr uint8_t kData[64] = {};
  const auto with_remap = [](Remap::Kind kind, int64_t size, const void* data,
                             uint32_t default_row = kNoRow) {
    return TableLayout{kData, 1, 4, 6, RowFormat::kInt4, {kind, size, data, default_row}};
  };
  const std::pair<TableLayout, const char*> cases[] = {
      {{nullptr, 1, 4, 6}, "rows are null"},
      {{kData, -1, 4, 6}, "row count of -1"},
      {{kData, kMaxRows + 1, 4, 6}, "row count of 4294967296"},
      {{kData, 1, 0, 6}, "dim 0"},
      {{kData, 1, kMaxDim + 1, 1 << 20}, "dim 16385"},
      {{kData, 1, INT32_MAX, 6}, "dim 2147483647"},
      {{kData, 1, 5, 6}, "stride of 6"},
      {{kData, 1, 4, INT32_MAX}, "stride of 2147483647"},
      {{kData, 1, 4, 6, static_cast<RowFormat>(99)}, "unknown row format"},
      {with_remap(static_cast<Remap::Kind>(9), 1, kData), "unknown kind of remap"},
      {with_remap(Remap::Kind::kArray, -1, kData), "remap of -1"},
      {with_remap(Remap::Kind::kArray, 1, nullptr), "remap is null"},
      {with_remap(Remap::Kind::kHash, 2, kData + 8), "not aligned to 16"},
      {with_remap(Remap::Kind::kHash, 0, kData), "no power of two"},
      {with_remap(Remap::Kind::kHash, 3, kData), "no power of two"},
      {with_remap(Remap::Kind::kHash, 2, kData, 1), "its default row, 1, is outside its 1 rows"},
      {with_remap(Remap::Kind::kArray, 2, kData, 0), "only a keyed table can have a default row"},
  };
  for (const auto& [layout, words] : cases) {
    const absl::Status status = Model::FromTables({SmallTable(), {"bad", layout}}).status();
    EXPECT_TRUE(IsInvalid(status, words));
    EXPECT_TRUE(IsInvalid(status, R"(table "bad")"));
  }
  EXPECT_OK(Model::FromTables({{"no rows", {nullptr, 0, 4, 6}}}).status());
}

TEST(FindRow, InAnArrayNeverGivesARowThatTheTableLacks) {
  const uint32_t rows[] = {2, kNoRow, 3, 0};
  TableLayout table = SmallTable().layout;
  table.remap = {Remap::Kind::kArray, 4, rows};
  EXPECT_EQ(FindRow(table, 0), 2U);
  EXPECT_EQ(FindRow(table, 3), 0U);
  for (const int64_t id : {-2, -1, 1, 2, 4}) {
    EXPECT_EQ(FindRow(table, id), kNoRow) << id;
    EXPECT_EQ(IsBadId(table, id), id == -2 || id == 4) << id;
  }
}

TEST(FindRow, ProbesAFullHashToItsEnd) {
  const RemapSlot slots[] = {{INT64_MAX, 1}, {-5, 2}, {6, -4}, {7, (int64_t{1} << 32) + 1}};
  TableLayout table = SmallTable().layout;
  table.remap = {Remap::Kind::kHash, 4, slots};
  EXPECT_EQ(FindRow(table, INT64_MAX), 1U);
  EXPECT_EQ(FindRow(table, -5), 2U);
  for (const int64_t id : {-2, -1, 0, 6, 7}) {
    EXPECT_EQ(FindRow(table, id), kNoRow) << id;
    EXPECT_FALSE(IsBadId(table, id)) << id;
  }
}

}  // namespace
}  // namespace tbe::test
