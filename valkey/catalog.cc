#include "valkey/catalog.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tbe/cancel.h"
#include "tbe/status_macros.h"
#include "valkey/blocks.h"
#include "valkey/metadata.h"
#include "valkey/primaries.h"

namespace tbe::valkey {
namespace {

using std::chrono::milliseconds;

bool Contains(absl::Span<const VersionId> versions, VersionId version) {
  return std::find(versions.begin(), versions.end(), version) != versions.end();
}

absl::Status NothingPublished() {
  return absl::NotFoundError("no model is published under this name");
}

absl::Status Damaged(const std::string& key) {
  return absl::DataLossError(absl::StrCat("the key ", key, " is damaged"));
}

std::optional<int64_t> ParseScore(const redisReply& reply) {
  double score = 0;
  if (!absl::SimpleAtod(TextOf(reply), &score) || !(std::abs(score) <= kMaxVersionId)) {
    return std::nullopt;
  }
  return static_cast<int64_t>(score);
}

// Returns the value of a key that never changes, or an empty string if it is missing. It asks for
// one piece at a time, because the whole value might not fit in the server's output buffer.
absl::StatusOr<std::string> ReadInPieces(Cluster& cluster, const std::string& key,
                                         Deadline deadline) {
  constexpr size_t kPieceBytes = 256 << 10;
  for (std::string value;;) {
    TBE_ASSIGN_OR_RETURN(const Reply piece,
                         cluster.Call({"GETRANGE", key, absl::StrCat(value.size()),
                                       absl::StrCat(value.size() + kPieceBytes - 1)},
                                      deadline));
    absl::StrAppend(&value, TextOf(*piece));
    if (TextOf(*piece).size() < kPieceBytes) return value;
  }
}

}  // namespace

absl::StatusOr<Served> ServedVersion(Cluster& cluster, const Keys& keys, Deadline deadline) {
  TBE_ASSIGN_OR_RETURN(const Reply top, cluster.Call({"ZREVRANGEBYSCORE", keys.versions(), "+inf",
                                                      "1", "WITHSCORES", "LIMIT", "0", "1"},
                                                     deadline));
  if (top->type != REDIS_REPLY_ARRAY) {
    return absl::UnavailableError("the server does not answer as Valkey or Redis does");
  }
  if (top->elements < 2) return NothingPublished();
  const std::optional<VersionId> version = ParseVersion(TextOf(*top->element[0]));
  const std::optional<int64_t> score = ParseScore(*top->element[1]);
  if (!version || !score) return Damaged(keys.versions());
  return Served{*version, *score};
}

absl::StatusOr<Manifest> ReadManifest(Cluster& cluster, const Keys& keys, VersionId version,
                                      Deadline deadline) {
  TBE_ASSIGN_OR_RETURN(const std::string text,
                       ReadInPieces(cluster, keys.manifest(version), deadline));
  if (text.empty()) return absl::DataLossError("its manifest is missing: it was evicted or lost");
  return Manifest::Decode(text, version);
}

absl::StatusOr<Metadata> ReadMetadata(Cluster& cluster, const Keys& keys, const Manifest& manifest,
                                      Deadline deadline) {
  TBE_ASSIGN_OR_RETURN(
      const std::string block,
      ReadInPieces(cluster, keys.block(manifest.version, manifest.blocks), deadline));
  if (!block.empty()) return DecodeMetadataBlock(block, manifest);
  // Only the recorded count of blocks tells a model without metadata from one that has lost it.
  TBE_ASSIGN_OR_RETURN(
      const Reply record,
      cluster.Call({"HGET", keys.stored(), VersionText(manifest.version)}, deadline));
  int64_t blocks = 0;
  if (!absl::SimpleAtoi(TextOf(*record), &blocks)) {
    // The version may have been deleted since its manifest was read. If so, that is gone too.
    TBE_RETURN_IF_ERROR(ReadManifest(cluster, keys, manifest.version, deadline).status());
  }
  if (blocks > manifest.blocks) {
    return absl::DataLossError("its metadata is missing: it was evicted or lost");
  }
  return Metadata();
}

absl::Status Catalog::AwaitReplicas() {
  if (skip_replica_wait_) return absl::OkStatus();
  return valkey::AwaitReplicas(cluster_, keys_, deadline());
}

// This is the wait before a deletion. A server that is out of memory refuses the write that the
// wait needs, but it needs the deletion to get room.
absl::Status Catalog::AwaitReplicasUnlessFull() {
  const absl::Status replicated = AwaitReplicas();
  return absl::IsResourceExhausted(replicated) ? absl::OkStatus() : replicated;
}

absl::StatusOr<std::optional<Manifest>> Catalog::ServedManifest() {
  for (VersionId lost = 0;;) {
    const absl::StatusOr<Served> served = ServedVersion(cluster_, keys_, deadline());
    if (absl::IsNotFound(served.status())) return std::nullopt;
    TBE_RETURN_IF_ERROR(served.status());
    if (served->version == lost) return std::nullopt;
    absl::StatusOr<Manifest> manifest = ReadManifest(cluster_, keys_, served->version, deadline());
    if (!absl::IsDataLoss(manifest.status())) return manifest;
    lost = served->version;  // The version may just have been replaced, so the loop asks again.
  }
}

bool Catalog::Listing::IsReplaced(VersionId version) const {
  return Contains(published, version) && version != published.back();
}

bool Catalog::Listing::Has(VersionId version) const {
  return Contains(uploads, version) || Contains(published, version);
}

absl::StatusOr<Catalog::Listing> Catalog::List() {
  TBE_ASSIGN_OR_RETURN(
      const Reply reply,
      cluster_.Call({"ZRANGE", keys_.versions(), "0", "-1", "WITHSCORES"}, deadline()));
  Listing listing;
  for (size_t i = 0; i + 1 < reply->elements; i += 2) {
    const std::optional<VersionId> version = ParseVersion(TextOf(*reply->element[i]));
    const std::optional<int64_t> score = ParseScore(*reply->element[i + 1]);
    if (!version || !score) return Damaged(keys_.versions());
    (*score < 1 ? listing.uploads : listing.published).push_back(*version);
    listing.top_score = std::max(listing.top_score, *score);
  }
  return listing;
}

absl::Status Catalog::CheckListed(VersionId version) {
  TBE_ASSIGN_OR_RETURN(const Listing listing, List());
  if (listing.Has(version)) return absl::OkStatus();
  return absl::AbortedError(
      "the upload is no longer listed: another publisher took it for dead, the name was removed, "
      "or a node lost its key");
}

absl::Status Catalog::RecordBlocks(const Manifest& manifest) {
  return Do({"HSET", keys_.stored(), VersionText(manifest.version),
             absl::StrCat(manifest.stored_blocks())});
}

// The order of these steps matters. A concurrent sweep unlists an upload that has no lease, and
// deletes one whose blocks are recorded but which is not listed.
absl::Status Catalog::Begin(const Manifest& manifest, milliseconds lease) {
  const VersionId version = manifest.version;
  TBE_RETURN_IF_ERROR(Do({"SET", keys_.lease(version), "", "PX", absl::StrCat(lease.count())}));
  TBE_RETURN_IF_ERROR(
      Do({"ZADD", keys_.versions(), "NX", absl::StrCat(-version), VersionText(version)}));
  return RecordBlocks(manifest);
}

absl::Status Catalog::Renew(const Manifest& manifest, milliseconds lease) {
  TBE_RETURN_IF_ERROR(
      Do({"SET", keys_.lease(manifest.version), "", "PX", absl::StrCat(lease.count())}));
  // A sweep may have deleted the record. It is made again, so that the blocks that were written
  // since then get deleted too.
  TBE_RETURN_IF_ERROR(RecordBlocks(manifest));
  return CheckListed(manifest.version);
}

// Gives `version` the highest score. If two publishers pick the same score, the server orders them
// by their ids, so all readers agree on the winner.
//
// The score is at least the time in milliseconds. So scores go on rising even after the set has
// been removed or has lost its newest members, and an engine can tell a new version from an old one
// that has come back.
absl::Status Catalog::MakeHighest(VersionId version) {
  TBE_ASSIGN_OR_RETURN(const Listing listing, List());
  const int64_t now = std::chrono::system_clock::now().time_since_epoch() / milliseconds(1);
  const int64_t score = std::max(listing.top_score + 1, now);
  TBE_ASSIGN_OR_RETURN(const Reply changed,
                       cluster_.Call({"ZADD", keys_.versions(), "XX", "CH", absl::StrCat(score),
                                      VersionText(version)},
                                     deadline()));
  // If nothing changed, either the version is no longer listed, or the command was sent twice.
  return changed->integer == 1 ? absl::OkStatus() : CheckListed(version);
}

absl::Status Catalog::Switch(VersionId version) {
  const auto in_doubt = [&](const absl::Status& status) {
    if (absl::IsAborted(status)) return status;
    return Within(status, "it is not known whether the switch to version ", VersionText(version),
                  " holds");
  };
  TBE_RETURN_IF_ERROR(in_doubt(MakeHighest(version)));
  TBE_RETURN_IF_ERROR(Within(AwaitReplicas(), "version ", VersionText(version),
                             " is served, but a failover could bring back the old one"));
  // The confirmation may have come from a new primary that took over without having the switch.
  const absl::StatusOr<Listing> listing = List();
  TBE_RETURN_IF_ERROR(in_doubt(listing.status()));
  if (Contains(listing->uploads, version)) {
    return absl::AbortedError("a failover has undone the switch: publish again");
  }
  Do({"UNLINK", keys_.lease(version)}).IgnoreError();  // The lease expires anyway.
  return absl::OkStatus();
}

// Removes an upload from the set. It does so by score, so that a version that has been published
// meanwhile stays. A server that is out of memory still accepts this command.
absl::Status Catalog::Unlist(VersionId upload) {
  const std::string score = absl::StrCat(-upload);
  return Do({"ZREMRANGEBYSCORE", keys_.versions(), score, score});
}

absl::Status Catalog::Abandon(const Manifest& manifest, bool has_tried_switch) {
  TBE_RETURN_IF_ERROR(Unlist(manifest.version));
  // A server that is out of memory refuses this, but it still has the record that Begin made.
  RecordBlocks(manifest).IgnoreError();
  if (has_tried_switch) return DeleteUnlisted();
  // No failover can make this upload the served version, so its deletion does not wait for the
  // replicas. That wait may be the very thing that has failed.
  return Delete(manifest.version, manifest.stored_blocks());
}

absl::Status Catalog::RemoveName() {
  TBE_ASSIGN_OR_RETURN(const Reply listed, cluster_.Call({"EXISTS", keys_.versions()}, deadline()));
  TBE_ASSIGN_OR_RETURN(const Reply stored, cluster_.Call({"EXISTS", keys_.stored()}, deadline()));
  if (listed->integer == 0 && stored->integer == 0) return NothingPublished();
  // The deletion needs this wait. If a service does not allow it, the name is left as it is.
  TBE_RETURN_IF_ERROR(AwaitReplicasUnlessFull());
  TBE_RETURN_IF_ERROR(Do({"UNLINK", keys_.versions()}));
  return Within(DeleteUnlisted(),
                "the name is removed, but it takes another try to delete its data");
}

absl::StatusOr<bool> Catalog::IsAlive(VersionId upload) {
  for (int64_t left = std::numeric_limits<int64_t>::max();;) {
    TBE_ASSIGN_OR_RETURN(const Reply reply,
                         cluster_.Call({"PTTL", keys_.lease(upload)}, deadline()));
    if (reply->integer < 0) return false;
    if (reply->integer >= left) return true;
    left = reply->integer;
    TBE_RETURN_IF_ERROR(SleepUntil(Clock::now() + milliseconds(20)));
  }
}

absl::Status Catalog::Sweep(milliseconds grace) {
  TBE_ASSIGN_OR_RETURN(const Listing before, List());
  const Clock::time_point end_of_grace = Clock::now() + grace;
  for (const VersionId upload : before.uploads) {
    TBE_ASSIGN_OR_RETURN(const bool is_alive, IsAlive(upload));
    if (!is_alive) TBE_RETURN_IF_ERROR(Unlist(upload));
  }
  if (before.published.size() > 1) {
    TBE_RETURN_IF_ERROR(SleepUntil(end_of_grace));
    TBE_ASSIGN_OR_RETURN(const Listing now, List());  // A failover may have undone a switch.
    for (const VersionId version : before.published) {
      if (!before.IsReplaced(version) || !now.IsReplaced(version)) continue;
      TBE_RETURN_IF_ERROR(Do({"ZREM", keys_.versions(), VersionText(version)}));
    }
  }
  return DeleteUnlisted();
}

absl::Status Catalog::DeleteUnlisted() {
  // The records are read before the set. In the other order, an upload that began in between would
  // seem to be recorded but not listed, and would be deleted.
  TBE_ASSIGN_OR_RETURN(const Reply records, cluster_.Call({"HGETALL", keys_.stored()}, deadline()));
  TBE_ASSIGN_OR_RETURN(const Listing listing, List());
  for (size_t i = 0; i + 1 < records->elements; i += 2) {
    const std::optional<VersionId> version = ParseVersion(TextOf(*records->element[i]));
    int64_t blocks = 0;
    if (!version || !absl::SimpleAtoi(TextOf(*records->element[i + 1]), &blocks)) {
      return Damaged(keys_.stored());
    }
    if (listing.Has(*version)) continue;
    // The replicas must know that the version is unlisted, or a failover could list it again.
    TBE_RETURN_IF_ERROR(AwaitReplicasUnlessFull());
    TBE_RETURN_IF_ERROR(Delete(*version, blocks));
  }
  return absl::OkStatus();
}

absl::Status Catalog::Delete(VersionId version, int64_t blocks) {
  constexpr int64_t kBlocksPerRound = 4096;  // A lookup queues behind no more deletions.
  TBE_RETURN_IF_ERROR(Do({"UNLINK", keys_.manifest(version)}));
  TBE_RETURN_IF_ERROR(Do({"UNLINK", keys_.lease(version)}));
  BlockKeys block_keys(keys_, version);
  for (int64_t block = 0; block < blocks;) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    Commands commands;
    for (const int64_t end = std::min(block + kBlocksPerRound, blocks); block < end; ++block) {
      block_keys.AddCommand("UNLINK", block, {}, commands);
    }
    TBE_RETURN_IF_ERROR(cluster_.Run(commands, deadline()));
  }
  return Do({"HDEL", keys_.stored(), VersionText(version)});
}

}  // namespace tbe::valkey
