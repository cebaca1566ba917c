// This file implements Model::Load for the address of a cluster. The model's tables have a
// RowSource, so their rows stay in the cluster, and each lookup fetches those that it needs.
#include <algorithm>
#include <atomic>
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
#include "valkey/row_cache.h"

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
      : address_(std::move(address)), keys_(address_.name), options_(std::move(options)) {}

  const Address& address() const { return address_; }
  const Keys& keys() const { return keys_; }
  std::chrono::milliseconds time_limit() const { return options_.remote_deadline; }
  Deadline deadline() const { return LookupStart() + time_limit(); }
  Cluster& cluster() { return state().cluster; }

  // Returns the cache of rows, which is made when it is first needed, or null if there is to be
  // none.
  absl::StatusOr<RowCache*> Cache(int64_t typical_row_bytes);
  int64_t cache_bytes() { return state().cache_bytes; }

  // Reserves `count` cache keys and returns the first. No key is ever reused, so the cache cannot
  // mistake a row of one version for that of another.
  uint64_t NewCacheKeys(int64_t count) { return next_cache_key_.fetch_add(count); }

  // Returns the version that is served, or nothing if that is `known`. It also returns nothing if
  // the deadline comes while the remaps are arriving, and the next call then continues with them.
  absl::StatusOr<std::optional<Model>> Poll(VersionId known);

 private:
  // A State is the part of a Client that a forked child must not share with its parent.
  struct State {
    State(const Address& address, const State* inherited)
        : cluster(address, inherited != nullptr ? &inherited->cluster : nullptr) {}

    Cluster cluster;

    std::mutex cache_mutex;
    // Guarded by cache_mutex. It never changes once `cache_bytes` is set, and may then be read
    // without the lock.
    std::unique_ptr<RowCache> cache;
    std::atomic<int64_t> cache_bytes = 0;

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
  std::atomic<uint64_t> next_cache_key_ = 0;
  PerProcess<State> state_;
};

// A Source supplies the rows of one version, from the cache or else from the cluster.
class Source : public RowSource, public std::enable_shared_from_this<Source> {
 public:
  Source(std::shared_ptr<Client> client, Download download)
      : client_(std::move(client)), download_(std::move(download)), hits_(tables().size()) {
    int64_t rows = 0;
    for (const StoredTable& table : tables()) {
      first_cache_keys_.push_back(client_->NewCacheKeys(table.layout.rows));
      rows += table.layout.rows;
    }
    typical_row_bytes_ = download_.manifest.row_bytes / std::max<int64_t>(rows, 1);
  }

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

  absl::Status Fetch(absl::Span<const RowFetch> fetches) const override {
    const absl::Status status = CatchExceptions([&] { return FetchOrThrow(fetches); });
    return status.ok() ? status : Within(status, client_->address().ToString());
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

  int64_t cache_hits(const Table& table) const override { return hits_[table.number_in_source]; }
  int64_t cache_bytes() const override { return client_->cache_bytes(); }

 private:
  const std::vector<StoredTable>& tables() const { return download_.manifest.tables; }

  // Checks the fetches, and lists each wanted row with its cache key and its destination.
  absl::StatusOr<std::vector<RowCache::Row>> RowsOf(absl::Span<const RowFetch> fetches) const {
    size_t count = 0;
    for (const RowFetch& fetch : fetches) count += fetch.rows.size();
    std::vector<RowCache::Row> rows;
    rows.reserve(count);
    for (const RowFetch& fetch : fetches) {
      const size_t number = fetch.table->number_in_source;
      if (number >= tables().size() || fetch.stride < tables()[number].layout.stride) {
        return InvalidArgument("table ", Quoted(fetch.table->name), " is not as it is stored");
      }
      const TableLayout& layout = tables()[number].layout;
      uint8_t* out = fetch.out;
      for (const uint32_t row : fetch.rows) {
        if (row >= layout.rows) {
          return InvalidArgument("table ", Quoted(fetch.table->name), " has no row ", row);
        }
        rows.push_back({first_cache_keys_[number] + row, out, layout.stride});
        out += fetch.stride;
      }
    }
    return rows;
  }

  absl::Status FetchOrThrow(absl::Span<const RowFetch> fetches) const {
    const Deadline deadline = client_->deadline();
    TBE_ASSIGN_OR_RETURN(std::vector<RowCache::Row> rows, RowsOf(fetches));
    TBE_ASSIGN_OR_RETURN(RowCache* const cache, client_->Cache(typical_row_bytes_));
    if (cache != nullptr) cache->Find(absl::MakeSpan(rows));

    Reading reading(client_->keys(), version());
    std::vector<std::pair<uint32_t, uint8_t*>> misses;
    const RowCache::Row* next = rows.data();
    for (const RowFetch& fetch : fetches) {
      misses.clear();
      for (const uint32_t row : fetch.rows) {
        if (!next->found) misses.emplace_back(row, next->data);
        ++next;
      }
      const int number = fetch.table->number_in_source;
      if (cache != nullptr) hits_[number] += fetch.rows.size() - misses.size();
      std::sort(misses.begin(), misses.end(), [](auto a, auto b) { return a.first < b.first; });
      const StoredTable& table = tables()[number];
      for (const auto& [row, out] : misses) reading.Add(table, table.rows, row, 1, out);
    }
    TBE_RETURN_IF_ERROR(reading.Run(client_->cluster(), deadline));
    if (cache != nullptr) cache->Insert(absl::MakeSpan(rows));
    return absl::OkStatus();
  }

  const std::shared_ptr<Client> client_;
  const Download download_;
  std::vector<uint64_t> first_cache_keys_;
  int64_t typical_row_bytes_;
  mutable std::vector<std::atomic<int64_t>> hits_;
};

absl::StatusOr<RowCache*> Client::Cache(int64_t typical_row_bytes) {
  State& state = this->state();
  if (state.cache_bytes != 0) return state.cache.get();
  if (options_.remote_cache_bytes == 0) return nullptr;
  const std::lock_guard lock(state.cache_mutex);
  if (state.cache == nullptr) {
    TBE_ASSIGN_OR_RETURN(state.cache, RowCache::Create(options_.remote_cache_bytes,
                                                       typical_row_bytes, options_.allocator));
    if (state.cache != nullptr) state.cache_bytes = state.cache->bytes();
  }
  return state.cache.get();
}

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
