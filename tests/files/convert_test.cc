// Quantizing and importing checkpoints.
#include "tbe/file/convert.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "tbe/file/check_packed.h"
#include "tbe/file/quantize_table.h"
#include "tests/files/files.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Quantizing = InEmptyDirectory;
using Importing = InEmptyDirectory;

constexpr char kWeight[] = "sparse.embedding_bags.t.weight";

absl::StatusOr<ConvertReport> Quantize(const std::string& input, QuantizeFileOptions options = {}) {
  options.format.others = RowFormat::kInt4;
  return QuantizeCheckpoint(input, "m", options);
}

absl::Status Import(const Tensors& tensors, Producer from, RowFormat format,
                    std::optional<int> dim = std::nullopt) {
  WriteTensors("in", tensors);
  ImportOptions options;
  options.from = from;
  options.format.others = format;
  options.dim.others = dim;
  return ImportCheckpoint("in", "m", options).status();
}

Table Loaded(const std::string& name) {
  const Model model = Must(Model::Load("m"));
  return model.tables()[model.Find(name).value()];
}

// Bytes `from` up to `to` of each row of `table`, then zeros up to `width`.
Tensor Columns(const Table& table, int from, int to, int width) {
  Tensor tensor = {"U8", {table.layout.rows, width}, ""};
  for (uint32_t row = 0; row < table.layout.rows; ++row) {
    tensor.bytes.append(table.layout.row(row) + from, table.layout.row(row) + to);
    tensor.bytes.append(width - (to - from), '\0');
  }
  return tensor;
}

Tensor HeaderLast(const Table& table) {
  const int width = table.layout.stride;
  const int header = TraitsOf(table.layout.format).header_bytes;
  Tensor tensor = Columns(table, 0, width, width);
  for (auto row = tensor.bytes.begin(); row != tensor.bytes.end(); row += width) {
    std::rotate(row, row + header, row + width);
  }
  return tensor;
}

std::vector<float> RandomValues(int count) {
  Random random(1);
  std::vector<float> values(count);
  for (float& value : values) value = random.Signed();
  return values;
}

Table RandomTable(RowFormat format, int rows, int dim) {
  return Must(QuantizeTable("t", {RandomValues(rows * dim).data(), rows, dim}, {format}));
}

TEST_F(Quantizing, StreamsTheBytesOfTheQuantizerInMemory) {
  const std::vector<float> values = RandomValues(40000 * 65);
  WriteTensors("in", {{"a", {"U8", {1}, "x"}}, {"t", F32({40000, 65}, values)}});
  QuantizeFileOptions options;
  options.threads = 3;
  std::vector<int64_t> left;
  options.progress = [&](int64_t done, int64_t total) { left.push_back(total - done); };
  const ConvertReport report = Must(Quantize("in", options));
  QuantizationError error;
  EXPECT_TRUE(RowsOf(Loaded("t")) ==
              RowsOf(Must(QuantizeTable("t", {values.data(), 40000, 65}, {}, &error))));
  EXPECT_NEAR(report.tables.at(0).error.relative(), error.relative(), 1e-12);
  EXPECT_EQ(report.tables.at(0).error.worst_row, error.worst_row);
  EXPECT_EQ(left.size(), 2);
  EXPECT_EQ(left.back(), 0);
}

