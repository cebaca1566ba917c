// These test the command's files, flags and plain lookups.
#include "tests/files/command.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/internal/file/json.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TEST_F(Command, PoolsEachTableByDefault) {
  const Tensors request = {{"indices", I64({0, 1, 0, 1})}, {"offsets", I32({0, 0, 2, 4, 4})}};
  EXPECT_EQ(LookUp(request, "--pooling=sum"), Output({2, 5}, {0, 0, 0, 0, -1, 15, 1, 5, 19, 0}));
  EXPECT_EQ(LookUp(request, "--pooling mean --device=auto --threads=2"),
            Output({2, 5}, {0, 0, 0, 0, -0.5, 7.5, 0.5, 2.5, 9.5, 0}));
  EXPECT_TRUE(absl::StrContains(ReadFile("stderr"), "device auto picked"));
}

TEST_F(Command, GivesTheSameOutputUnderAnyPlacement) {
  const Tensors request = {{"indices", I64({0, 1, 0, 1})}, {"offsets", I32({0, 0, 2, 4, 4})}};
  for (const char* flags : {"--host_tables=a --gpu_cache=1.5M", "--gpu_budget=1GiB"}) {
    EXPECT_EQ(LookUp(request, absl::StrCat("--pooling=sum --device=auto ", flags)),
              Output({2, 5}, {0, 0, 0, 0, -1, 15, 1, 5, 19, 0}));
  }
}

TEST_F(Command, LeavesTablesOnDisk) {
  const Tensors request = {{"indices", I64({0, 1, 0, 1})}, {"offsets", I32({0, 0, 2, 4, 4})}};
  for (const char* flags : {"--disk_tables=a --host_cache=1M", "--host_budget=12 --no_verify"}) {
    EXPECT_EQ(LookUp(request, absl::StrCat("--pooling=sum --prometheus ", flags)),
              Output({2, 5}, {0, 0, 0, 0, -1, 15, 1, 5, 19, 0}));
    EXPECT_TRUE(absl::StrContains(ReadFile("stdout"), R"(table="a",residence="disk")"));
    EXPECT_TRUE(absl::StrContains(ReadFile("stderr"), R"(the disk tables in "m" are read)"));
  }
  EXPECT_TRUE(Exits(1, "lookup m request out --pooling=sum --disk_tables=z", "model lacks it"));
}

TEST_F(Command, TakesMisalignedTensorsAndWeightsOfAnyFloatType) {
  for (const Tensor& weights :
       {F32({1}, {0.5}), Tensor{"F64", {1}, BytesOf<double>({0.5})},
        Tensor{"F16", {1}, FromHex("00 38")}, Tensor{"BF16", {1}, FromHex("00 3f")},
        Tensor{"F8_E4M3", {1}, FromHex("30")}, Tensor{"F8_E5M2", {1}, FromHex("38")}}) {
    const Tensors request = {{"a byte", {"U8", {1}, "x"}},
                             {"indices", I64({1})},
                             {"lengths", I32({1})},
                             {"offsets", I64({0, 1})},
                             {"weights", weights}};
    EXPECT_EQ(LookUp(request, "--pooling=sum --features=a"), Output({1, 4}, {7.5, 0, 1.5, 2}));
  }
}

TEST_F(Command, WritesSequencesWholeOrByFeature) {
  const Tensors request = {{"indices", I32({1, 0, -1})}, {"lengths", I64({1, 2})}};
  EXPECT_EQ(LookUp(request, "--pooling=none --features=a,a"),
            Output({3, 4}, {15, 0, 3, 4, 0, 1, 2, 15, 0, 0, 0, 0}));
  EXPECT_EQ(LookUp(request, R"(--pooling=none --features='b\,c,a')"),
            (Tensors{{"output.0", F32({1, 1}, {-3})},
                     {"output.1", F32({2, 4}, {0, 1, 2, 15, 0, 0, 0, 0})}}));
  EXPECT_EQ(LookUp(request, R"(--pooling=none --features='b\,c' --dtype=bf16)"),
            (Tensors{{"output", {"BF16", {3, 1}, FromHex("40 c0 00 40 00 00")}}}));
}

