// This file implements Publish. It uploads a model's blocks and its manifest, verifies that the
// cluster has kept them, and has the catalog switch to the new version.
#include "tbe/valkey/publish.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/cancel.h"
#include "tbe/executor.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/internal/util/periodic_thread.h"
#include "tbe/status_macros.h"
#include "valkey/blocks.h"
#include "valkey/catalog.h"
#include "valkey/primaries.h"

namespace tbe {
namespace valkey {
namespace {

using std::chrono::milliseconds;

constexpr int64_t kPieceBytes = 4 << 20;

// After this many pieces the upload waits for the replicas, because a primary disconnects a replica
// that falls far behind.
constexpr int64_t kPiecesPerWait = 16;

// A BlockRange is the blocks of one part from `first` up to `end`.
struct BlockRange {
  const Table* table;
  const Part* part;
  bool is_remap;
  int64_t first;
  int64_t end;
};

// A Piece is what one thread sends at a time, which is about kPieceBytes.
using Piece = std::vector<BlockRange>;

std::vector<Piece> CutIntoPieces(const Model& model, const Manifest& manifest) {
  std::vector<Piece> pieces;
  int64_t room = 0;
  for (const StoredTable& stored : manifest.tables) {
    const Table& table = model.tables()[*model.Find(stored.name)];
    for (const Part* part : {&stored.rows, &stored.remap}) {
      for (int64_t block = 0; block < part->blocks();) {
        if (room <= 0) {
          pieces.emplace_back();
          room = kPieceBytes;
        }
        const int64_t bytes = part->bytes_of(block);
        const int64_t end = std::min(block + (room + bytes - 1) / bytes, part->blocks());
        pieces.back().push_back({&table, part, part == &stored.remap, block, end});
        room -= (end - block) * bytes;
        block = end;
      }
    }
  }
  return pieces;
}

absl::Status CheckInput(const Model& model, const PublishOptions& options) {
  TBE_RETURN_IF_ERROR(CheckTimeLimit("a deadline", options.deadline));
  TBE_RETURN_IF_ERROR(CheckTimeLimit("a lease", options.lease));
  if (options.grace != milliseconds(0))
    TBE_RETURN_IF_ERROR(CheckTimeLimit("a grace", options.grace));
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return InvalidArgument(options.threads, " threads are outside 0 to ", kMaxThreads);
  }
  for (const Table& table : model.tables()) {
    if (table.gpu) return InvalidArgument("table ", Quoted(table.name), " is on a GPU");
  }
  return absl::OkStatus();
}

// Returns, for each table that is served, the index of the table of `model` that would replace it.
absl::StatusOr<std::vector<std::optional<int>>> FindReplacements(const Manifest& served,
                                                                 const Model& model) {
  std::vector<std::string> old_names;
  std::vector<std::string> new_names;
  old_names.reserve(served.tables.size());
  for (const StoredTable& table : served.tables) old_names.push_back(table.name);
  for (const Table& table : model.tables()) new_names.push_back(table.name);
  return MatchTableNames(old_names, new_names);
}

// Returns a random id. It asks the system each time, because forked publishers would share the
// state of a generator.
VersionId NewVersion() {
  std::random_device random;
  return std::uniform_int_distribution<VersionId>(1, kMaxVersionId)(random);
}

// A Publisher carries out one call of Publish.
class Publisher {
 public:
  Publisher(const Model& model, const Address& address, const PublishOptions& options)
      : model_(model), options_(options), keys_(address.name), cluster_(address) {}

  absl::StatusOr<PublishReport> Run() {
    constexpr int64_t kRemapBytesPerMillisecond = 50'000;
    const milliseconds grace =
        options_.grace + milliseconds(manifest_.remap_bytes / kRemapBytesPerMillisecond);
    PublishReport report = {VersionText(manifest_.version), total_bytes()};
    if (!model_.features().empty()) {
      TBE_ASSIGN_OR_RETURN(manifest_.features, EncodeFeatures(model_.features()));
    }
    TBE_RETURN_IF_ERROR(CheckEnginesCanFollow());
    // The sweep comes first, because what earlier publishers left may take up the room.
    TBE_RETURN_IF_ERROR(catalog_.Sweep(grace));
    TBE_RETURN_IF_ERROR(CheckRoom().status());
    // If the service hides a command that this wait needs, that shows before anything is uploaded.
    TBE_RETURN_IF_ERROR(catalog_.AwaitReplicas());
    if (absl::Status status = CatchExceptions([&] { return UploadAndSwitch(); }); !status.ok()) {
      if (Abandon().ok()) return status;
      return absl::Status(
          status.code(),
          absl::StrCat(status.message(), ". The next publish deletes what is left of the upload"));
    }
    report.cleanup = CatchExceptions([&] {
      if (options_.switched) options_.switched();
      return catalog_.Sweep(grace);
    });
    return report;
  }

 private:
  Deadline deadline() const { return Clock::now() + options_.deadline; }
  int64_t total_bytes() const { return manifest_.row_bytes + manifest_.remap_bytes; }

