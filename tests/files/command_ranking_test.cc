// These test the command with batch sizes, the options of features, and what a model stores.
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tbe/internal/file/json.h"
#include "tests/files/command.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// In the model "m", row k of "items" is (2k, 2k + 1), and "places" has the weights 10 and 100.
class RankingCommand : public Command {
 protected:
  void SetUp() override {
    Command::SetUp();
    WriteTensors("in", {{"items", F32({4, 2}, {0, 1, 2, 3, 4, 5, 6, 7})},
                        {"places", F32({2, 1}, {10, 100})},
                        {"users", F32({2, 1}, {-1, 500})}});
    ASSERT_TRUE(Exits(0, "quantize in m --format=fp32"));
  }

  static Tensor Matrix(int64_t rows, const std::vector<int32_t>& values) {
    return {"I32", {rows, static_cast<int64_t>(values.size()) / rows}, BytesOf(values)};
  }

  static Tensors OneBag(const std::vector<int64_t>& ids) {
    return {{"indices", I64(ids)}, {"lengths", I64({static_cast<int64_t>(ids.size())})}};
  }

  // This has one bag for "users", and three for "items".
  const Tensors request_ = {{"indices", I32({1, 0, 1, 2, 3})},
                            {"lengths", I32({1, 2, 1, 1})},
                            {"batch_sizes", I64({1, 3})}};
};

TEST_F(RankingCommand, WritesOneBagToEverySampleUnlessToldNotToExpand) {
  const std::string flags = "--features=users,items --device=auto --pooling=";
  EXPECT_EQ(LookUp(request_, flags + "sum"), Output({3, 3}, {500, 2, 4, 500, 4, 5, 500, 6, 7}));
  EXPECT_EQ(
      LookUp(request_, flags + "max --expand=False"),
      (Tensors{{"output.0", F32({1, 1}, {500})}, {"output.1", F32({3, 2}, {2, 3, 4, 5, 6, 7})}}));
  const Tensors rows = {{"output.0", F32({1, 1}, {500})},
                        {"output.1", F32({4, 2}, {0, 1, 2, 3, 4, 5, 6, 7})}};
  EXPECT_EQ(LookUp(request_, flags + "none"), rows);
  EXPECT_EQ(LookUp(request_, flags + "none --expand=false"), rows);
}

TEST_F(RankingCommand, GivesEachSampleTheBagOfItsInverseIndex) {
  const std::string flags = "--features=users,items --pooling=sum --device=auto";
  Tensors request = request_;
  request["inverse_indices"] = Matrix(2, {0, -1, 2, 0});
  EXPECT_EQ(LookUp(request, flags), Output({2, 3}, {500, 6, 7, 0, 2, 4}));
  request["inverse_indices"] = Matrix(2, {});
  EXPECT_EQ(LookUp(request, flags), Output({0, 3}, {}));
  request["inverse_indices"] = Matrix(2, {1, 1});
  EXPECT_EQ(LookUp(request, flags + " --bad_ids=skip"), Output({1, 3}, {0, 4, 5}));
  EXPECT_TRUE(absl::StrContains(ReadFile("stdout"), "skipped 1 bad ids"));
}

TEST_F(RankingCommand, RefusesBadBatchesAndKeepsTheOldOutput) {
  const std::pair<Tensors, const char*> cases[] = {
      {{{"batch_sizes", I32({})}}, "batch_sizes is empty"},
      {{{"batch_sizes", I32({4})}}, "there are 2 features"},
      {{{"batch_sizes", I32({1, 2})}}, "add up to 3"},
      {{{"batch_sizes", I32({5, -1})}}, "batch_sizes[1] is -1"},
      {{{"batch_sizes", I32({0, 4})}}, "may differ only with inverse_indices"},
      {{{"batch_sizes", F32({2}, {1, 3})}}, "not 1-D I32"},
      {{{"inverse_indices", I32({0, 0})}}, "not 2-D I32"},
      {{{"inverse_indices", Matrix(3, {0, 0, 0, 1, 0, 2})}}, "has 3 rows"},
      {{{"inverse_indices", Matrix(2, {0, 3})}}, "inverse_indices[1] is 3"},
  };
  WriteFile("out", "");
  for (auto [request, words] : cases) {
    request.insert(request_.begin(), request_.end());
    WriteTensors("request", request);
    EXPECT_TRUE(Exits(1, "lookup m request out --features=users,items --pooling=sum", words));
  }
  EXPECT_TRUE(Exits(1, "lookup m request out --features=users,items --pooling=none",
                    "takes no inverse_indices"));
  EXPECT_EQ(ReadFile("out"), "");
}

