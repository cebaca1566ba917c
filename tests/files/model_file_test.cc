// Model::Save and Model::Load, and the remaps that a model stores.
#include <string>
#include <vector>

#include "tbe/file/quantize_table.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/remap.h"
#include "tbe/status_macros.h"
#include "tests/files/files.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using ModelFile = InEmptyDirectory;
using Ids = std::vector<int64_t>;

constexpr char kVersion1[] = "tests/files/version1.tbe";
constexpr char kVersion2[] = "tests/files/version2.tbe";

Table Small(const std::string& name, RowFormat format = RowFormat::kInt4) {
  return Must(QuantizeTable(name, {SmallValues().data(), 3, 4}, {format}));
}

// What kVersion1 holds.
Model SmallModel() {
  const Ids rows = {2, -1, 0, 1};
  const Ids pairs = {INT64_MAX, 1, -1, -1, 7, 2};
  return Must(Model::FromTables({Must(WithArrayRemap(Small("array", RowFormat::kFp16), rows)),
                                 Must(WithHashRemap(Small("hash", RowFormat::kFp8), pairs)),
                                 Small("plain")}));
}

LoadOptions Mapped(bool map) {
  LoadOptions options;
  options.map = map;
  return options;
}

LoadOptions Streamed() {
  LoadOptions options;
  options.stream = true;
  return options;
}

// Loads a copy of a sample with one value of its metadata changed. The header's checksum is made to
// match, as a faulty writer's would.
absl::Status LoadWith(const char* sample, const std::string& key, const std::string& value) {
  Safetensors file = Must(Safetensors::Open(DataPath(sample)));
  file.metadata[key] = value;
  file.metadata[kHeaderChecksumKey] =
      HeaderChecksum({file.tensors.begin(), file.tensors.end()}, file.metadata);
  WriteTensors("m", ReadTensors(DataPath(sample)), file.metadata);
  return Model::Load("m").status();
}

TEST_F(ModelFile, Version1IsStillReadAndWritten) {
  for (const bool map : {false, true}) {
    const Model model = Must(Model::Load(DataPath(kVersion1), Mapped(map)));
    ASSERT_EQ(model.tables().size(), 3);
    for (const Table& table : model.tables()) EXPECT_EQ(ValuesOf(table), SmallValues());
    const TableLayout& array = model.tables()[0].layout;
    EXPECT_EQ(FindRow(array, 0), 2);
    EXPECT_EQ(FindRow(array, 1), kNoRow);
    EXPECT_TRUE(IsBadId(array, 4));
    const TableLayout& hash = model.tables()[1].layout;
    EXPECT_EQ(FindRow(hash, INT64_MAX), 1);
    EXPECT_EQ(FindRow(hash, 7), 2);
    EXPECT_EQ(FindRow(hash, 0), kNoRow);
  }
  ASSERT_OK(SmallModel().Save("m"));
  EXPECT_EQ(ReadFile("m"), ReadFile(DataPath(kVersion1)));
}

TEST_F(ModelFile, Version2IsStillReadAndWritten) {
  const std::vector<Feature> features = {
      {"hash"}, {"plain", Pooling::kMean, 2, INT64_MIN + 1, true, "weights"}};
  for (const LoadOptions& options : {Mapped(false), Mapped(true), Streamed()}) {
    const Model model = Must(Model::Load(DataPath(kVersion2), options));
    EXPECT_TRUE(model.features() == features);
    const TableLayout& hash = model.tables()[0].layout;
    EXPECT_EQ(FindRow(hash, INT64_MIN), 1);
    EXPECT_EQ(FindRow(hash, 7), 0);
    EXPECT_EQ(hash.remap.default_row, 2);
    ASSERT_OK(model.Save("m"));
    EXPECT_EQ(ReadFile("m"), ReadFile(DataPath(kVersion2)));
  }
  const Model model = Must(Model::Load(DataPath(kVersion2)));
  EXPECT_EQ(ValuesOf(model.tables()[0]), SmallValues());
  EXPECT_EQ(ValuesOf(model.tables()[2]), (std::vector<float>{0.5, 2}));
}

TEST_F(ModelFile, HasVersion2OnlyIfItNeedsIt) {
  const auto version_of = [](const Table& table, const SaveOptions& options = {}) {
    Must(Must(Model::FromTables({table})).Save("m", options));
    return Must(Safetensors::Open("m")).metadata.at(kVersionKey);
  };
  const auto keyed = [](const Ids& keys) { return Must(WithKeys(Small("t"), keys)); };
  EXPECT_EQ(version_of(keyed({0, 1, INT64_MAX})), "1");
  EXPECT_EQ(version_of(keyed({0, 1, -2})), "2");
  EXPECT_EQ(version_of(Must(WithDefaultRow(keyed({0, 1, 2}), 0))), "2");
  EXPECT_EQ(version_of(Small("t"), {false, std::vector<Feature>{{"t"}}}), "2");
}