TEST_F(Quantizing, TakesFloatMatricesAndListsTheRest) {
  WriteTensors("in", {{"bf16", {"BF16", {1, 2}, FromHex("00 00 70 41")}},
                      {"bias", F32({1}, {0})},
                      {"empty", F32({0, 8}, {})},
                      {"f16", {"F16", {1, 2}, FromHex("80 4b 00 3c")}},
                      {"ids", {"I32", {1, 1}, "1234"}},
                      {"mlp", F32({1, 1}, {NAN})}});
  QuantizeFileOptions options;
  options.format.named["f16"] = RowFormat::kFp8;
  options.select = [](absl::string_view key) { return key != "mlp"; };
  const ConvertReport report = Must(Quantize("in", options));
  EXPECT_EQ(ValuesOf(Loaded("bf16")), (std::vector<float>{0, 15}));
  EXPECT_EQ(RowsOf(Loaded("f16")), FromHex("57 38"));
  EXPECT_EQ(Loaded("empty").layout.dim, 8);
  ASSERT_EQ(report.left_out.size(), 3);
  EXPECT_EQ(report.left_out[0].reason, "F32 [1], not 2-D");

  const std::string model = ReadFile("m");
  EXPECT_TRUE(IsInvalid(Quantize("in").status(), R"(table "mlp": row 0 has a NaN)"));
  options.format.named["typo"] = RowFormat::kInt8;
  EXPECT_TRUE(IsInvalid(Quantize("in", options).status(), R"("typo", which is no table)"));
  WriteFile("copy", model);
  EXPECT_TRUE(IsInvalid(Quantize("copy").status(), "gives no tables"));
  EXPECT_TRUE(IsInvalid(QuantizeCheckpoint("in", "m", {}).status(), "no format"));
  EXPECT_EQ(ReadFile("m"), model);
  EXPECT_EQ(ListDirectory(), (std::set<std::string>{"copy", "in", "m"}));
}

TEST_F(Quantizing, TakesDoublesAndPassesOverATensorWithNoColumns) {
  const auto doubles = [](const std::vector<double>& values) {
    WriteTensors("in", {{"none", F32({2, 0}, {})}, {"t", {"F64", {2, 2}, BytesOf(values)}}});
    return Quantize("in");
  };
  const ConvertReport report = Must(doubles({0, 15, 16, 1}));
  EXPECT_EQ(ValuesOf(Loaded("t")), (std::vector<float>{0, 15, 16, 1}));
  EXPECT_EQ(report.left_out.at(0).reason, "F32 [2, 0], no columns");
  EXPECT_TRUE(IsInvalid(doubles({0, 1, 2, 1e300}).status(), "row 1 has 1e+300"));
  EXPECT_TRUE(IsInvalid(doubles({0, 1, 2, NAN}).status(), "row 1 has a NaN"));
  EXPECT_TRUE(IsInvalid(doubles({0, 1e-300, 0, 0}).status(), "too small for fp32"));
}

TEST_F(Quantizing, NeverLeavesOutWhatSeemsToBeASelectedTable) {
  const Tensor table = F32({3, 4}, SmallValues());
  QuantizeFileOptions all;
  all.select = [](absl::string_view) { return true; };
  QuantizeFileOptions only_t;
  only_t.select = [](absl::string_view key) { return key == "t"; };
  for (const std::string dtype : {"F8_E4M3", "U8", "I8"}) {
    WriteTensors("in", {{"t", table}, {"u", {dtype, {1, 2}, "xy"}}});
    EXPECT_TRUE(IsInvalid(Quantize("in", all).status(), R"(tensor "u" is )" + dtype));
    EXPECT_OK(Quantize("in", only_t).status());
  }
  WriteTensors("in", {{"embeddings.t.weight", table}});
  ImportOptions options = {all, Producer::kTorchRec};
  options.format.others = RowFormat::kInt4;
  EXPECT_TRUE(
      IsInvalid(ImportCheckpoint("in", "m", options).status(), "not packed rows. Quantize"));
}

TEST_F(Quantizing, JudgesWhatAFormatLosesOverTheWholeTable) {
  constexpr int kRows = 40000;  // several chunks
  const auto with_small_rows = [](int small) {
    std::vector<float> values = RandomValues(kRows * 64);
    for (int i = 0; i < small * 64; ++i) values[i] *= 7e-4F;
    WriteTensors("in", {{"t", F32({kRows, 64}, values)}});
    QuantizeFileOptions options;
    options.format.named["t"] = RowFormat::kFp8;
    return Quantize("in", options).status();
  };
  EXPECT_TRUE(IsInvalid(with_small_rows(kRows / 2 + 1), "20001 of 40000 rows"));
  EXPECT_EQ(ListDirectory(), std::set<std::string>{"in"});
  EXPECT_OK(with_small_rows(kRows / 2));
}