TEST_F(RankingCommand, AppliesEachOptionOfAFeaturesFile) {
  const struct {
    const char* options;
    std::vector<int64_t> ids;
    std::vector<float> row;
  } cases[] = {
      {R"("pooling": "max")", {1, 3, 2}, {6, 7}},
      {R"("max_length": 2)", {99, 1, 2}, {6, 8}},
      {R"("pooling": "padded", "max_length": 3)", {2, 1}, {4, 5, 2, 3, 0, 0}},
      {R"("modulo": true)", {-2, 401, -1}, {6, 8}},
      {R"("pooling": "mean", "padding_id": 0)", {0, 1, 0, 2}, {3, 4}},
      {R"("position_weights": "places")", {1, 2}, {420, 530}},
      {R"("pooling": "none")", {3}, {6, 7}},
  };
  for (const auto& [options, ids, row] : cases) {
    WriteFile("features", absl::StrCat(R"([{"table": "items", )", options, "}]"));
    EXPECT_EQ(LookUp(OneBag(ids), "--features_file=features --device=auto"),
              Output({1, static_cast<int64_t>(row.size())}, row))
        << options;
  }
}

TEST_F(RankingCommand, NumbersMixedOutputsInTheOrderOfTheFeatures) {
  WriteFile("features", R"([{"table": "items", "pooling": "none"}, "users"])");
  const Tensors request = {{"indices", I32({3, 1, 0, 1})}, {"lengths", I32({2, 2})}};
  EXPECT_EQ(LookUp(request, "--features_file=features --expand=false --device=auto"),
            (Tensors{{"output.0", F32({2, 2}, {6, 7, 2, 3})}, {"output.1", F32({1, 1}, {499})}}));
  EXPECT_TRUE(Exits(1, "lookup m request out --features_file=features", "`expand` to be false"));
}

TEST_F(RankingCommand, WritesFp8) {
  const Tensors request = {{"indices", I32({0, 1, 1})}, {"lengths", I32({2, 1})}};
  for (const std::string type : {"fp8", "float8_e4m3fn"}) {
    // These are -1, the 448 at which 500 saturates, 2 and 3. The second run replaces the output.
    EXPECT_EQ(LookUp(request, "--features=users,items --pooling=none --dtype=" + type),
              (Tensors{{"output.0", {"F8_E4M3", {2, 1}, FromHex("b8 7e")}},
                       {"output.1", {"F8_E4M3", {1, 2}, FromHex("40 44")}}}));
  }
}

TEST_F(RankingCommand, UsesStoredFeaturesAndNeverOverridesTheirPooling) {
  WriteTensors("request", request_);
  EXPECT_TRUE(Exits(2, "lookup m request out", "the model stores no features"));
  const std::string json = R"(["users",{"table":"items","pooling":"mean","max_length":2}])";
  WriteFile("features", json);
  ASSERT_TRUE(Exits(0, "quantize in m --format=fp32 --features_file=features"));
  EXPECT_EQ(LookUp(request_, ""), Output({3, 3}, {500, 1, 2, 500, 4, 5, 500, 6, 7}));
  EXPECT_TRUE(
      Exits(2, "lookup m request out --pooling=sum",
            R"(contradicts feature 1 (table "items") of the model, whose pooling is mean)"));
  EXPECT_TRUE(Exits(2, "lookup m request out --pooling=none", "contradicts feature 0"));
  EXPECT_TRUE(Exits(2, "lookup m request out --pooling=mean --features_file=features",
                    "of the features file, whose pooling is sum"));
  EXPECT_TRUE(Exits(2, "lookup m request out --features=users,items", "--pooling is missing"));
  EXPECT_EQ(LookUp(OneBag({1, 1, 1}), "--features=items --pooling=sum"), Output({1, 2}, {6, 9}));

  EXPECT_TRUE(Exits(0, "inspect m", "feature 0: \"users\"\nfeature 1: {\"table\":\"items\","));
  EXPECT_TRUE(absl::StrContains(ReadFile("stdout"), "format version 2"));
  EXPECT_TRUE(Exits(0, "inspect m --json", absl::StrCat(R"("features": )", json, "}")));
  EXPECT_EQ(Must(ParseJson(ReadFile("stdout"))).Find("version", Json::Kind::kCount)->count, 2);
}

TEST_F(RankingCommand, StoresAnOrderThatWouldBeInDoubt) {
  WriteTensors("in", {{"cat_2", F32({1, 1}, {2})}, {"cat_10", F32({1, 1}, {10})}});
  ASSERT_TRUE(Exits(0, "quantize in m --format=fp32 --features=cat_2,cat_10"));
  const Tensors request = {{"indices", I32({0, 0})}, {"lengths", I32({1, 1})}};
  EXPECT_EQ(LookUp(request, ""), Output({1, 2}, {2, 10}));
  EXPECT_EQ(LookUp(request, "--pooling=sum"), Output({1, 2}, {2, 10}));
}

