// Sends the blocks of one version, and checks that they have stayed.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tbe/valkey/publish.h"
#include "valkey/client/cluster.h"
#include "valkey/footprint.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// When it succeeds, the primaries and their replicas hold the manifest and every block. It stops
// early with the error of `go_on`, which any thread may call, or when others have taken the room
// for the rest of `footprint`, which is that of `manifest`.
absl::Status Upload(const Model& model, const Manifest& manifest, Footprint footprint,
                    Cluster& cluster, const Keys& keys, const PublishOptions& options,
                    absl::FunctionRef<absl::Status()> go_on);

}  // namespace tbe::valkey
