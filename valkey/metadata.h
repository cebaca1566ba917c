// This file declares how a model's metadata is stored in a cluster.
//
// It is one further block, after those that the manifest lists. The manifest does not mention it,
// so readers that know nothing of metadata can still open the version. The catalog's count of
// blocks does include it, so every publisher deletes it along with the others.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/model.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// Returns the block that holds `metadata`, or an empty string if it has no keys and so needs none.
std::string EncodeMetadataBlock(const Metadata& metadata, const Manifest& manifest);

// Returns the metadata that a block holds, or DataLoss if the block is damaged.
absl::StatusOr<Metadata> DecodeMetadataBlock(absl::string_view block, const Manifest& manifest);

}  // namespace tbe::valkey