TEST_F(RankingCommand, ReadsAFeaturesFileAsEditorsSaveIt) {
  const std::string clean = "[\n  {\"table\": \"items\",\n   \"pooling\": \"max\"}\n]\n";
  const std::string crlf = absl::StrReplaceAll(clean, {{"\n", "\r\n"}});
  for (const std::string& text : {clean, crlf, "\xEF\xBB\xBF" + crlf}) {
    WriteFile("features", text);
    EXPECT_EQ(LookUp(OneBag({2, 1}), "--features_file=features"), Output({1, 2}, {4, 5}));
  }
  std::string little, big;
  for (const char c : crlf) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  const std::pair<std::string, const char*> refused[] = {
      {"\xFF\xFE" + little, "UTF-16"},
      {"\xFE\xFF" + big, "UTF-16"},
      {little, "not JSON in UTF-8"},
      {"[\"caf\xE9\"]", "not valid JSON in UTF-8"},
      {"", "not valid JSON"},
      {"[]", "lists no features"},
      {R"([{"table": "items", "maxlength": 2}])", R"("maxlength" is unknown)"},
      {R"([{"table": "items", "pooling": "padded"}])", "needs a max_length"},
      {R"(["item"])", R"(no table "item")"},
  };
  const std::string model = ReadFile("m");
  for (const auto& [text, words] : refused) {
    WriteFile("features", text);
    EXPECT_TRUE(Exits(1, "lookup m request out --features_file=features", words));
    EXPECT_TRUE(Exits(1, "quantize in m --format=int4 --features_file=features", words));
  }
  EXPECT_EQ(ReadFile("m"), model);
  EXPECT_TRUE(Exits(1, "lookup m request out --features_file=absent", R"("absent")"));
}

TEST_F(RankingCommand, NeverOverwritesItsFeaturesFile) {
  WriteFile("features", R"(["items"])");
  WriteTensors("request", OneBag({0}));
  for (const std::string call :
       {"lookup m request features", "quantize in features --format=int4"}) {
    EXPECT_TRUE(Exits(1, call + " --features_file=./features --force", "would be lost"));
  }
  EXPECT_EQ(ReadFile("features"), R"(["items"])");
}

TEST_F(RankingCommand, ImportsDefaultRowsAndTakesKeysOfAll64Bits) {
  constexpr uint64_t kKey = UINT64_MAX - 1;
  constexpr uint64_t kMissing = uint64_t{1} << 63;
  WriteTensors("in", {{"h", {"U8", {2, 5}, FromHex("21 00 3c 00 00  43 00 3c 00 00")}}});
  WriteTensors("remaps", {{"h", {"U64", {1, 2}, BytesOf<uint64_t>({kKey, 0})}}});
  const std::string import = "import in m --from=pytorch --format=int4 --features=h ";
  ASSERT_TRUE(Exits(0, import + "--remaps=remaps --default_rows=h=1"));
  EXPECT_TRUE(Exits(0, "inspect m", "table \"h\" gives row 1 for a missing key\nfeature 0: \"h\""));
  EXPECT_TRUE(Exits(0, "inspect m --json", R"("default_row": 1})"));

  const Tensors request = {
      {"indices", {"U64", {3}, BytesOf<uint64_t>({kKey, kMissing, UINT64_MAX})}},
      {"lengths", I32({1, 1, 1})}};
  EXPECT_EQ(LookUp(request, "--bad_ids=skip --device=auto"), Output({3, 2}, {1, 2, 3, 4, 0, 0}));
  EXPECT_TRUE(
      absl::StrContains(ReadFile("stdout"), "skipped 1 bad ids\nmissing keys in table \"h\": 1"));
  EXPECT_TRUE(Exits(1, "lookup m request out", "18446744073709551615 at position 2"));

  EXPECT_TRUE(Exits(1, import + "--remaps=remaps --default_rows=h=2", "outside its 2 rows"));
  EXPECT_TRUE(Exits(1, import + "--remaps=remaps --default_rows=z=0", R"("z")"));
  EXPECT_TRUE(Exits(1, import + "--default_rows=h=0", "only a keyed table"));
}

TEST_F(RankingCommand, ShowsAModelWithNothingNewAsVersion1) {
  EXPECT_TRUE(Exits(0, "inspect m", "format version 1"));
  EXPECT_TRUE(Exits(0, "inspect m --json", "\"default_row\": null}\n], \"features\": []}"));
}

}  // namespace
}  // namespace tbe::test
