// Which versions a name has, and which of them is served.
//
// One sorted set decides. An upload is a member with the score -id, a published version has a
// positive score, and the highest is served. Each change is one command, so it is atomic, and may
// be repeated. A member that is gone never returns: only then are its blocks deleted.
#pragma once

#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// NotFound if the name has none.
absl::StatusOr<VersionId> ServedVersion(Cluster& cluster, const Keys& keys, Deadline deadline);

// DataLoss if it is missing or damaged.
absl::StatusOr<Manifest> ReadManifest(Cluster& cluster, const Keys& keys, VersionId version,
                                      Deadline deadline);

// The publishers' side. Any number of threads and of processes may use it at once.
class Catalog {
 public:
  // `step` is the time that each exchange with the cluster may take.
  Catalog(Cluster& cluster, Keys keys, std::chrono::milliseconds step)
      : cluster_(cluster), keys_(std::move(keys)), step_(step) {}

  // Lists an upload, which counts as alive for `lease`, and as long again after each Renew.
  absl::Status Begin(const Manifest& manifest, std::chrono::milliseconds lease);

  // Aborted if another publisher has taken the upload for dead.
  absl::Status Renew(const Manifest& manifest, std::chrono::milliseconds lease);

  // Returns once the replicas have the switch too. Aborted as above, or if a failover undid it.
  absl::Status Switch(VersionId version);

  // None if the name has no version, or its manifest is lost.
  absl::StatusOr<std::optional<Manifest>> ServedManifest();

  // Deletes the upload, unless a Switch has taken effect.
  absl::Status Abandon(const Manifest& manifest);

  // Deletes dead uploads, and after `grace` the versions that are replaced by now. It waits until
  // each upload has renewed its lease or let it run out. If it is cancelled, the next sweep does
  // the rest.
  absl::Status Sweep(std::chrono::milliseconds grace);

 private:
  struct Listing {
    std::vector<VersionId> uploads;
    std::vector<VersionId> published;  // the last is served
    int64_t top_score = 0;

    bool IsReplaced(VersionId version) const;
    bool Has(VersionId version) const;
  };

  Deadline deadline() const { return Clock::now() + step_; }
  absl::Status Do(Words words) { return cluster_.Call(words, deadline()).status(); }

  absl::StatusOr<Listing> List();
  absl::Status CheckListed(VersionId version);
  absl::Status MakeHighest(VersionId version);
  absl::Status RecordBlocks(const Manifest& manifest);
  absl::StatusOr<bool> IsAlive(VersionId upload);
  absl::Status Unlist(VersionId upload);
  absl::Status DeleteUnlisted();
  absl::Status Delete(VersionId version, int64_t blocks);

  Cluster& cluster_;
  const Keys keys_;
  const std::chrono::milliseconds step_;
};

}  // namespace tbe::valkey