TEST_F(Quantizing, TakesRemapsOfAnyIntegerType) {
  WriteTensors("in", {{"t", F32({3, 4}, SmallValues())}});
  QuantizeFileOptions options;
  options.remaps = "remaps";
  const auto with_remap = [&](const Tensor& remap) {
    WriteTensors("remaps", {{"t", remap}});
    return Quantize("in", options).status();
  };
  ASSERT_OK(with_remap({"U32", {1, 2}, BytesOf<uint32_t>({UINT32_MAX, 2})}));
  EXPECT_EQ(FindRow(Loaded("t").layout, UINT32_MAX), 2);
  ASSERT_OK(with_remap({"I16", {2}, BytesOf<int16_t>({-1, 1})}));
  EXPECT_EQ(FindRow(Loaded("t").layout, 0), kNoRow);
  EXPECT_TRUE(IsOutOfRange(with_remap({"U64", {1, 2}, BytesOf<uint64_t>({UINT64_MAX, 2})}),
                           "18446744073709551615"));
  ASSERT_OK(with_remap({"U64", {1, 2}, BytesOf<uint64_t>({UINT64_MAX - 1, 2})}));
  EXPECT_EQ(FindRow(Loaded("t").layout, -2), 2);
  ASSERT_OK(with_remap({"I32", {1, 2}, BytesOf<int32_t>({INT32_MIN, 1})}));
  EXPECT_EQ(FindRow(Loaded("t").layout, INT32_MIN), 1);
  EXPECT_TRUE(IsInvalid(with_remap(F32({1}, {0})), "not integers"));
}

TEST_F(Quantizing, StoresFeaturesAndDefaultRowsOrRefusesThemBeforeReadingARow) {
  WriteTensors("in", {{"k", F32({3, 4}, SmallValues())}, {"t", F32({3, 4}, SmallValues())}});
  WriteTensors("remaps", {{"k", {"I64", {1, 2}, BytesOf<int64_t>({-9, 1})}}});
  QuantizeFileOptions options;
  options.remaps = "remaps";
  options.features = {{"t", Pooling::kMax}, {"k"}};
  options.default_rows = {{"k", 2}};
  EXPECT_EQ(Must(Quantize("in", options)).tables[0].layout.remap.default_row, 2);
  EXPECT_EQ(Loaded("k").layout.remap.default_row, 2);
  EXPECT_TRUE(Must(Model::Load("m")).features() == options.features);

  options.progress = [](int64_t, int64_t) { ADD_FAILURE() << "it has read rows"; };
  const auto with_default_row = [&](const char* table, int64_t row) {
    options.default_rows = {{table, row}};
    return Quantize("in", options).status();
  };
  EXPECT_TRUE(IsInvalid(with_default_row("z", 0), R"(a default row is given for "z")"));
  EXPECT_TRUE(IsInvalid(with_default_row("t", 0), R"(table "t": only a keyed table)"));
  EXPECT_TRUE(IsInvalid(with_default_row("k", 3), "outside its 3 rows"));
  options.features[1].modulo = true;
  EXPECT_TRUE(IsInvalid(with_default_row("k", 0), "feature 1: modulo"));
}

TEST_F(Quantizing, RefusesACheckpointThatChangesWhileItIsRead) {
  WriteTensors("in", {{"a", F32({3, 4}, SmallValues())}, {"b", F32({3, 4}, SmallValues())}});
  std::filesystem::last_write_time("in", {});
  QuantizeFileOptions options;
  options.threads = 1;
  options.progress = [](int64_t, int64_t) {
    std::fstream("in", std::ios::in | std::ios::out | std::ios::binary).seekp(-1, std::ios::end)
        << '\0';
  };
  EXPECT_TRUE(IsError(Quantize("in", options).status(), absl::StatusCode::kDataLoss, "changed"));
  EXPECT_EQ(ListDirectory(), std::set<std::string>{"in"});
}

