#include "capi/feature.h"

#include "capi/boundary.h"

namespace tbe::capi {
namespace {

static_assert(TBE_MEAN == static_cast<int>(Pooling::kMean) &&
              TBE_MAX == static_cast<int>(Pooling::kMax) &&
              TBE_PADDED == static_cast<int>(Pooling::kPadded) &&
              TBE_NONE == static_cast<int>(Pooling::kNone));
static_assert(TBE_NONE + 1 == std::size(kPoolingNames),
              "tbe/capi/tbe.h and the Python package lack a pooling");

absl::StatusOr<Feature> ToFeature(const tbe_feature_spec& given) {
  if (given.table == nullptr) return InvalidArgument("it names no table");
  Feature feature = {given.table};
  TBE_ASSIGN_OR_RETURN(feature.pooling, ToEnum(given.pooling, Pooling::kNone, "pooling"));
  feature.max_length = given.max_length;
  feature.modulo = given.modulo != 0;
  if (given.has_padding_id != 0) {
    feature.padding_id = given.padding_id;
  } else if (given.padding_id != 0) {
    return InvalidArgument("`padding_id` is set, but `has_padding_id` is not");
  }
  if (given.position_weights != nullptr) {
    if (*given.position_weights == '\0') return InvalidArgument("`position_weights` is empty");
    feature.position_weights = given.position_weights;
  }
  return feature;
}

}  // namespace

absl::StatusOr<std::vector<Feature>> ToFeatures(const tbe_feature* features, int64_t count) {
  TBE_RETURN_IF_ERROR(CheckArray(features, count, kMaxFeatures, "features"));
  std::vector<Feature> list;
  for (int i = 0; i < count; ++i) {
    tbe_feature_spec full = {};
    full.table = features[i].table;
    full.pooling = features[i].pooling;
    TBE_ASSIGN_OR_RETURN(list.emplace_back(), Within(ToFeature(full), "feature ", i));
  }
  return list;
}

absl::StatusOr<std::vector<Feature>> ToFeatures(const tbe_feature_spec* features, int64_t count) {
  return ConvertStructs(features, count, kMaxFeatures, "features", "feature ", ToFeature);
}

absl::StatusOr<tbe_feature_spec> FromFeature(const Feature& feature) {
  tbe_feature_spec result = {};
  TBE_ASSIGN_OR_RETURN(result.table, FromName(feature.table));
  result.pooling = static_cast<int32_t>(feature.pooling);
  result.max_length = feature.max_length;
  result.modulo = feature.modulo;
  result.has_padding_id = feature.padding_id.has_value();
  result.padding_id = feature.padding_id.value_or(0);
  if (!feature.position_weights.empty()) {
    TBE_ASSIGN_OR_RETURN(result.position_weights, FromName(feature.position_weights));
  }
  return result;
}

}  // namespace tbe::capi