  // Returns the least room that any primary has to spare, as Footprint::CheckRoom does.
  absl::StatusOr<int64_t> CheckRoom() {
    if (options_.skip_room_check) return INT64_MAX;
    return footprint_.CheckRoom(cluster_, deadline());
  }

  // Refuses a model that Engine::Swap would refuse in place of the served version.
  absl::Status CheckEnginesCanFollow() {
    if (options_.force) return absl::OkStatus();
    TBE_ASSIGN_OR_RETURN(const std::optional<Manifest> served, catalog_.ServedManifest());
    if (!served) return absl::OkStatus();
    TBE_ASSIGN_OR_RETURN(const auto replacements, FindReplacements(*served, model_));
    for (size_t i = 0; i < served->tables.size(); ++i) {
      const StoredTable& table = served->tables[i];
      const std::optional<int> index = replacements[i];
      if (!index || !CanReplace(model_.tables()[*index].layout, table.layout)) {
        const std::string kind = index ? SwapSignature(model_.tables()[*index].layout) : "missing";
        return absl::FailedPreconditionError(
            absl::StrCat("table ", Quoted(table.name), " is served as ",
                         SwapSignature(table.layout), ", but is ", kind,
                         " in the new model, so running engines would fail. Publish under another "
                         "name, or use the option `force`"));
      }
      if (const auto loss = LossOfDefaultRow(table.layout, model_.tables()[*index])) {
        return absl::FailedPreconditionError(
            absl::StrCat(*loss, ". Give it a default row, or use the option `force`"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status UploadAndSwitch() {
    TBE_RETURN_IF_ERROR(catalog_.Begin(manifest_, options_.lease));
    {
      // The lease is renewed on a thread of its own, so that a slow disk does not let it expire.
      const auto period = std::clamp(options_.lease / 10, milliseconds(1), milliseconds(500));
      PeriodicThread heartbeat(period, [this] { RenewLease(); });
      heartbeat.Start();
      TBE_RETURN_IF_ERROR(Upload());
      TBE_RETURN_IF_ERROR(CheckEnginesCanFollow());  // Another publisher may have switched by now.
    }
    TBE_RETURN_IF_ERROR(CheckCancelled());
    // A switch runs to its end, so that Cancelled always means that the old version is served.
    const ScopedCancellation shield(nullptr);
    has_tried_switch_ = true;
    return catalog_.Switch(manifest_.version);
  }

  // Deletes an upload that has failed. The next publisher deletes whatever this leaves.
  absl::Status Abandon() {
    // A caller who has cancelled still gets the upload deleted, but waits less for a silent node.
    const milliseconds limit = options_.deadline / (CheckCancelled().ok() ? 1 : 5);
    const ScopedCancellation shield(nullptr);
    return Catalog(cluster_, keys_, limit, options_.skip_replica_wait)
        .Abandon(manifest_, has_tried_switch_);
  }

  void RenewLease() {
    const ScopedCancellation scope(cancel_);
    const auto status = CatchExceptions([&] { return catalog_.Renew(manifest_, options_.lease); });
    const std::lock_guard lock(lease_mutex_);
    if (absl::IsAborted(status)) lease_status_ = status;  // Other errors may be temporary.
  }

  absl::Status CheckLease() {
    const std::lock_guard lock(lease_mutex_);
    return lease_status_;
  }

  // When this succeeds, the primaries and their replicas hold the manifest and every block. It
  // stops early if the lease is lost, or if other clients have taken the room for the rest.
  absl::Status Upload() {
    const std::vector<Piece> pieces = CutIntoPieces(model_, manifest_);
    const auto count = static_cast<int64_t>(pieces.size());
    TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(options_.threads));
    {
      const ReadLocks locks(model_.tables());
      manifest_.format = OldestFormatFor(model_);  // Until now, an update could change the keys.
      for (int64_t first = 0; first < count;) {
        // Other clients may write meanwhile. The less room there is, the sooner it is checked
        // again.
        TBE_ASSIGN_OR_RETURN(const int64_t spare, CheckRoom());
        const int64_t end = std::min(
            first + std::clamp<int64_t>(spare / (2 * kPieceBytes), 1, kPiecesPerWait), count);
        TBE_RETURN_IF_ERROR(ForEachPiece(*pool, end - first, [&](int64_t i, int) {
          TBE_RETURN_IF_ERROR(CheckLease());
          return Send(pieces[first + i]);
        }));
        for (; first < end; ++first) {
          for (const BlockRange& sent : pieces[first])
            footprint_.Remove(*sent.part, sent.first, sent.end);
        }
        if (first < count) TBE_RETURN_IF_ERROR(catalog_.AwaitReplicas());
      }
    }
    Commands sets;
    Commands lengths;
    std::vector<int64_t> sizes;
    const auto add = [&](const std::string& key, const std::string& value) {
      sets.Add({"SET", key, value});
      lengths.Add({"STRLEN", key});
      sizes.push_back(static_cast<int64_t>(value.size()));
    };
    add(keys_.manifest(manifest_.version), manifest_.Encode());
    if (!manifest_.metadata.empty()) {
      add(keys_.block(manifest_.version, manifest_.blocks), manifest_.metadata);
    }
    TBE_RETURN_IF_ERROR(cluster_.Run(sets, deadline()));
    TBE_RETURN_IF_ERROR(catalog_.AwaitReplicas());

    // The replicas now have all that the primaries have. This finds what was lost before that.
    TBE_RETURN_IF_ERROR(
        ForEachPiece(*pool, count, [&](int64_t i, int) { return CheckStored(pieces[i]); }));
    return CheckSizes(lengths, sizes);
  }

  absl::Status Send(const Piece& piece) {
    Commands commands;
    int64_t bytes = 0;
    for (const BlockRange& range : piece) {
      TBE_ASSIGN_OR_RETURN(const int64_t items, AddSets(range, commands));
      bytes += items * range.part->item_bytes;
    }
    TBE_RETURN_IF_ERROR(cluster_.Run(commands, deadline()));
    const std::lock_guard lock(progress_mutex_);
    bytes_sent_ += bytes;
    if (options_.progress) options_.progress(bytes_sent_, total_bytes());
    return absl::OkStatus();
  }

  // Checks that the cluster still has every block of the piece.
  absl::Status CheckStored(const Piece& piece) {
    BlockKeys block_keys(keys_, manifest_.version);
    Commands commands;
    std::vector<int64_t> sizes;
    for (const BlockRange& range : piece) {
      for (int64_t block = range.first; block < range.end; ++block) {
        block_keys.AddCommand("STRLEN", range.part->first_block + block, {}, commands);
        sizes.push_back(range.part->bytes_of(block));
      }
    }
    return CheckSizes(commands, sizes);
  }

  // Runs STRLEN commands, and checks that their replies are `sizes`.
  absl::Status CheckSizes(const Commands& commands, const std::vector<int64_t>& sizes) {
    return cluster_.Run(commands, deadline(), [&](size_t i, const Node& from, Reply reply) {
      if (reply->integer == sizes[i]) return absl::OkStatus();
      return absl::DataLossError(absl::StrCat("node ", from.endpoint().ToString(),
                                              " has lost a part of the upload, as by an eviction "
                                              "or a failover"));
    });
  }

  // Adds a SET command for each block of the range, and returns the count of items in them.
  absl::StatusOr<int64_t> AddSets(const BlockRange& range, Commands& commands) const {
    const Part& part = *range.part;
    const TableLayout& layout = range.table->layout;
    const int64_t first = range.first * part.block_items();
    const int64_t count = std::min(range.end * part.block_items(), part.items) - first;
    const int64_t stride = range.is_remap ? part.item_bytes : layout.stride;
    const uint8_t* items = nullptr;
    std::vector<uint8_t> buffer;
    if (range.is_remap || range.table->in_memory()) {
      items = (range.is_remap ? static_cast<const uint8_t*>(layout.remap.data) : layout.data) +
              first * stride;
    } else {
      buffer.resize(count * stride);
      TBE_RETURN_IF_ERROR(ReadRows(*range.table, first, count, buffer.data()));
      items = buffer.data();
    }
    BlockKeys block_keys(keys_, manifest_.version);
    std::string value;
    for (int64_t block = range.first; block < range.end; ++block) {
      EncodeBlock(manifest_.version, part, block,
                  items + (block - range.first) * part.block_items() * stride, stride, value);
      block_keys.AddCommand("SET", part.first_block + block, {value}, commands);
    }
    return count;
  }

  const Model& model_;
  const PublishOptions& options_;
  const CancelCheck* const cancel_ = ScopedCancellation::current();
  const Keys keys_;
  // Other threads read only the fields that Manifest::Of has set, which never change.
  Manifest manifest_ = Manifest::Of(model_, keys_, NewVersion());
  Cluster cluster_;
  Catalog catalog_{cluster_, keys_, options_.deadline, options_.skip_replica_wait};

  // Only the calling thread uses these two.
  Footprint footprint_{manifest_, keys_};
  bool has_tried_switch_ = false;

  std::mutex lease_mutex_;
  absl::Status lease_status_;  // Guarded by lease_mutex_.

  std::mutex progress_mutex_;
  int64_t bytes_sent_ = 0;  // Guarded by progress_mutex_.
};

}  // namespace
}  // namespace valkey

absl::StatusOr<PublishReport> Publish(const Model& model, const std::string& address,
                                      const PublishOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<PublishReport> {
    TBE_ASSIGN_OR_RETURN(const valkey::Address parsed, valkey::ParseAddress(address));
    TBE_RETURN_IF_ERROR(valkey::CheckInput(model, options));
    return Within(valkey::Publisher(model, parsed, options).Run(), parsed.ToString());
  });
}

}  // namespace tbe
