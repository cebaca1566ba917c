#include "tbe/valkey/publish.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tbe/cancel.h"
#include "tbe/executor.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/util/affinity.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"
#include "valkey/catalog.h"
#include "valkey/client/address.h"
#include "valkey/client/cluster.h"
#include "valkey/footprint.h"
#include "valkey/manifest.h"
#include "valkey/primaries.h"
#include "valkey/upload.h"

namespace tbe {
namespace valkey {
namespace {

using std::chrono::milliseconds;

// Renews an upload's lease while it lives, on a thread, so that a slow disk does not lose it.
class Heartbeat {
 public:
  Heartbeat(Catalog& catalog, const Manifest& manifest, milliseconds lease)
      : thread_(
            StartThread([this, &catalog, &manifest, lease, cancel = ScopedCancellation::current()] {
              const ScopedCancellation scope(cancel);
              const auto period = std::clamp(lease / 10, milliseconds(1), milliseconds(500));
              std::unique_lock lock(mutex_);
              while (!wake_.wait_for(lock, period, [this] { return stop_; })) {
                lock.unlock();
                const absl::Status status =
                    CatchExceptions([&] { return catalog.Renew(manifest, lease); });
                lock.lock();
                if (absl::IsAborted(status)) status_ = status;  // other errors may pass
              }
            })) {}

  ~Heartbeat() {
    {
      const std::lock_guard lock(mutex_);
      stop_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  absl::Status status() {
    const std::lock_guard lock(mutex_);
    return status_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stop_ = false;
  absl::Status status_;
  std::thread thread_;
};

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

absl::Status CheckEnginesCanFollow(const Model& model, Catalog& catalog) {
  TBE_ASSIGN_OR_RETURN(const std::optional<Manifest> served, catalog.ServedManifest());
  if (!served) return absl::OkStatus();
  for (const StoredTable& table : served->tables) {
    const std::optional<int> index = model.Find(table.name);
    const std::string kind = index ? SwapSignature(model.tables()[*index].layout) : "missing";
    if (kind == SwapSignature(table.layout)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "table ", Quoted(table.name), " is served as ", SwapSignature(table.layout), ", but is ",
        kind,
        " in the new model, so running engines would fail. Publish under another name, or use the "
        "option `force`"));
  }
  return absl::OkStatus();
}

// From the system each time: forked publishers would share the state of a generator.
VersionId NewVersion() {
  std::random_device random;
  return std::uniform_int_distribution<VersionId>(1, kMaxVersionId)(random);
}

// Deletes an upload that has failed. The next publisher sweeps up whatever this leaves.
void Abandon(const Manifest& manifest, Cluster& cluster, const Keys& keys, milliseconds deadline) {
  // A caller who has cancelled still gets the upload deleted, but waits less for a silent node.
  if (!CheckCancelled().ok()) deadline /= 5;
  const ScopedCancellation shield(nullptr);
  Catalog(cluster, keys, deadline).Abandon(manifest).IgnoreError();
}

absl::StatusOr<PublishReport> PublishTo(const Model& model, const Address& address,
                                        const PublishOptions& options) {
  constexpr int64_t kRemapBytesPerMillisecond = 50'000;
  const Keys keys(address.name);
  const Manifest manifest = Manifest::Of(model, keys, NewVersion());
  const milliseconds grace =
      options.grace + milliseconds(manifest.remap_bytes() / kRemapBytesPerMillisecond);
  PublishReport report = {VersionText(manifest.version),
                          manifest.row_bytes() + manifest.remap_bytes()};
  Cluster cluster(address);
  Catalog catalog(cluster, keys, options.deadline);

  if (!options.force) TBE_RETURN_IF_ERROR(CheckEnginesCanFollow(model, catalog));
  TBE_RETURN_IF_ERROR(catalog.Sweep(grace));  // first, as remains may take the room
  Footprint footprint(manifest, keys);
  TBE_RETURN_IF_ERROR(
      CheckRoom(cluster, footprint.bytes_by_slot(), Clock::now() + options.deadline).status());
  absl::Status switched = CatchExceptions([&] {
    TBE_RETURN_IF_ERROR(catalog.Begin(manifest, options.lease));
    {
      Heartbeat heartbeat(catalog, manifest, options.lease);
      TBE_RETURN_IF_ERROR(Upload(model, manifest, std::move(footprint), cluster, keys, options,
                                 [&] { return heartbeat.status(); }));
      // Again, as a rival may have switched meanwhile.
      if (!options.force) TBE_RETURN_IF_ERROR(CheckEnginesCanFollow(model, catalog));
    }
    TBE_RETURN_IF_ERROR(CheckCancelled());
    // A switch runs to its end, so that Cancelled always means that the old version is served.
    const ScopedCancellation shield(nullptr);
    return catalog.Switch(manifest.version);
  });
  if (!switched.ok()) {
    Abandon(manifest, cluster, keys, options.deadline);
    return switched;
  }
  report.cleanup = CatchExceptions([&] {
    if (options.switched) options.switched();
    return catalog.Sweep(grace);
  });
  return report;
}

}  // namespace
}  // namespace valkey

absl::StatusOr<PublishReport> Publish(const Model& model, const std::string& address,
                                      const PublishOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<PublishReport> {
    TBE_ASSIGN_OR_RETURN(const valkey::Address parsed, valkey::ParseAddress(address));
    TBE_RETURN_IF_ERROR(valkey::CheckInput(model, options));
    absl::StatusOr<PublishReport> report = valkey::PublishTo(model, parsed, options);
    TBE_RETURN_IF_ERROR(Within(report.status(), parsed.ToString()));
    return report;
  });
}

}  // namespace tbe
