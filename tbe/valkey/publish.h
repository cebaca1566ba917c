// Puts a model in a Valkey or Redis server or cluster. Model::Load opens it by the same address.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/model.h"

namespace tbe {

struct PublishOptions {
  // Told the bytes that are uploaded. It is called from any thread, but from one at a time.
  std::function<void(int64_t done, int64_t total)> progress = nullptr;

  // How long the old version outlives the switch, for engines to move on. A second is added for
  // each 50 MB of the new version's remaps, which they must download first.
  std::chrono::milliseconds grace = std::chrono::seconds(2);

  // How long each step may wait for the cluster. A step sends a few MiB at most.
  std::chrono::milliseconds deadline = std::chrono::seconds(5);

  // Other publishers take this upload for dead when they have not heard of it for so long.
  std::chrono::milliseconds lease = std::chrono::seconds(5);

  int threads = 4;  // that read and send; 0: one for each usable core

  // Publish a model that lacks a table of the served version, or changes its dim, its format or
  // whether it is keyed. Engines that use that table cannot follow, and their lookups fail once the
  // old version is deleted.
  bool force = false;

  // Called on the calling thread once the name is switched, before the grace. Publish has then read
  // the model for the last time, so the caller may change or destroy it. It is not called if
  // Publish returns an error.
  std::function<void()> switched = nullptr;
};

struct PublishReport {
  std::string version;  // as in its keys
  int64_t bytes = 0;    // of rows and remaps, without padding

  // Why an old version or an upload's remains could not be deleted. The next Publish tries again.
  absl::Status cleanup = {};
};

// Uploads `model` beside the version that `address`, redis://[USER@]HOST[:PORT]/NAME, serves. When
// the replicas have all of it too, it switches to it atomically, and then deletes the old one.
// After an error or a crash before the switch, the old version goes on serving. Any number of
// publishers may run at once, and the last to switch wins. A model that running engines could not
// follow is FailedPrecondition, unless `force` is set. One for which a server lacks room below its
// `maxmemory` is ResourceExhausted, whatever the server's eviction policy.
//
// It obeys a ScopedCancellation (tbe/cancel.h). If it is cancelled before the switch, it deletes
// its upload and returns Cancelled. After the switch the new version stays served, so it returns a
// report whose `cleanup` is Cancelled, and the next Publish deletes the old version after a grace.
//
// The password is TBE_REDIS_PASSWORD in the environment. The tables must not be on a GPU. Updates
// of them wait while the rows are sent, but not for the grace. A model that was loaded with
// `stream` needs little memory.
absl::StatusOr<PublishReport> Publish(const Model& model, const std::string& address,
                                      const PublishOptions& options = {});

}  // namespace tbe