TEST_F(ModelFile, StoresTheFeaturesOfItsOptionsInPlaceOfItsOwn) {
  const Model model = Must(SmallModel().WithFeatures({{"plain"}}));
  const std::vector<Feature> others = {{"hash", Pooling::kMax}, {"array", Pooling::kNone}};
  ASSERT_OK(model.Save("m", {false, others}));
  EXPECT_TRUE(Must(Model::Load("m")).features() == others);
  ASSERT_OK(model.Save("m", {false, std::vector<Feature>{}}));
  EXPECT_TRUE(IsInvalid(model.Save("m", {false, std::vector<Feature>{{"hash", Pooling::kPadded}}}),
                        "needs a max_length"));
  EXPECT_EQ(ReadFile("m"), ReadFile(DataPath(kVersion1)));
}

TEST_F(ModelFile, IsRefusedIfItsFeaturesOrItsDefaultRowDoNotFitItsTables) {
  const std::pair<const char*, const char*> features[] = {
      {"", "it is not valid JSON"},
      {R"(["gone"])", R"(feature 0: the model has no table "gone")"},
      {R"(["hash",{"table":"plain","newer":1}])", R"(feature 1: the key "newer" is unknown)"},
      {R"([{"table":"hash","modulo":true}])", "feature 0: modulo does not apply"},
      {R"([{"table":"hash","position_weights":"plain"}])", "feature 0: position_weights need"}};
  for (const auto& [json, words] : features) {
    EXPECT_TRUE(IsInvalid(LoadWith(kVersion2, kFeaturesKey, json),
                          absl::StrCat("its stored features: ", words)));
  }
  const auto with_row = [](const std::string& row) {
    return LoadWith(kVersion2, "tbe.table/hash", "format=fp32,dim=4,remap=hash,default_row=" + row);
  };
  EXPECT_TRUE(IsInvalid(with_row("3"), "its default row, 3, is outside its 3 rows"));
  for (const char* row : {"", "-1", "01", "4294967295", "4294967296", "1,more=1"}) {
    EXPECT_TRUE(IsInvalid(with_row(row), "is not understood")) << row;
  }
  EXPECT_TRUE(IsInvalid(
      LoadWith(kVersion2, "tbe.table/plain", "format=fp32,dim=4,remap=none,default_row=0"),
      "only a keyed table"));
}

TEST_F(ModelFile, SavedAgainWithoutAlignmentIsStillMapped) {
  const std::string bytes = ReadFile(DataPath(kVersion1));
  const int64_t data = Must(Safetensors::Open(DataPath(kVersion1))).Find("table/array")->offset;
  WriteRaw("m", bytes.substr(8, data - 8) + " ", bytes.substr(data));
  const Model model = Must(Model::Load("m", Mapped(true)));
  EXPECT_EQ(FindRow(model.tables()[0].layout, 0), 2);
  EXPECT_EQ(FindRow(model.tables()[1].layout, INT64_MAX), 1);
  EXPECT_EQ(ValuesOf(model.tables()[1]), SmallValues());
}

TEST_F(ModelFile, KeepsEveryFormatAndSizeAligned) {
  Random random(1);
  std::vector<float> values(30000 * 37);
  for (float& value : values) value = random.Signed();
  std::vector<Table> tables;
  for (const RowFormat format : kRowFormats) {
    for (const int rows : {0, 1, 30000}) {
      const std::string name = TraitsOf(format).name + std::to_string(rows);
      tables.push_back(Must(QuantizeTable(name, {values.data(), rows, 37}, {format})));
    }
  }
  const Model saved = Must(Model::FromTables(tables));
  ASSERT_OK(saved.Save("m"));
  for (const bool map : {false, true}) {
    const Model loaded = Must(Model::Load("m", Mapped(map)));
    ASSERT_OK(loaded.Save("m"));  // over the file that is mapped
    ASSERT_EQ(loaded.tables().size(), tables.size());
    for (const Table& table : tables) {
      const Table& copy = loaded.tables()[*loaded.Find(table.name)];
      EXPECT_EQ(EncodeDescriptor(copy.layout), EncodeDescriptor(table.layout));
      EXPECT_TRUE(RowsOf(copy) == RowsOf(table)) << table.name;
      if (copy.layout.rows == 0) continue;
      EXPECT_EQ(reinterpret_cast<uintptr_t>(copy.layout.data) % kFileAlignment, 0);
    }
  }
  std::string bytes = ReadFile("m");
  bytes.back() ^= 1;
  WriteFile("m", bytes);
  EXPECT_TRUE(IsError(Model::Load("m").status(), absl::StatusCode::kDataLoss,
                      R"(rows 23301 to 29999 of table "int8_f3230000")"));
  LoadOptions unverified;
  unverified.verify = false;
  EXPECT_OK(Model::Load("m", unverified).status());
}

