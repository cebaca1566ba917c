// This file declares the catalog, which records in the cluster which versions a name has, and which
// of them is served.
//
// One sorted set decides that. An upload in progress is a member whose score is minus its id. A
// published version has a positive score, and the one with the highest score is served. Each change
// is one command, so it is atomic, and it is safe to repeat. A member that has been removed never
// returns, and a version's blocks are deleted only after its member is removed.
//
// A hash beside the set records how many blocks each version has, so that they can be deleted. An
// upload also has a lease, which is a key that expires unless its publisher renews it.
#pragma once

#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "valkey/client/cluster.h"
#include "valkey/manifest.h"

namespace tbe::valkey {

// A Served is the version that a name points to.
struct Served {
  VersionId version;
  int64_t score;  // A version that is published later gets a higher score.
};

// Returns the version that is served, or NotFound if the name has none.
absl::StatusOr<Served> ServedVersion(Cluster& cluster, const Keys& keys, Deadline deadline);

// Returns the manifest of `version`, or DataLoss if it is missing or damaged.
absl::StatusOr<Manifest> ReadManifest(Cluster& cluster, const Keys& keys, VersionId version,
                                      Deadline deadline);

// Returns the metadata of the manifest's version, or DataLoss if it is missing or damaged.
absl::StatusOr<Metadata> ReadMetadata(Cluster& cluster, const Keys& keys, const Manifest& manifest,
                                      Deadline deadline);

// A Catalog makes the changes that a publisher needs. Any number of threads and processes may use
// the same name at once.
class Catalog {
 public:
  // `step` is the time that each exchange with the cluster may take. If `skip_replica_wait` is set,
  // every write counts as safe once its primary has it.
  Catalog(Cluster& cluster, Keys keys, std::chrono::milliseconds step,
          bool skip_replica_wait = false)
      : cluster_(cluster),
        keys_(std::move(keys)),
        step_(step),
        skip_replica_wait_(skip_replica_wait) {}

  // Returns once the replicas have all the writes so far, or at once if that wait is to be skipped.
  absl::Status AwaitReplicas();

  // Lists an upload, which counts as alive for `lease`, and as long again after each Renew.
  absl::Status Begin(const Manifest& manifest, std::chrono::milliseconds lease);

  // Renews the lease. It returns Aborted if another publisher has taken the upload for dead.
  absl::Status Renew(const Manifest& manifest, std::chrono::milliseconds lease);

  // Makes `version` the served one, and returns once the replicas know that too. It returns Aborted
  // if the upload was taken for dead, or if a failover has undone the switch.
  absl::Status Switch(VersionId version);

  // Returns the served version's manifest, or nothing if there is no version or its manifest is
  // lost.
  absl::StatusOr<std::optional<Manifest>> ServedManifest();

  // Deletes the upload, unless a Switch has taken effect. The caller says whether it has tried one.
  absl::Status Abandon(const Manifest& manifest, bool has_tried_switch);

  // Deletes every version and upload, and the name's own keys. It returns NotFound if there are
  // none. If it fails midway, another call does the rest.
  absl::Status RemoveName();

  // Deletes the uploads whose publishers have died. It also deletes the versions that have been
  // replaced, after waiting for `grace`. To tell whether an upload is alive, it waits until the
  // lease is renewed or expires. If it is cancelled, the next sweep does the rest.
  absl::Status Sweep(std::chrono::milliseconds grace);

 private:
  // A Listing is the content of the sorted set at one moment.
  struct Listing {
    std::vector<VersionId> uploads;
    std::vector<VersionId> published;  // The last of these is served.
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
  absl::Status AwaitReplicasUnlessFull();
  absl::Status DeleteUnlisted();
  absl::Status Delete(VersionId version, int64_t blocks);

  Cluster& cluster_;
  const Keys keys_;
  const std::chrono::milliseconds step_;
  const bool skip_replica_wait_;
};

}  // namespace tbe::valkey
