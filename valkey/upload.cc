#include "valkey/upload.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/executor.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "valkey/blocks.h"
#include "valkey/primaries.h"

namespace tbe::valkey {
namespace {

constexpr int64_t kPieceBytes = 4 << 20;

// Replicas catch up after so many, as a primary drops one that falls far behind.
constexpr int64_t kPiecesPerWait = 16;

// Consecutive blocks of one part.
struct Run {
  const Table* table;
  const Part* part;
  bool is_remap;
  int64_t first;
  int64_t end;
};

// What one thread sends in one round.
using Piece = std::vector<Run>;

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

class Uploader {
 public:
  Uploader(const Manifest& manifest, Cluster& cluster, const Keys& keys,
           const PublishOptions& options)
      : version_(manifest.version),
        total_(manifest.row_bytes() + manifest.remap_bytes()),
        cluster_(cluster),
        keys_(keys),
        options_(options) {}

  Deadline deadline() const { return Clock::now() + options_.deadline; }

  absl::Status Send(const Piece& piece) {
    Commands commands;
    int64_t bytes = 0;
    for (const Run& run : piece) {
      TBE_ASSIGN_OR_RETURN(const int64_t items, AddSets(run, commands));
      bytes += items * run.part->item_bytes;
    }
    TBE_RETURN_IF_ERROR(cluster_.Run(commands, deadline()));
    const std::lock_guard lock(mutex_);
    done_ += bytes;
    if (options_.progress) options_.progress(done_, total_);
    return absl::OkStatus();
  }

  absl::Status Check(const Piece& piece) const {
    BlockKeys block_keys(keys_, version_);
    Commands commands;
    std::vector<int64_t> sizes;
    for (const Run& run : piece) {
      for (int64_t block = run.first; block < run.end; ++block) {
        block_keys.AddCommand("STRLEN", run.part->first_block + block, {}, commands);
        sizes.push_back(run.part->bytes_of(block));
      }
    }
    return CheckSizes(commands, sizes);
  }

  absl::Status CheckSizes(const Commands& commands, const std::vector<int64_t>& sizes) const {
    return cluster_.Run(commands, deadline(), [&](size_t i, const Node& from, Reply reply) {
      if (reply->integer == sizes[i]) return absl::OkStatus();
      return absl::DataLossError(absl::StrCat("node ", from.endpoint().ToString(),
                                              " has lost a part of the upload, as by an eviction "
                                              "or a failover"));
    });
  }

 private:
  // Returns the count of items.
  absl::StatusOr<int64_t> AddSets(const Run& run, Commands& commands) const {
    const Part& part = *run.part;
    const TableLayout& layout = run.table->layout;
    const int64_t first = run.first * part.block_items();
    const int64_t count = std::min(run.end * part.block_items(), part.items) - first;
    const int64_t stride = run.is_remap ? part.item_bytes : layout.stride;
    const uint8_t* items = nullptr;
    std::vector<uint8_t> buffer;
    if (run.is_remap || run.table->in_memory()) {
      items = (run.is_remap ? static_cast<const uint8_t*>(layout.remap.data) : layout.data) +
              first * stride;
    } else {
      buffer.resize(count * stride);
      TBE_RETURN_IF_ERROR(ReadRows(*run.table, first, count, buffer.data()));
      items = buffer.data();
    }
    BlockKeys block_keys(keys_, version_);
    std::string value;
    for (int64_t block = run.first; block < run.end; ++block) {
      EncodeBlock(version_, part, block, items + (block - run.first) * part.block_items() * stride,
                  stride, value);
      block_keys.AddCommand("SET", part.first_block + block, {value}, commands);
    }
    return count;
  }

  const VersionId version_;
  const int64_t total_;
  Cluster& cluster_;
  const Keys& keys_;
  const PublishOptions& options_;
  std::mutex mutex_;
  int64_t done_ = 0;
};

}  // namespace

absl::Status Upload(const Model& model, const Manifest& manifest, Footprint footprint,
                    Cluster& cluster, const Keys& keys, const PublishOptions& options,
                    absl::FunctionRef<absl::Status()> go_on) {
  const std::vector<Piece> pieces = CutIntoPieces(model, manifest);
  const auto count = static_cast<int64_t>(pieces.size());
  TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(options.threads));
  Uploader uploader(manifest, cluster, keys, options);
  const std::string key = keys.manifest(manifest.version);
  const std::string text = manifest.Encode();
  {
    const ReadLocks locks(model.tables());
    for (int64_t first = 0; first < count;) {
      // Others may write meanwhile, so the less room there is to spare, the sooner it looks again.
      TBE_ASSIGN_OR_RETURN(const int64_t spare,
                           CheckRoom(cluster, footprint.bytes_by_slot(), uploader.deadline()));
      const int64_t end = std::min(
          first + std::clamp<int64_t>(spare / (2 * kPieceBytes), 1, kPiecesPerWait), count);
      TBE_RETURN_IF_ERROR(ForEachPiece(*pool, end - first, [&](int64_t i, int) {
        TBE_RETURN_IF_ERROR(go_on());
        return uploader.Send(pieces[first + i]);
      }));
      for (; first < end; ++first) {
        for (const Run& run : pieces[first]) footprint.Remove(*run.part, run.first, run.end);
      }
      if (first < count) TBE_RETURN_IF_ERROR(AwaitReplicas(cluster, keys, uploader.deadline()));
    }
  }
  TBE_RETURN_IF_ERROR(cluster.Call({"SET", key, text}, uploader.deadline()).status());
  TBE_RETURN_IF_ERROR(AwaitReplicas(cluster, keys, uploader.deadline()));

  // What is there now, the replicas have too. What a failover has lost before is found here.
  TBE_RETURN_IF_ERROR(
      ForEachPiece(*pool, count, [&](int64_t i, int) { return uploader.Check(pieces[i]); }));
  Commands commands;
  commands.Add({"STRLEN", key});
  return uploader.CheckSizes(commands, {static_cast<int64_t>(text.size())});
}

}  // namespace tbe::valkey
