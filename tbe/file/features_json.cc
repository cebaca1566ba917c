#include "tbe/file/features_json.h"

#include <cstdint>
#include <iterator>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

using Kind = Json::Kind;

// Sets the field of `feature` that `member` names. A null leaves the field's default.
absl::Status SetField(const Json& member, Feature& feature) {
  const auto expect = [&](bool is_valid, absl::string_view what) {
    if (is_valid || member.kind == Kind::kNull) return absl::OkStatus();
    return InvalidArgument("its ", member.key, " must be ", what);
  };
  if (member.key == "table" || member.key == "position_weights") {
    (member.key == "table" ? feature.table : feature.position_weights) = member.text;
    return expect(member.kind == Kind::kString, "a table's name in quotes");
  }
  if (member.key == "pooling") {
    const std::optional<Pooling> pooling = PoolingNamed(member.text);
    feature.pooling = pooling.value_or(feature.pooling);
    return expect(pooling.has_value(),
                  absl::StrCat("one of \"", absl::StrJoin(kPoolingNames, "\", \""), "\"",
                               member.text.empty() ? "" : ", not " + Quoted(member.text)));
  }
  if (member.key == "max_length") {
    feature.max_length = static_cast<int32_t>(member.count);
    return expect(member.kind == Kind::kCount && member.count <= INT32_MAX,
                  absl::StrCat("an integer from 0 to ", INT32_MAX));
  }
  if (member.key == "padding_id") {
    if (member.kind == Kind::kCount || member.kind == Kind::kInteger) {
      feature.padding_id = member.count;
    }
    return expect(feature.padding_id.has_value(), "an integer of at most 64 bits");
  }
  if (member.key == "modulo") {
    feature.modulo = member.count != 0;
    return expect(member.kind == Kind::kBoolean, "true or false");
  }
  return InvalidArgument("the key ", Quoted(member.key),
                         " is unknown. The keys are table, pooling, max_length, padding_id, modulo "
                         "and position_weights");
}

absl::StatusOr<Feature> ParseItem(const Json& item) {
  if (item.kind == Kind::kString) return Feature{item.text};
  if (item.kind != Kind::kObject) {
    return InvalidArgument("it must be a table's name in quotes, or an object");
  }
  Feature feature;
  for (const Json& member : item.children) TBE_RETURN_IF_ERROR(SetField(member, feature));
  if (item.Find("table", Kind::kString) == nullptr) return InvalidArgument("it names no table");
  return feature;
}

void AppendItem(std::string* out, const Feature& feature) {
  std::string options;
  if (feature.pooling != Pooling::kSum) {
    const auto number = static_cast<size_t>(feature.pooling);
    absl::StrAppend(&options, R"(,"pooling":")",
                    number < std::size(kPoolingNames) ? kPoolingNames[number] : "unknown", "\"");
  }
  if (feature.max_length != 0) absl::StrAppend(&options, R"(,"max_length":)", feature.max_length);
  if (feature.padding_id) absl::StrAppend(&options, R"(,"padding_id":)", *feature.padding_id);
  if (feature.modulo) absl::StrAppend(&options, R"(,"modulo":true)");
  if (!feature.position_weights.empty()) {
    absl::StrAppend(&options, R"(,"position_weights":)", PrintableJson(feature.position_weights));
  }
  const std::string table = PrintableJson(feature.table);
  *out += options.empty() ? table : absl::StrCat(R"({"table":)", table, options, "}");
}

}  // namespace

absl::StatusOr<std::vector<Feature>> ParseFeatures(absl::string_view json) {
  return CatchExceptions([&]() -> absl::StatusOr<std::vector<Feature>> {
    if (json.size() > kMaxJsonBytes) {
      return InvalidArgument("it has more bytes than the limit of ", kMaxJsonBytes);
    }
    TBE_ASSIGN_OR_RETURN(const Json list, ParseJson(json));
    if (list.kind != Kind::kArray) return InvalidArgument("it is not a JSON list of features");
    if (list.children.size() > kMaxFeatures) {
      return InvalidArgument(list.children.size(), " features are more than the limit of ",
                             kMaxFeatures);
    }
    std::vector<Feature> features(list.children.size());
    for (size_t f = 0; f < features.size(); ++f) {
      TBE_ASSIGN_OR_RETURN(features[f], Within(ParseItem(list.children[f]), "feature ", f));
    }
    return features;
  });
}

std::string FeaturesToJson(absl::Span<const Feature> features) {
  return absl::StrCat("[", absl::StrJoin(features, ",", AppendItem), "]");
}

}  // namespace tbe