TEST_F(Quantizing, ReadsShardsThroughTheirIndexOrDirectory) {
  const Tensor small = F32({3, 4}, SmallValues());
  WriteTensors("whole", {{"a", small}, {"b", small}});
  Must(Quantize("whole"));
  const std::string expected = ReadFile("m");
  std::filesystem::create_directory("d");
  WriteTensors("d/1.safetensors", {{"b", small}});
  WriteTensors("d/2.safetensors", {{"a", small}});
  EXPECT_TRUE(IsInvalid(Quantize("d").status(), "name the one to read"));
  const auto with_index = [](const std::string& map, const char* input = "d") {
    WriteFile("d/model.safetensors.index.json",
              "\xEF\xBB\xBF{\"metadata\": {\"total_size\": 96},\r\n\"weight_map\": {" + map + "}}");
    return Quantize(input).status();
  };
  for (const char* input : {"d", "d/model.safetensors.index.json"}) {
    ASSERT_OK(with_index(R"("b": "1.safetensors", "a": "2.safetensors")", input));
    EXPECT_EQ(ReadFile("m"), expected);
  }
  std::filesystem::remove("m");
  std::filesystem::create_hard_link("d/2.safetensors", "m");
  EXPECT_TRUE(IsInvalid(Quantize("d").status(), "would be lost"));
  EXPECT_TRUE(IsInvalid(with_index(R"("a": "1.safetensors")"), R"(has no tensor "a")"));
  EXPECT_TRUE(IsInvalid(with_index(R"("a": "../whole")"), "beside the index"));
  EXPECT_TRUE(
      IsError(with_index(R"("a": "3.safetensors")"), absl::StatusCode::kNotFound, "3.safe"));
}

TEST_F(Importing, GivesOneFileWhicheverWayTheRowsWereLaidOut) {
  for (const RowFormat format : {RowFormat::kInt2, RowFormat::kInt4, RowFormat::kInt8}) {
    const Table table = RandomTable(format, 33000, 32);
    const int width = table.layout.stride;
    ASSERT_OK(Must(Model::FromTables({table})).Save("m"));
    const std::string expected = ReadFile("m");
    const auto expect_same = [&](const absl::Status& status) {
      ASSERT_OK(status);
      EXPECT_TRUE(ReadFile("m") == expected) << TraitsOf(format).name;
    };
    expect_same(Import({{kWeight, Columns(table, 0, width, width)}}, Producer::kTorchRec, format));
    expect_same(Import({{kWeight, Columns(table, 0, width, (width + 15) / 16 * 16)}},
                       Producer::kTorchRec, format, 32));
    expect_same(
        Import({{"embeddings.t.weight", Columns(table, 4, width, width - 4)},
                {"embeddings.t.weight_qscale", Columns(table, 0, 2, 2)},
                {"embeddings.t.weight_qbias", {"F16", {33000, 1}, Columns(table, 2, 4, 2).bytes}},
                {"dense.weight", F32({1, 1}, {0})}},
               Producer::kTorchRec, format));
    if (format == RowFormat::kInt8) continue;
    expect_same(Import({{"t", HeaderLast(table)}}, Producer::kPyTorch, format));
  }
}

TEST_F(Importing, KeepsPyTorchsFloatScalesFromAnOddAddress) {
  const Table table = RandomTable(RowFormat::kInt8F32, 5, 3);
  ASSERT_OK(Import({{"a", {"U8", {1}, "x"}}, {"t", HeaderLast(table)}}, Producer::kPyTorch,
                   RowFormat::kInt8));
  EXPECT_EQ(Loaded("t").layout.format, RowFormat::kInt8F32);
  EXPECT_EQ(RowsOf(Loaded("t")), RowsOf(table));
}

TEST_F(Importing, NeverGuessesADim) {
  const Table table = RandomTable(RowFormat::kInt4, 2, 64);
  const Tensors padded = {{kWeight, Columns(table, 0, 36, 48)}};
  EXPECT_TRUE(IsInvalid(Import(padded, Producer::kTorchRec, RowFormat::kInt4),
                        "a dim from 58 to 88. Give it with --dim"));
  for (const int dim : {56, 89}) {
    EXPECT_TRUE(IsInvalid(Import(padded, Producer::kTorchRec, RowFormat::kInt4, dim), "given as"));
  }
  EXPECT_TRUE(IsInvalid(
      Import({{"t", HeaderLast(table)}}, Producer::kPyTorch, RowFormat::kInt4, 62), "have dim 64"));
  const Table halves = RandomTable(RowFormat::kFp16, 2, 5);
  const Tensors floats = {{kWeight, Columns(halves, 0, 10, 16)}};
  EXPECT_TRUE(IsInvalid(Import(floats, Producer::kTorchRec, RowFormat::kFp16), "from 1 to 8"));
  ASSERT_OK(Import(floats, Producer::kTorchRec, RowFormat::kFp16, 5));
  EXPECT_EQ(RowsOf(Loaded("t")), RowsOf(halves));
}