TEST_F(Command, ServesEmptyRequests) {
  EXPECT_EQ(LookUp({{"indices", I32({})}, {"offsets", I32({0})}}, "--pooling=sum"),
            Output({0, 5}, {}));
  EXPECT_EQ(LookUp({{"indices", I32({})}, {"lengths", I32({})}}, "--pooling=none"),
            (Tensors{{"output.0", F32({0, 4}, {})}, {"output.1", F32({0, 1}, {})}}));
}

TEST_F(Command, SkipsAndCountsBadIdsOnlyWhenAsked) {
  const Tensors request = {{"indices", I64({1, 3, -2, (int64_t{1} << 32) + 1})},
                           {"lengths", I32({4})}};
  EXPECT_EQ(LookUp(request, "--pooling=sum --features=a --bad_ids=skip"),
            Output({1, 4}, {15, 0, 3, 4}));
  EXPECT_TRUE(absl::StrContains(ReadFile("stdout"), "skipped 3 bad ids"));
  EXPECT_TRUE(Exits(1, "lookup m request out --pooling=sum --features=a", "id 3 at position 1"));
}

TEST_F(Command, RefusesBadRequestsAndKeepsTheOldOutput) {
  const Tensor id = I32({0});
  const std::pair<Tensors, const char*> cases[] = {
      {{{"offsets", id}}, "no tensor named indices"},
      {{{"indices", id}}, "offsets or lengths"},
      {{{"indices", F32({1}, {0})}, {"lengths", id}}, "not 1-D I32 or I64"},
      {{{"indices", id}, {"offsets", I32({})}}, "offsets is empty"},
      {{{"indices", id}, {"offsets", I32({0, 1})}}, "multiple of 2"},
      {{{"indices", id}, {"offsets", I64({0, INT64_MAX, 1})}}, "only 1 ids"},
      {{{"indices", id}, {"lengths", I64({INT64_MAX, INT64_MAX})}}, "lengths[0]"},
      {{{"indices", id}, {"lengths", I32({})}}, "1 ids"},
      {{{"indices", id}, {"lengths", I32({0, 1})}, {"offsets", I32({0, 1, 1})}}, "disagree"},
      {{{"indices", id}, {"lengths", I32({0, 1})}, {"weights", F32({0}, {})}}, "each of the 1 ids"},
      {{{"indices", id}, {"lengths", I32({0, 1})}, {"weights", F32({1}, {1})}}, "takes none"},
      {{{"indices", id}, {"lengths", I32({0, 1})}, {"per_sample_weights", id}}, "named weights"},
  };
  WriteFile("out", "old");
  for (const auto& [request, words] : cases) {
    WriteTensors("request", request);
    EXPECT_TRUE(Exits(1, "lookup m request out --pooling=none", words));
  }
  WriteTensors("request", {{"indices", id}, {"lengths", I32({0, 1})}});
  EXPECT_TRUE(Exits(1, "lookup m request out --pooling=sum --features=a,z", R"(no table "z")"));
  EXPECT_TRUE(Exits(1, "lookup in request out --pooling=sum", "no tbe model"));
  EXPECT_TRUE(Exits(1, "lookup m request ./m --pooling=sum", "would be lost"));
  EXPECT_TRUE(Exits(1, "quantize in in --format=int4", "would be lost"));
  EXPECT_EQ(ReadFile("out"), "old");
}

TEST_F(Command, ReplacesAnotherKindOfFileOnlyWithForce) {
  const std::string checkpoint = ReadFile("in");
  const std::string model = ReadFile("m");
  WriteFile("shard-1.safetensors", checkpoint);
  WriteFile("shard-2.safetensors", checkpoint);
  EXPECT_TRUE(Exits(1, "quantize *.safetensors --format=int4", "--force"));
  EXPECT_EQ(ReadFile("shard-2.safetensors"), checkpoint);

  WriteTensors("packed", {{"a", {"U8", {1, 5}, FromHex("21 00 3c 00 00")}}});
  LookUp({{"indices", I32({0})}, {"lengths", I32({1, 0})}}, "--pooling=sum");
  const std::string output = ReadFile("out");
  const std::pair<std::string, std::string> writers[] = {
      {"quantize in x --format=int4", model},
      {"import packed x --from=pytorch --format=int4", model},
      {"lookup m request x --pooling=sum", output}};
  for (const auto& [call, own_kind] : writers) {
    for (const std::string& old :
         {checkpoint, model, output, ReadFile("request"), std::string("notes"), std::string()}) {
      WriteFile("x", old);
      if (old.empty() || old == own_kind) {
        EXPECT_TRUE(Exits(0, call));
        continue;
      }
      EXPECT_TRUE(Exits(1, call, "so it is not replaced"));
      EXPECT_EQ(ReadFile("x"), old);
      EXPECT_TRUE(Exits(0, call + " --force"));
      EXPECT_NE(ReadFile("x"), old);
    }
  }
  EXPECT_TRUE(Exits(1, "quantize in in --format=int4 --force", "would be lost"));
}

