#include "cli/features.h"

#include "absl/strings/match.h"
#include "cli/terminal.h"
#include "tbe/file/features_json.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/input_file.h"
#include "tbe/internal/file/json.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

absl::StatusOr<std::vector<Feature>> ReadFeatures(const std::string& path) {
  TBE_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  if (file->size() > kMaxJsonBytes) {
    return InvalidArgument("its ", file->size(), " bytes are past the limit of ", kMaxJsonBytes);
  }
  std::string text(file->size(), '\0');
  TBE_RETURN_IF_ERROR(file->Read(0, file->size(), text.data()));
  // Windows PowerShell writes UTF-16 when its output is redirected.
  if (absl::StartsWith(text, "\xFF\xFE") || absl::StartsWith(text, "\xFE\xFF")) {
    return InvalidArgument("it is in UTF-16: save it as UTF-8");
  }
  TBE_ASSIGN_OR_RETURN(std::vector<Feature> features, ParseFeatures(text));
  // The library would take an empty list for a wish to have the default features.
  if (features.empty()) return InvalidArgument("it lists no features");
  return features;
}

std::vector<Feature> PlainFeatures(const std::vector<std::string>& names, Pooling pooling) {
  std::vector<Feature> features;
  features.reserve(names.size());
  for (const std::string& name : names) features.push_back({name, pooling});
  return features;
}

absl::StatusOr<std::vector<std::string>> DefaultNames(const Model& model) {
  if (const std::vector<std::string> order = model.OrderInDoubt(); !order.empty()) {
    return InvalidArgument(
        "the lookup must name its features, because byte order of the tables' names differs from "
        "the order in which they were given, or from their order by number. For that order, pass ",
        FeaturesFlag(order));
  }
  std::vector<std::string> names;
  for (const Table& table : model.tables()) names.push_back(table.name);
  return names;
}

const char* PoolingName(Pooling pooling) { return kPoolingNames[static_cast<int>(pooling)]; }

// Returns `features`, unless one contradicts --pooling.
// `origin` says where the features come from, for the message.
absl::StatusOr<std::vector<Feature>> CheckPooling(absl::Span<const Feature> features,
                                                  std::optional<Pooling> pooling,
                                                  absl::string_view origin) {
  for (size_t f = 0; pooling && f < features.size(); ++f) {
    if (features[f].pooling == *pooling) continue;
    return WrongCall(absl::StrCat("--pooling=", PoolingName(*pooling), " contradicts feature ", f,
                                  " (table ", Quoted(features[f].table), ") of ", origin,
                                  ", whose pooling is ", PoolingName(features[f].pooling),
                                  ". Leave out --pooling, or give other features"));
  }
  return std::vector<Feature>(features.begin(), features.end());
}

}  // namespace

absl::StatusOr<FeatureFlags> FeatureFlags::Parse(const Arguments& arguments,
                                                 const std::string& output) {
  if (!arguments.Has("features_file")) return FeatureFlags{arguments.List("features"), {}};
  if (arguments.Has("features")) return WrongCall("give --features or --features_file, not both");
  TBE_ASSIGN_OR_RETURN(const std::string path, arguments.Text("features_file"));
  if (IsAddress(path)) return WrongCall("--features_file must be a file, not an address");
  TBE_RETURN_IF_ERROR(CheckNotAnInput(output, {path}));
  FeatureFlags flags;
  TBE_ASSIGN_OR_RETURN(flags.from_file, Within(ReadFeatures(path), Quoted(path)));
  return flags;
}

std::vector<Feature> FeatureFlags::ToStore() const {
  return names.empty() ? from_file : PlainFeatures(names, Pooling::kSum);
}

absl::StatusOr<std::vector<Feature>> FeatureFlags::ToLookUp(const Model& model,
                                                            std::optional<Pooling> pooling) const {
  if (!from_file.empty()) return CheckPooling(from_file, pooling, "the features file");
  if (names.empty() && !model.features().empty()) {
    return CheckPooling(model.features(), pooling, "the model");
  }
  if (!pooling) {
    return WrongCall(absl::StrCat("--pooling is missing, and ",
                                  names.empty() ? "the model stores no features that have their own"
                                                : "--features gives only the names of tables"));
  }
  if (!names.empty()) return PlainFeatures(names, *pooling);
  TBE_ASSIGN_OR_RETURN(const std::vector<std::string> tables, DefaultNames(model));
  return PlainFeatures(tables, *pooling);
}

}  // namespace tbe::cli