TEST_F(Importing, NeverTakesPaddingOfAnotherAlignmentForColumns) {
  const Table table = RandomTable(RowFormat::kInt8, 20, 64);
  const Tensors padded = {{kWeight, Columns(table, 0, 68, 72)}};
  EXPECT_TRUE(IsInvalid(Import(padded, Producer::kTorchRec, RowFormat::kInt8), "from 61 to 68"));
  ASSERT_OK(Import(padded, Producer::kTorchRec, RowFormat::kInt8, 64));
  EXPECT_EQ(RowsOf(Loaded("t")), RowsOf(table));
  for (const auto& [rows, width] : {std::pair(3, 72), std::pair(20, 128)}) {
    const Table few = RandomTable(RowFormat::kInt8, rows, 64);
    const Tensors wide = {{kWeight, Columns(few, 0, 68, width)}};
    ASSERT_OK(Import(wide, Producer::kTorchRec, RowFormat::kInt8, 64));
    EXPECT_EQ(RowsOf(Loaded("t")), RowsOf(few));
    EXPECT_TRUE(IsInvalid(Import(wide, Producer::kTorchRec, RowFormat::kInt8, 32), "given as 32"));
  }
  const Table zeros = Must(QuantizeTable("t", {std::vector<float>(20 * 64).data(), 20, 64}));
  ASSERT_OK(Import({{kWeight, Columns(zeros, 0, 36, 36)}}, Producer::kTorchRec, RowFormat::kInt4));
  EXPECT_EQ(Loaded("t").layout.dim, 64);
}

TEST_F(Importing, TakesInt8RowsThatEndInHalvesOnlyWithTheirDim) {
  for (const int rows : {8, 40000}) {
    const Table table = RandomTable(RowFormat::kInt8, rows, 32);
    const Tensors tensors = {{"t", HeaderLast(table)}};
    EXPECT_TRUE(IsInvalid(Import(tensors, Producer::kPyTorch, RowFormat::kInt8), "given --dim"));
    EXPECT_TRUE(
        IsInvalid(Import({{kWeight, HeaderLast(table)}}, Producer::kTorchRec, RowFormat::kInt8, 32),
                  "--from=pytorch"));
    ASSERT_OK(Import(tensors, Producer::kPyTorch, RowFormat::kInt8, 32));
    EXPECT_EQ(Loaded("t").layout.format, RowFormat::kInt8);
    EXPECT_TRUE(RowsOf(Loaded("t")) == RowsOf(table));
  }
  // A dim that is 4 too large must not turn PyTorch's own rows into garbage.
  EXPECT_TRUE(IsInvalid(Import({{"t", HeaderLast(RandomTable(RowFormat::kInt8F32, 8, 32))}},
                               Producer::kPyTorch, RowFormat::kInt8, 36),
                        "scale"));
}

TEST(CheckPackedRows, RefusesRowsThatEndInTheirHeaderAndPassesTheRest) {
  Random random(2);
  for (int trial = 0; trial < 800; ++trial) {
    const RowFormat format = kRowFormats[trial % 4];
    const int rows = random.Between(16, 100);
    const int dim = random.Pick({16, 64, 100});
    std::vector<float> values(rows * dim);
    for (float& value : values) value = random.Signed() + random.Signed();
    Table table = Must(QuantizeTable("t", {values.data(), rows, dim}, {format}));
    const Tensor turned = HeaderLast(table);
    table.layout.data = reinterpret_cast<const uint8_t*>(turned.bytes.data());
    ASSERT_TRUE(IsInvalid(CheckPackedRows(table.layout), "--from=pytorch")) << trial;
    std::fill_n(values.begin(), dim, 0.3F);  // which gives a scale that is not positive
    ASSERT_OK(
        CheckPackedRows(Must(QuantizeTable("t", {values.data(), rows, dim}, {format})).layout));
  }
}