TEST_F(Command, NeedsTheFeaturesWhereTheirOrderIsInDoubt) {
  WriteTensors("in", {{"cat_2", F32({1, 1}, {2})}, {"cat_10", F32({1, 1}, {10})}});
  ASSERT_TRUE(Exits(0, "quantize in m --format=int4"));
  const Tensors request = {{"indices", I32({0, 0})}, {"lengths", I32({1, 1})}};
  EXPECT_EQ(LookUp(request, "--pooling=sum --features=cat_2,cat_10"), Output({1, 2}, {2, 10}));
  EXPECT_TRUE(Exits(1, "lookup m request out --pooling=sum", "pass --features=cat_2,cat_10\n"));
  EXPECT_TRUE(Exits(0, "inspect m", "--features=cat_2,cat_10\n"));

  const Model loaded = Must(Model::Load("m"));
  std::vector<Table> tables = {loaded.tables()[0], loaded.tables()[1]};
  tables[0].name = "user's";
  tables[1].name = "a,b";
  ASSERT_OK(Must(Model::FromTables(tables)).Save("m"));
  const std::string flag = R"(--features=$'user\'s,a\\,b')";
  EXPECT_TRUE(Exits(1, "lookup m request out --pooling=none", flag));
  WriteFile("script", absl::StrCat("'", DataPath("cli/tbe"), "' lookup m request out ", flag,
                                   " --pooling=sum >stdout"));
  ASSERT_EQ(std::system("bash script"), 0);  // NOLINT(bugprone-command-processor)
  EXPECT_EQ(ReadTensors("out"), Output({1, 2}, {10, 2}));
}

TEST_F(Command, TakesTheUsualSpellingsOfFormatsAndTypes) {
  const std::string model = ReadFile("m");
  ASSERT_TRUE(Exits(0, "quantize in m --format=INT4 --method=MinMax"));
  EXPECT_EQ(ReadFile("m"), model);
  EXPECT_TRUE(Exits(0, "quantize in n --format=Float16", "fp16"));
  const std::pair<const char*, const char*> types[] = {{"fp16", "F16"},      {"float16", "F16"},
                                                       {"F16", "F16"},       {"float32", "F32"},
                                                       {"bfloat16", "BF16"}, {"FP32", "F32"}};
  for (const auto& [name, dtype] : types) {
    const Tensors out = LookUp({{"indices", I32({0})}, {"lengths", I32({1, 0})}},
                               absl::StrCat("--pooling=SUM --device=CPU --dtype=", name));
    EXPECT_EQ(out.at("output").dtype, dtype);
  }
  EXPECT_TRUE(Exits(2, "lookup m request out --pooling=sum --dtype=int8", "--dtype must be"));
}

TEST_F(Command, TakesIntegersOfAnyType) {
  for (const Tensor& one :
       {Tensor{"U64", {1}, BytesOf<uint64_t>({1})}, Tensor{"U32", {1}, BytesOf<uint32_t>({1})},
        Tensor{"I16", {1}, BytesOf<int16_t>({1})}, Tensor{"U8", {1}, "\1"}}) {
    EXPECT_EQ(LookUp({{"indices", one}, {"lengths", one}}, "--pooling=sum --features=a"),
              Output({1, 4}, {15, 0, 3, 4}));
  }
  EXPECT_EQ(
      LookUp({{"indices", {"F64", {0}, ""}}, {"lengths", I32({0})}}, "--pooling=sum --features=a"),
      Output({1, 4}, {0, 0, 0, 0}));
  // An unsigned id of all ones is not the id -1 of a pruned row.
  const std::pair<Tensor, const char*> largest[] = {
      {{"U32", {1}, BytesOf<uint32_t>({UINT32_MAX})}, "4294967295"},
      {{"U64", {1}, BytesOf<uint64_t>({UINT64_MAX})}, "18446744073709551615"}};
  for (const auto& [id, text] : largest) {
    LookUp({{"indices", id}, {"lengths", I32({1})}}, "--pooling=sum --features=a --bad_ids=skip");
    EXPECT_TRUE(absl::StrContains(ReadFile("stdout"), "skipped 1 bad ids"));
    EXPECT_TRUE(Exits(1, "lookup m request out --pooling=sum --features=a", text));
  }
}

