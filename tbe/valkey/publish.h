// This file declares Publish, which stores a model in a Valkey or Redis server or cluster.
// Model::Load opens the model by the same address, and engines then fetch its rows as lookups need
// them. Publishing again under the same name makes a new version, to which running engines move by
// themselves. Unpublish removes a name. A program must link //:valkey to use these.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/engine.h"

namespace tbe {

// PublishOptions holds the options of Publish. Each time must be from 1 ms to 24 hours, except that
// `grace` may also be 0.
struct PublishOptions {
  // This is told how many bytes are uploaded, and how many there are in all. Calls come from any
  // thread, but never overlap.
  std::function<void(int64_t done, int64_t total)> progress = nullptr;

  // After the switch to the new version, the old one is kept for this long, so that engines have
  // time to move. They must download the new version's remaps first, so one second is added for
  // each 50 MB of remaps.
  std::chrono::milliseconds grace = std::chrono::seconds(2);

  // Each exchange with the cluster may take this long. An exchange sends a few MiB at most.
  std::chrono::milliseconds deadline = std::chrono::seconds(5);

  // A running upload keeps renewing a lease of this length in the cluster. If the lease expires,
  // other publishers assume that the upload has crashed, and delete it.
  std::chrono::milliseconds lease = std::chrono::seconds(5);

  // This many threads read and send the rows. 0 means one for each usable core.
  int threads = 4;

  // If this is set, a model is published even if it lacks a table of the version that is being
  // served, or changes the table's dim or whether it is keyed. Engines that use such a table cannot
  // move to the new version, and their lookups fail once the old one is deleted. It also allows a
  // model in which a table has lost its default row (tbe/remap.h). Engines do move to such a
  // version, and log the loss.
  bool force = false;

  // This is called on the calling thread right after the switch, before the wait for `grace`.
  // Publish has then read the model for the last time, so the caller may change or destroy it. It
  // is not called if Publish returns an error.
  std::function<void()> switched = nullptr;

  // These two are for services that hide the commands INFO or WAIT, and each gives up a safeguard.
  // The check for room needs INFO. Without it, a server that fills up may evict the keys of other
  // applications. The wait for the replicas needs both commands. Without it, a failover soon after
  // the switch may lose rows of the new version, or bring back the old one.
  bool skip_room_check = false;
  bool skip_replica_wait = false;
};

// A PublishReport describes the version that Publish has made.
struct PublishReport {
  std::string version;  // This is the version's id, as it appears in the Redis keys.
  int64_t bytes = 0;    // This is the size of the rows and the remaps, without padding.

  // If this is not OK, it says why an old version, or the remains of a failed upload, could not be
  // deleted. The new version is served all the same, and the next Publish tries to delete them
  // again.
  absl::Status cleanup = {};
};

// Publishes `model` at `address`, which has the form redis://[USER@]HOST[:PORT]/NAME, or begins
// with rediss:// for TLS. The password and the certificates come from the environment, as
// docs/cluster.md describes.
//
// The model is uploaded beside the version that NAME serves now. When the replicas have all of it
// too, NAME is switched to it atomically, and the old version is then deleted. After an error or a
// crash before the switch, the old version is still served. Any number of publishers may run at
// once, and the last one to switch wins.
//
// The caller owns the model and keeps it alive during the call, or until `switched` is called. An
// Engine::Update that writes to the same rows waits while they are sent. A model that was loaded
// with LoadOptions::stream is read from its file piece by piece, and so needs little memory.
//
// A malformed address, an option out of range, or a table on a GPU gets InvalidArgument. A model
// that running engines could not move to, or that drops a default row, gets FailedPrecondition
// unless `force` is set. If a server lacks room for the model below its `maxmemory`, the error is
// ResourceExhausted, whatever the server's eviction policy. A refused login, certificate or command
// gets PermissionDenied.
//
// The call obeys a ScopedCancellation (see tbe/cancel.h). If it is cancelled before the switch, it
// deletes its upload and returns Cancelled. After the switch the new version stays served, so it
// returns a report whose `cleanup` is Cancelled, and the next Publish deletes the old version.
absl::StatusOr<PublishReport> Publish(const Model& model, const std::string& address,
                                      const PublishOptions& options = {});

// Publishes one whole version of the tables that an engine holds in the same way, from either
// device. The engine's updates wait until the name is switched, which includes the wait for the
// replicas. Its lookups and swaps go on, so keep any borrowed rows alive until this call has
// returned, even if a swap has replaced them.
absl::StatusOr<PublishReport> Publish(const Engine& engine, const std::string& address,
                                      const PublishOptions& options = {});

// Removes the name at `address`, and deletes all its versions at once. Engines that still read it
// log that it is gone. Until it is published again, their lookups fail with DataLoss unless the
// rows are in their cache. An upload that is under way fails. If the cluster has nothing under the
// name, this returns NotFound. Of the options it uses only `deadline` and `skip_replica_wait`.
//
// The call obeys a ScopedCancellation. If it is cancelled or fails midway, call it again to delete
// the rest.
absl::Status Unpublish(const std::string& address, const PublishOptions& options = {});

}  // namespace tbe