TEST_F(ModelFile, DoesNotLeakWhatLiesBetweenLentRows) {
  const std::string rows = FromHex("00 3c 00 00 21 f3 ee ee");
  const TableLayout layout = {reinterpret_cast<const uint8_t*>(rows.data()), 1, 3, 8};
  ASSERT_OK(Must(Model::FromTables({{"t", layout}})).Save("m"));
  EXPECT_EQ(RowsOf(Must(Model::Load("m")).tables()[0]), FromHex("00 3c 00 00 21 03 00 00"));
}

TEST_F(ModelFile, KeepsAnyNameThatIsText) {
  const std::vector<std::string> names = {"",  std::string(1, '\0'), "\"}\\\n", "__metadata__",
                                          "a", "filler/1",           "table/a", "映画"};
  std::vector<Table> tables;
  tables.reserve(names.size());
  for (const std::string& name : names) tables.push_back(Small(name));
  ASSERT_OK(Must(Model::FromTables(tables)).Save("m"));
  const Model model = Must(Model::Load("m"));
  for (size_t i = 0; i < names.size(); ++i) EXPECT_EQ(model.Find(names[i]), i);
  EXPECT_TRUE(IsInvalid(Must(Model::FromTables({Small("caf\xE9")})).Save("m"),
                        R"("caf\xe9" is not valid UTF-8)"));
}

TEST_F(ModelFile, RemembersTheOrderInWhichItsTablesWereGiven) {
  const std::vector<std::string> given = {"users", "ads", "items"};
  ASSERT_OK(Must(Model::FromTables({Small("users"), Small("ads"), Small("items")})).Save("m"));
  for (const LoadOptions& options : {Mapped(false), Mapped(true), Streamed()}) {
    const Model model = Must(Model::Load("m", options));
    EXPECT_EQ(model.OrderInDoubt(), given);
    EXPECT_EQ(model.tables()[0].name, "ads");
    ASSERT_OK(model.Save("m"));
  }
  // The order is one more key, which a reader that does not know it passes over.
  Metadata metadata = Must(Safetensors::Open("m")).metadata;
  EXPECT_EQ(metadata[kOrderKey], "2,0,1");
  ASSERT_OK(Must(Model::FromTables({Small("ads"), Small("items"), Small("users")})).Save("sorted"));
  EXPECT_OK(Must(Model::Load("sorted")).CheckDefaultOrder());
  EXPECT_EQ(ReadTensors("m"), ReadTensors("sorted"));
  const Metadata of_sorted = Must(Safetensors::Open("sorted")).metadata;
  metadata.erase(kOrderKey);
  metadata[kHeaderChecksumKey] = of_sorted.at(kHeaderChecksumKey);
  EXPECT_EQ(metadata, of_sorted);
}

TEST_F(ModelFile, OfOnlyEmptyTablesLoads) {
  ASSERT_OK(Must(Model::FromTables({Must(QuantizeTable("t", {nullptr, 0, 9}))})).Save("m"));
  for (const bool map : {false, true}) {
    EXPECT_EQ(Must(Model::Load("m", Mapped(map))).tables()[0].layout.dim, 9);
  }
}

TEST_F(ModelFile, IsRefusedWithAnyByteChangedOrCutOff) {
  const std::string whole = ReadFile(DataPath(kVersion1));
  ASSERT_GT(whole.size(), 1000);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] ^ 1 << i % 8);
    WriteFile("m", changed);
    EXPECT_FALSE(Model::Load("m", Mapped(i % 3 == 0)).ok()) << "byte " << i;
    WriteFile("m", whole.substr(0, i));
    EXPECT_FALSE(Model::Load("m").ok()) << i << " bytes";
  }
}