TEST_F(Command, SumsUpWhatItLeavesOut) {
  Tensors checkpoint = {{"embed", {"F64", {1, 1}, BytesOf<double>({1})}}};
  for (int layer = 0; layer < 100; ++layer) {
    checkpoint[absl::StrCat(layer, ".weight")] = F32({1, 1}, {1});
    checkpoint[absl::StrCat(layer, ".bias")] = F32({1}, {1});
  }
  WriteTensors("in", checkpoint);
  ASSERT_TRUE(Exits(0, "quantize in m --format=int4 --tables=embed",
                    "left out 97 more: not 2-D\nleft out 97 more: not selected\n"));
  const std::string printed = ReadFile("stdout");
  EXPECT_EQ(std::count(printed.begin(), printed.end(), '\n'), 10);
}

TEST_F(Command, RefusesAnOutputLargerThanMemory) {
  WriteTensors("in", {{"wide", F32({0, kMaxDim}, {})}});
  ASSERT_TRUE(Exits(0, "quantize in m --format=int2"));
  constexpr int64_t kBags = 1 << 25;  // 2 TiB of zeros
  const std::string end = absl::StrCat(kBags * 4);
  WriteRaw("request",
           absl::StrCat(R"({"indices":{"dtype":"I32","shape":[0],"data_offsets":[0,0]},)",
                        R"("lengths":{"dtype":"I32","shape":[)", kBags, R"(],"data_offsets":[0,)",
                        end, "]}}"));
  std::filesystem::resize_file("request", std::filesystem::file_size("request") + kBags * 4);
  EXPECT_TRUE(Exits(1, "lookup m request out --pooling=sum", "the output needs 2.0 TiB"));
}

TEST_F(Command, SelectsTablesAndTheirFormats) {
  WriteTensors(
      "in",
      {{"t1\x1B[2J", F32({1, 2}, {1, 17})}, {"t2", F32({1, 1}, {1})}, {"u", F32({1, 1}, {1})}});
  ASSERT_TRUE(
      Exits(0, R"(quantize in m --tables='t\d' --format=fp8,t2=int8 --method=search)", "0.05872"));
  EXPECT_FALSE(absl::StrContains(ReadFile("stdout"), '\x1B'));
  ASSERT_TRUE(Exits(0, "inspect m", "t1\\033[2J"));
  ASSERT_TRUE(Exits(0, "inspect --json m"));
  const Json json = Must(ParseJson(ReadFile("stdout")));
  const std::vector<Json>& tables = json.Find("tables", Json::Kind::kArray)->children;
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(tables[0].Find("name", Json::Kind::kString)->text, "t1\x1B[2J");
  EXPECT_EQ(tables[0].Find("format", Json::Kind::kString)->text, "fp8");
  EXPECT_EQ(tables[1].Find("stride", Json::Kind::kCount)->count, 5);
  EXPECT_TRUE(Exits(1, "quantize in m --tables=z --format=int4", "gives no tables"));
}

TEST_F(Command, MatchesAVeryLongKey) {
  WriteTensors("in", {{std::string(200000, 'x'), F32({1, 1}, {1})}});
  EXPECT_TRUE(Exits(0, "quantize in m --tables='^(x|y)*$' --format=int4"));
  EXPECT_TRUE(Exits(1, "quantize in m --tables='(x+x+)+y' --format=int4", "not selected"));
}

