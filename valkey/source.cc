// This file implements Model::Load for the address of a cluster. The model's tables have a
// RowSource, so their rows stay in the cluster, and each lookup fetches those that it needs.
#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tbe/cancel.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/rows/cached_source.h"
#include "tbe/internal/rows/host_allocation.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/fork.h"
#include "tbe/internal/util/timed_condition.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "valkey/blocks.h"
#include "valkey/catalog.h"
#include "valkey/client/address.h"
#include "valkey/client/cluster.h"

namespace tbe {
namespace valkey {
namespace {

// A Download is what a reader keeps of a version in its own memory: the manifest, the metadata and
// the remaps. The remaps may take longer to arrive than any one deadline allows, so they are
// fetched in steps. Copies of a Download share them.
struct Download {
  // Fetches all but the remaps, and allocates those. It is ResourceExhausted if they do not fit.
  static absl::StatusOr<Download> Begin(Cluster& cluster, const Keys& keys, Served served,
                                        const std::shared_ptr<Allocator>& allocator,
                                        Deadline deadline) {
    TBE_ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(cluster, keys, served.version, deadline));
    TBE_ASSIGN_OR_RETURN(Metadata metadata, ReadMetadata(cluster, keys, manifest, deadline));
    std::vector<int64_t> sizes;
    sizes.reserve(manifest.tables.size());
    for (const StoredTable& table : manifest.tables) sizes.push_back(table.layout.remap.bytes());
    TBE_ASSIGN_OR_RETURN(std::vector<Allocation> remaps, AllocateToFill(sizes, allocator));
    return Download{served.score, std::move(manifest), std::move(metadata), std::move(remaps)};
  }

  // Fetches and verifies about 2 MiB more. After an error it may be called again.
  absl::Status Step(Cluster& cluster, const Keys& keys, Deadline deadline) {
    Reading reading(keys, manifest.version);
    Position next = position;
    for (int64_t room = 2 << 20; room > 0 && next.table < manifest.tables.size();) {
      const StoredTable& table = manifest.tables[next.table];
      const Part& remap = table.remap;
      const int64_t count = std::min(remap.items - next.entry, room / remap.item_bytes + 1);
      reading.Add(table, remap, next.entry, count,
                  remaps[next.table].data + next.entry * remap.item_bytes);
      room -= count * remap.item_bytes;
      next.entry += count;
      if (next.entry == remap.items) next = {next.table + 1, 0};
    }
    TBE_RETURN_IF_ERROR(reading.Run(cluster, deadline));
    position = next;
    return absl::OkStatus();
  }

  bool is_done() const { return position.table == manifest.tables.size(); }

  struct Position {
    size_t table;
    int64_t entry;
  };

  int64_t score;
  Manifest manifest;
  Metadata metadata;
  std::vector<Allocation> remaps;  // There is one for each table.
  Position position = {0, 0};      // This is the first remap entry that has not arrived.
};

class Source;

// A Client holds what all the versions of one loaded address share: the connections, the cache of
// rows, and the download of the newest version. Any number of threads may use it.
class Client : public std::enable_shared_from_this<Client> {
 public:
  Client(Address address, LoadOptions options)
      : address_(std::move(address)),
        keys_(address_.name),
        options_(std::move(options)),
        cache_(std::make_shared<SharedCache>(options_.remote_cache_bytes, options_.allocator)) {}

  const Address& address() const { return address_; }
  const Keys& keys() const { return keys_; }
  std::chrono::milliseconds time_limit() const { return options_.remote_deadline; }
  Deadline deadline() const { return LookupStart() + time_limit(); }
  Cluster& cluster() { return state().cluster; }
  const std::shared_ptr<SharedCache>& cache() const { return cache_; }

  // Returns the version that is served, or nothing if that is `known`. It also returns nothing if
  // the deadline comes while the remaps are arriving, and the next call then continues with them.
  absl::StatusOr<std::optional<Model>> Poll(VersionId known);

 private:
  // A State is the part of a Client that a forked child must not share with its parent.
  struct State {
    State(const Address& address, const State* inherited)
        : cluster(address, inherited != nullptr ? &inherited->cluster : nullptr) {}

    Cluster cluster;

    // The engines of a model share one download, and its result. One thread at a time downloads,
    // and the others wait for it until their own deadlines.
    std::mutex download_mutex;
    TimedCondition download_ended;
    bool is_downloading = false;         // Guarded by download_mutex.
    std::weak_ptr<const Source> latest;  // Guarded by download_mutex.

    // Only the thread that has set `is_downloading` uses this. A finished download is kept, because
    // an engine that refuses the version asks for it again at every poll.
    std::optional<Download> download;
  };

  // Downloads the served version into `state.download`, and returns whether it was complete by the
  // deadline.
  absl::StatusOr<bool> DownloadServed(State& state, Deadline deadline);

  State& state() {
    return state_.Get(
        [this](const State* inherited) { return std::make_unique<State>(address_, inherited); });
  }

  const Address address_;
  const Keys keys_;
  const LoadOptions options_;
  const std::shared_ptr<SharedCache> cache_;
  PerProcess<State> state_;
};

std::vector<TableLayout> LayoutsOf(const Manifest& manifest) {
  std::vector<TableLayout> layouts;
  layouts.reserve(manifest.tables.size());
  for (const StoredTable& table : manifest.tables) layouts.push_back(table.layout);
  return layouts;
}

// A Source supplies the rows of one version, from the cache or else from the cluster.
class Source : public CachedSource, public std::enable_shared_from_this<Source> {
 public:
  Source(std::shared_ptr<Client> client, Download download)
      : CachedSource(client->cache(), LayoutsOf(download.manifest), client->address().ToString()),
        client_(std::move(client)),
        download_(std::move(download)) {}