TEST_F(ModelFile, SaysWhatIsWrongWithAHeader) {
  const auto load_with = [](const std::string& key, const std::string& value) {
    return LoadWith(kVersion1, key, value);
  };
  EXPECT_OK(load_with("author", "another tool, which also reordered the tensors"));
  EXPECT_OK(load_with("tbe.newer", "a key that this reader does not know"));
  for (const char* order : {"", "0,1", "0,1,1", "0,1,3", "0,1,2,0", "0,1,-2", "a"}) {
    EXPECT_TRUE(IsInvalid(load_with(kOrderKey, order), "each of its 3 tables once"));
  }
  EXPECT_TRUE(IsError(load_with(kVersionKey, "3"), absl::StatusCode::kUnimplemented, "version"));
  EXPECT_TRUE(IsInvalid(load_with(kVersionKey, ""), "no tbe model"));
  EXPECT_TRUE(IsInvalid(load_with("tbe.table/plain", "format=int4,dim=5,remap=none"), "stride"));
  EXPECT_TRUE(IsInvalid(load_with("tbe.table/plain", "format=int3,dim=4,remap=none"), "int3"));
  EXPECT_TRUE(IsInvalid(load_with("tbe.table/plain", "format=int4,dim=4,remap=hash"), "remap/"));
  EXPECT_TRUE(IsInvalid(load_with("tbe.table/more", "format=int4,dim=4,remap=none"), "table/more"));
  EXPECT_TRUE(IsInvalid(load_with("tbe.crc32c/table/plain", ""), "number of checksums"));
}

TEST(Quoted, KeepsTextAndEscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(Quoted("é 商品 \U0001F600"), "\"é 商品 \U0001F600\"");
  EXPECT_EQ(Quoted("\x1B[2J\n\x7F\"\\"), R"("\033[2J\n\177\"\\")");
  EXPECT_EQ(Quoted("\u009B"), R"("\302\233")");  // C1's escape
  EXPECT_EQ(Quoted("\u2028"), R"("\342\200\250")");
  EXPECT_EQ(Quoted(FromHex("e2 80 ae")), R"("\342\200\256")");  // right-to-left override
  // Not UTF-8: a stray byte, an overlong escape, a surrogate, and a character cut short.
  EXPECT_EQ(Quoted(FromHex("9b c0 9b ed a0 80 e5 95")), R"("\233\300\233\355\240\200\345\225")");
}

TEST(Remap, FindsEveryIdOfAHash) {
  Random random(2);
  Ids pairs;
  for (int i = 0; i < 5000; ++i) {
    pairs.insert(pairs.end(), {static_cast<int64_t>(random.Bits()), i % 4 - 1});
  }
  const Table table = Must(WithHashRemap(Small("t"), pairs));
  for (size_t i = 0; i < pairs.size(); i += 2) {
    ASSERT_EQ(FindRow(table.layout, pairs[i]), static_cast<uint32_t>(pairs[i + 1]));
    ASSERT_EQ(FindRow(table.layout, pairs[i] ^ 1), kNoRow);
  }
  EXPECT_EQ(ValuesOf(table), SmallValues());
}

TEST(Remap, RefusesWhatCannotBeRight) {
  const auto array = [](const Ids& rows) { return WithArrayRemap(Small("t"), rows).status(); };
  const auto hash = [](const Ids& pairs) { return WithHashRemap(Small("t"), pairs).status(); };
  EXPECT_TRUE(IsInvalid(array({0, 3}), R"(table "t": the remap takes id 1 to row 3)"));
  EXPECT_TRUE(IsInvalid(array({-2}), "row -2"));
  EXPECT_TRUE(IsInvalid(array({}), "empty"));
  EXPECT_TRUE(IsInvalid(hash({5, int64_t{1} << 32}), "row 4294967296"));
  EXPECT_TRUE(IsInvalid(hash({5, 0, 5, 1}), "both row 0 and row 1"));
  EXPECT_TRUE(IsInvalid(hash({5}), "no row"));
}

TEST(Remap, HasADefaultRowOnlyAmongTheRowsOfAKeyedTable) {
  const Ids keys = {4, 5, 6};
  const Table keyed = Must(WithKeys(Small("t"), keys));
  for (const int64_t row : {int64_t{-1}, int64_t{3}, int64_t{1} << 32}) {
    EXPECT_TRUE(IsInvalid(WithDefaultRow(keyed, row).status(), R"(table "t": its default row)"));
  }
  EXPECT_TRUE(IsInvalid(WithDefaultRow(Small("t"), 0).status(), "only a keyed table"));
  EXPECT_EQ(Must(WithKeys(Must(WithDefaultRow(keyed, 2)), keys)).layout.remap.default_row, kNoRow);
}

}  // namespace
}  // namespace tbe::test