TEST_F(Command, MatchesOrRefusesAnyPattern) {
  const auto with = [](const std::string& pattern) {
    return absl::StrCat("quantize in m --format=int4 --tables='", pattern, "'");
  };
  EXPECT_TRUE(Exits(0, with("^(?!a)"), R"(left out "a")"));
  EXPECT_TRUE(Exits(0, with("^c|a$"), R"(left out "b,c")"));
  EXPECT_TRUE(Exits(0, with("(x?){3000}a"), R"(left out "b,c")"));
  EXPECT_TRUE(Exits(2, with("(x?){15000}a"), "repeats too much"));
  EXPECT_TRUE(Exits(2, with("a)(b"), "no regular expression"));
  EXPECT_TRUE(Exits(2, with("*a*"), "any text is .*"));
}

TEST_F(Command, PrintsNoControlCharacterOfAName) {
  WriteTensors("in", {{"a\u009B\x7F", F32({1, 1}, {1})}});
  EXPECT_TRUE(Exits(0, "quantize in m --format=int4", R"(a\302\233\177)"));
  EXPECT_TRUE(Exits(0, "inspect m --json", R"("a\u009b\u007f")"));
}

TEST_F(Command, ImportsPrunedTables) {
  const Tensor rows = {"U8", {2, 5}, FromHex("21 00 3c 00 00  43 00 3c 00 00")};
  WriteTensors("in", {{"a", rows}, {"h", rows}});
  WriteTensors("remaps",
               {{"a", I32({-1, -1, 1})}, {"h", {"I64", {1, 2}, BytesOf<int64_t>({INT64_MAX, 0})}}});
  ASSERT_TRUE(
      Exits(0, "import in m --from=pytorch --format=int4 --dim=h=2 --remaps=remaps", "hash"));
  EXPECT_EQ(
      LookUp({{"indices", I64({2, 0, INT64_MAX, 0})}, {"lengths", I32({2, 2})}}, "--pooling=none"),
      Output({4, 2}, {3, 4, 0, 0, 1, 2, 0, 0}));
  EXPECT_TRUE(Exits(1, "import in m --from=pytorch --format=int4 --tables=a --remaps=remaps",
                    R"(remap is given for "h")"));
}

TEST_F(Command, ExplainsItselfAndWrongCalls) {
  for (const std::string command : {"", "quantize", "import", "inspect", "lookup"}) {
    EXPECT_TRUE(Exits(0, command + " --help", "usage: tbe " + command));
    EXPECT_TRUE(Exits(2, command));
  }
  const std::pair<const char*, const char*> cases[] = {
      {"train", "unknown command"},
      {"publish m", "MODEL ADDRESS"},
      {"lookup m r o --pooling=sum --host_tables=a", "needs --device=cuda"},
      {"lookup m r o --pooling=sum --device=auto --gpu_budget=-1", "count of bytes"},
      {"lookup m r o --pooling=sum --device=auto --gpu_cache=1GB", "count of bytes"},
      {"lookup m r o --pooling=sum --device=auto --gpu_cache=nan", "count of bytes"},
      {"inspect m --yaml", R"(unknown flag "--yaml")"},
      {"quantize in m", "--format must be one of int2, int4"},
      {"quantize in m --format", "needs a value"},
      {"quantize in m --format=int3", R"(not "int3")"},
      {"quantize in m --format=int4 --format=int8", "twice"},
      {"quantize in m --format=int4 --tables='('", "no regular expression"},
      {"quantize in m --format=int4 --threads=-1", "--threads"},
      {"import in m --format=int4", "--from must be one of pytorch, torchrec"},
      {"import in m --format=int4 --from=torchrec --dim=0", "--dim"},
      {"lookup m r o --pooling=min", "--pooling must be one of sum, mean, max, padded, none"},
      {"lookup m r o --expand=0", "--expand must be one of true, false"},
      {"lookup m r o --features=a --features_file=f", "not both"},
      {"quantize in m --format=int4 --default_rows=0", "must name each table"},
      {"quantize in m --format=int4 --default_rows=a=-1", "the number of a row"},
      {"quantize in m --format=int4 --default_rows=a=0,a=1", "twice"},
      {"lookup m r o --pooling=sum --device=tpu", "--device"},
  };
  for (const auto& [arguments, words] : cases) EXPECT_TRUE(Exits(2, arguments, words));
}

}  // namespace
}  // namespace tbe::test