  VersionId version() const { return download_.manifest.version; }

  absl::StatusOr<Model> ToModel() const {
    std::vector<Table> result;
    for (const StoredTable& stored : tables()) {
      const int number = static_cast<int>(result.size());
      Table& table = result.emplace_back(Table{stored.name, stored.layout});
      if (stored.remap.items != 0) {
        table.layout.remap.data = download_.remaps[number].data;
        table.owner = download_.remaps[number].owner;
      }
      table.source = shared_from_this();
      table.number_in_source = number;
    }
    TBE_ASSIGN_OR_RETURN(Model model, Model::FromTables(std::move(result)));
    TBE_ASSIGN_OR_RETURN(model, model.WithMetadata(download_.metadata));
    const std::string& features = download_.manifest.features;
    return features.empty() ? model : WithEncodedFeatures(model, features);
  }

  absl::StatusOr<std::optional<Model>> Successor() const override {
    return Within(CatchExceptions([this] { return client_->Poll(version()); }),
                  client_->address().ToString());
  }

  Publication publication() const override {
    return {download_.score, absl::StrCat("version ", VersionText(version()), " of ",
                                          client_->address().ToString())};
  }

  std::chrono::milliseconds deadline() const override { return client_->time_limit(); }

  int64_t cache_bytes() const override { return client_->cache()->allocated_bytes(); }

 private:
  const std::vector<StoredTable>& tables() const { return download_.manifest.tables; }

  absl::Status Read(absl::Span<const Miss> misses) const override {
    const Deadline deadline = client_->deadline();
    Reading reading(client_->keys(), version());
    for (const Miss& miss : misses) {
      const StoredTable& table = tables()[miss.table];
      reading.Add(table, table.rows, miss.row, 1, miss.out);
    }
    return reading.Run(client_->cluster(), deadline);
  }

  const std::shared_ptr<Client> client_;
  const Download download_;
};

absl::StatusOr<bool> Client::DownloadServed(State& state, Deadline deadline) {
  std::optional<Download>& download = state.download;
  bool has_advanced = false;
  const auto fetch = [&](Served served) {
    if (!download || download->manifest.version != served.version) {
      download.reset();
      TBE_ASSIGN_OR_RETURN(
          download, Download::Begin(state.cluster, keys_, served, options_.allocator, deadline));
    }
    while (!download->is_done() && Clock::now() < deadline) {
      TBE_RETURN_IF_ERROR(CheckCancelled());
      TBE_RETURN_IF_ERROR(download->Step(state.cluster, keys_, deadline));
      has_advanced = true;
    }
    if (download->is_done()) return absl::OkStatus();
    return absl::DeadlineExceededError("its remaps had not arrived by the deadline");
  };
  // DataLoss may mean that the version was replaced and deleted meanwhile.
  absl::Status status;
  VersionId tried = 0;
  do {
    TBE_ASSIGN_OR_RETURN(const Served served, ServedVersion(state.cluster, keys_, deadline));
    if (std::exchange(tried, served.version) == served.version) break;
    status = fetch(served);
  } while (absl::IsDataLoss(status));
  if (absl::IsDeadlineExceeded(status) && has_advanced) return false;
  TBE_RETURN_IF_ERROR(status);
  return true;
}

absl::StatusOr<std::optional<Model>> Client::Poll(VersionId known) {
  const Deadline deadline = this->deadline();
  State& state = this->state();
  TBE_ASSIGN_OR_RETURN(const Served served, ServedVersion(state.cluster, keys_, deadline));
  if (served.version == known) return std::nullopt;

  std::unique_lock lock(state.download_mutex);
  if (!state.download_ended.WaitUntil(lock, deadline, [&] { return !state.is_downloading; })) {
    return std::nullopt;
  }
  std::shared_ptr<const Source> source = state.latest.lock();
  if (source == nullptr || source->version() != served.version) {
    state.is_downloading = true;
    lock.unlock();
    const absl::Cleanup let_others_in = [&] {
      lock.lock();
      state.latest = source;
      state.is_downloading = false;
      state.download_ended.NotifyAll();
    };
    TBE_ASSIGN_OR_RETURN(const bool is_whole, DownloadServed(state, deadline));
    if (!is_whole) return std::nullopt;
    if (source == nullptr || source->version() != state.download->manifest.version) {
      source = std::make_shared<Source>(shared_from_this(), *state.download);
    }
  }
  lock.unlock();
  if (source->version() == known) return std::nullopt;  // A failover has undone the switch.
  return source->ToModel();
}

}  // namespace
}  // namespace valkey

absl::StatusOr<Model> OpenAddress(const std::string& address, const LoadOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<Model> {
    TBE_ASSIGN_OR_RETURN(const valkey::Address parsed, valkey::ParseAddress(address));
    TBE_RETURN_IF_ERROR(valkey::CheckTimeLimit("a deadline", options.remote_deadline));
    if (options.remote_cache_bytes < 0) {
      return InvalidArgument("a cache of ", options.remote_cache_bytes, " bytes is negative");
    }
    const auto client = std::make_shared<valkey::Client>(parsed, options);
    while (true) {
      // Large remaps take several polls to arrive.
      TBE_ASSIGN_OR_RETURN(auto model, Within(client->Poll(/*known=*/0), parsed.ToString()));
      if (model.has_value()) return *std::move(model);
      TBE_RETURN_IF_ERROR(Within(CheckCancelled(), parsed.ToString()));
    }
  });
}

}  // namespace tbe
