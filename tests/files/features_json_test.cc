// ParseFeatures and FeaturesToJson.
#include "tbe/file/features_json.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

using Features = std::vector<Feature>;

TEST(FeaturesJson, ReadsNamesAndObjectsAsEditorsSaveThem) {
  const std::string text =
      "[\"user\",\r\n"
      R"( {"modulo": true, "table": "映画", "max_length": 50, "pooling": "padded"},)"
      "\r\n\t"
      R"({"table": "", "pooling": "mean", "padding_id": 0, "position_weights": "w"},)"
      R"({"table": "a", "max_length": null, "padding_id": null, "modulo": false}])"
      "\r\n";
  const Features expected = {{"user"},
                             {"映画", Pooling::kPadded, 50, std::nullopt, true},
                             {"", Pooling::kMean, 0, 0, false, "w"},
                             {"a"}};
  EXPECT_EQ(Must(ParseFeatures(text)), expected);
  EXPECT_EQ(Must(ParseFeatures("\xEF\xBB\xBF" + text)), expected);
  EXPECT_EQ(FeaturesToJson(expected),
            R"(["user",{"table":"\u6620\u753b","pooling":"padded","max_length":50,"modulo":true},)"
            R"({"table":"","pooling":"mean","padding_id":0,"position_weights":"w"},"a"])");
  EXPECT_EQ(Must(ParseFeatures("[]")), Features{});
}

TEST(FeaturesJson, ReadsEveryPaddingIdExactly) {
  const std::pair<const char*, int64_t> cases[] = {{"9007199254740993", (int64_t{1} << 53) + 1},
                                                   {"-9223372036854775808", INT64_MIN},
                                                   {"9223372036854775807", INT64_MAX},
                                                   {"9223372036854775809", INT64_MIN + 1},
                                                   {"18446744073709551615", -1}};
  for (const auto& [text, id] : cases) {
    const std::string json = absl::StrCat(R"([{"table":"a","padding_id":)", text, "}]");
    EXPECT_EQ(Must(ParseFeatures(json))[0].padding_id, id) << text;
  }
}

TEST(FeaturesJson, GivesBackWhatItWrote) {
  Random random(1);
  const auto name = [&] {
    return random.Pick<std::string>({"", "a", "\"\\\n\x1B\x7F", std::string(1, '\0'), "é😀"});
  };
  Features features(300);
  for (Feature& feature : features) {
    feature = {name(),
               static_cast<Pooling>(random.Below(std::size(kPoolingNames))),
               random.Pick({0, 1, INT32_MAX}),
               std::nullopt,
               random.OneIn(2),
               name()};
    if (random.OneIn(2)) feature.padding_id = static_cast<int64_t>(random.Bits());
  }
  const std::string json = FeaturesToJson(features);
  EXPECT_EQ(Must(ParseFeatures(json)), features);
  for (const char c : json) ASSERT_TRUE(c >= ' ' && c <= '~');
  EXPECT_EQ(FeaturesToJson({{"caf\xE9"}}), R"(["caf\\xe9"])");
}

TEST(FeaturesJson, NamesTheItemAndTheKeyThatAreWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"3", "it must be a table's name"},
      {"null", "it must be a table's name"},
      {"{}", "it names no table"},
      {R"({"table":null})", "it names no table"},
      {R"({"table":1})", "its table must be"},
      {R"({"table":"a","maxlength":1})", R"(the key "maxlength" is unknown)"},
      {R"({"table":"a","pooling":"avg"})",
       R"(its pooling must be one of "sum", "mean", "max", "padded", "none", not "avg")"},
      {R"({"table":"a","pooling":0})", "its pooling must be"},
      {R"({"table":"a","max_length":-1})", "its max_length must be"},
      {R"({"table":"a","max_length":2147483648})", "its max_length must be"},
      {R"({"table":"a","max_length":"5"})", "its max_length must be"},
      {R"({"table":"a","max_length":true})", "its max_length must be"},
      {R"({"table":"a","padding_id":1e3})", "its padding_id must be"},
      {R"({"table":"a","padding_id":false})", "its padding_id must be"},
      {R"({"table":"a","padding_id":18446744073709551616})", "its padding_id must be"},
      {R"({"table":"a","padding_id":-9223372036854775809})", "its padding_id must be"},
      {R"({"table":"a","modulo":1})", "its modulo must be"},
      {R"({"table":"a","position_weights":[1]})", "its position_weights must be"}};
  for (const auto& [item, words] : cases) {
    EXPECT_TRUE(IsInvalid(ParseFeatures(absl::StrCat(R"(["a",)", item, "]")).status(),
                          absl::StrCat("feature 1: ", words)));
  }
}

TEST(FeaturesJson, RefusesWhatIsNoListOrIsTooLong) {
  const auto parse = [](const std::string& text) { return ParseFeatures(text).status(); };
  EXPECT_TRUE(IsInvalid(parse(R"({"table":"a"})"), "not a JSON list"));
  EXPECT_TRUE(IsInvalid(parse(R"([{"table":"a","table":"b"}])"), "occurs twice"));
  EXPECT_TRUE(IsInvalid(parse(std::string("[\0]\0", 4)), "UTF-8"));
  for (const char* text : {"", R"(["a",])", R"(["a"] ["b"])", "[\"caf\xE9\"]"}) {
    EXPECT_TRUE(IsInvalid(parse(text), "not valid JSON"));
  }
  EXPECT_OK(parse(FeaturesToJson(Features(kMaxFeatures))));
  EXPECT_TRUE(IsInvalid(parse(FeaturesToJson(Features(kMaxFeatures + 1))), "limit of 65536"));
}

}  // namespace
}  // namespace tbe::test