// One large column makes all other codes small, and small codes look like a positive scale.
TEST(CheckPackedRows, TellsTheLayoutsApartInTablesWithALargeColumnOrOneSign) {
  constexpr int kRows = 200;
  constexpr int kDim = 64;
  Random random(3);
  for (int trial = 0; trial < 400; ++trial) {
    const RowFormat format = kRowFormats[1 + trial % 3];
    std::vector<float> values(kRows * kDim);
    for (float& value : values) value = 0.05F * (random.Signed() + random.Signed());
    const int column = random.Between(0, kDim - 1);
    const auto height = static_cast<float>(random.Pick({1, 2, -1}));
    for (int row = 0; row < kRows; ++row) values[row * kDim + column] += height;
    Table table = Must(QuantizeTable("t", {values.data(), kRows, kDim}, {format}));
    ASSERT_OK(CheckPackedRows(table.layout)) << trial;
    const Tensor turned = HeaderLast(table);
    table.layout.data = reinterpret_cast<const uint8_t*>(turned.bytes.data());
    ASSERT_TRUE(IsInvalid(CheckPackedRows(table.layout), "--from=pytorch")) << trial;
    for (float& value : values) value += 3;
    ASSERT_OK(
        CheckPackedRows(Must(QuantizeTable("t", {values.data(), kRows, kDim}, {format})).layout))
        << trial;
  }
}

TEST(CheckPackedRows, SamplesAHugeTableUpToItsLastRow) {
  constexpr int64_t kRows = 1 << 20;
  std::vector<uint8_t> rows(kRows * 68);
  const TableLayout layout = {rows.data(), kRows, 64, 68, RowFormat::kInt8};
  EXPECT_OK(CheckPackedRows(layout));
  rows[(kRows - 1) * 68 + 1] = 0x7C;
  EXPECT_TRUE(IsInvalid(CheckPackedRows(layout), "row 1048575 has the scale inf"));
}

TEST_F(Importing, KeepsTablesOfOneNameApart) {
  const Tensor rows = Columns(RandomTable(RowFormat::kInt4, 2, 4), 0, 6, 6);
  ASSERT_OK(Import({{"a.embedding_bags.t.weight", rows},
                    {"b.embeddings.t.weight", rows},
                    {"b.embeddings.映画.weight", rows}},
                   Producer::kTorchRec, RowFormat::kInt4));
  for (const char* name : {"a.embedding_bags.t", "b.embeddings.t", "映画"}) {
    EXPECT_EQ(RowsOf(Loaded(name)), rows.bytes);
  }
}

TEST_F(Importing, RefusesRowsThatAreNotWhatTheyAreSaidToBe) {
  const Tensor rows = {"U8", {1, 6}, FromHex("ff ff 00 00 00 00")};
  const Tensor scale = {"F16", {1, 1}, FromHex("00 3c")};
  const std::string qscale = std::string(kWeight) + "_qscale";
  const std::string qbias = std::string(kWeight) + "_qbias";
  const auto from_torchrec = [](const Tensors& tensors, RowFormat format = RowFormat::kInt4) {
    return Import(tensors, Producer::kTorchRec, format);
  };
  EXPECT_TRUE(IsInvalid(from_torchrec({{kWeight, rows}}), R"(table "t": row 0 has the scale)"));
  EXPECT_TRUE(IsInvalid(from_torchrec({{kWeight, rows}}, RowFormat::kFp32), "no fp32 rows of 6"));
  EXPECT_TRUE(IsInvalid(from_torchrec({{kWeight, rows}, {qscale, scale}}), "weight_qbias"));
  EXPECT_TRUE(
      IsInvalid(from_torchrec({{kWeight, rows}, {qscale, scale}, {qbias, F32({1, 1}, {0})}}),
                "not F16 [1, 1]"));
  EXPECT_TRUE(IsInvalid(from_torchrec({{"t", rows}}), "gives no tables"));
  EXPECT_TRUE(IsInvalid(Import({{"t", rows}}, Producer::kPyTorch, RowFormat::kFp16), "not fp16"));
}

}  // namespace
}  // namespace tbe::test
