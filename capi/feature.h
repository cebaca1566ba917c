// These functions convert between the C forms of a feature and tbe::Feature.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/capi/tbe.h"
#include "tbe/feature.h"

namespace tbe::capi {

absl::StatusOr<std::vector<Feature>> ToFeatures(const tbe_feature* features, int64_t count);
absl::StatusOr<std::vector<Feature>> ToFeatures(const tbe_feature_spec* features, int64_t count);

// The result points to the names in `feature`.
absl::StatusOr<tbe_feature_spec> FromFeature(const Feature& feature);

}  // namespace tbe::capi
