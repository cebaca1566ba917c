// The tables of an engine through their versions. Both engines keep theirs here, and differ only
// in their Store::Device.
//
// A swap publishes a new snapshot, and then waits for the lookups that may have read the old one.
// No lookup waits for it. An update writes into the current snapshot behind a closed gate.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/engine.h"
#include "tbe/internal/versions/patch.h"
#include "tbe/internal/versions/reader.h"
#include "tbe/internal/versions/reader_gate.h"
#include "tbe/internal/versions/served_table.h"
#include "tbe/internal/versions/source_poller.h"
#include "tbe/internal/versions/update_log.h"

namespace tbe {

// The tables from one swap to the next. They have the same order in every snapshot.
struct Snapshot : std::enable_shared_from_this<Snapshot> {
  Snapshot(Model model, std::vector<uint32_t> table_generations, int64_t version)
      : model(std::move(model)),
        table_generations(std::move(table_generations)),
        first_version(version),
        version(version) {}

  const Model model;
  const std::vector<uint32_t>
      table_generations;         // by table: from 1, and new whenever it is replaced
  const int64_t first_version;   // the version that it began with
  std::atomic<int64_t> version;  // rises while no lookup reads the tables that change

  // Store::ServedModel keeps its result here, so that references into that stay valid as long as
  // the tables do not change. The store's `mutex_` guards these two.
  std::optional<Model> served;
  int64_t served_version = 0;
};

// The patch of the table with this index.
struct TablePatch : Patch {
  int table;
};

class Store {
 public:
  class Device {
   public:
    virtual ~Device() = default;

    // The tables as they are to be served. Each takes the place of one of the same name in
    // `current`, which is null at first. Tables with `read` must be read.
    virtual absl::StatusOr<std::vector<Table>> Place(std::vector<Table> tables,
                                                     const Model* current) = 0;

    // Blocks until so many bytes of a table on a GPU are in host memory.
    virtual absl::Status Download(void* to, const void* from, int64_t bytes) const = 0;

    // Refuses a change whose buffers the CPU cannot read, where the device can tell.
    virtual absl::Status CheckOnHost(const RowChange& /*change*/) const { return absl::OkStatus(); }

    // An update, for the tables on a GPU and the copies of their rows. Only Queue runs behind the
    // closed gate. It puts the writes after the work of `seats`, and before all that they add
    // later.
    virtual absl::Status Stage(const Snapshot& /*now*/, absl::Span<const TablePatch> /*patches*/) {
      return absl::OkStatus();
    }
    virtual absl::Status Queue(const Gate::Presences& /*seats*/) { return absl::OkStatus(); }
    virtual absl::Status Finish() { return absl::OkStatus(); }

    // Waits for the work that `seats` have queued. It may overlap any other call.
    virtual void Drain(SeatSpan /*seats*/) const {}

    // A swap calls it once the lookups that began on the old snapshot have been queued. It waits
    // for them as Drain does, and makes the graphs of `seats` read `now` from here on.
    virtual void FinishSwap(SeatSpan /*seats*/, const Snapshot& /*now*/) {}

    virtual bool replays_graphs() const { return false; }
    virtual int64_t cache_bytes() const { return 0; }
  };

  // One lookup, during which `snapshot` stays as it is. After it, only a GPU's queued work may read
  // the tables.
  class Visit {
   public:
    Visit(Store& store, Seat& seat) : seat_(seat) {
      store.gate_.Enter(seat);
      snapshot_ = store.published_;
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      if (seat_.kind() == Presence::kLookup) seat_.Set(Presence::kIdle);  // or it is a replay now
    }

    const Snapshot& snapshot() const { return *snapshot_; }

   private:
    Seat& seat_;
    const Snapshot* snapshot_;
  };

  // Holds the tables of `model` that `options.features` use.
  static absl::StatusOr<std::shared_ptr<Store>> Create(const Model& model,
                                                       const EngineOptions& options,
                                                       std::shared_ptr<Device> device);

  // See Engine.
  absl::StatusOr<int64_t> Swap(absl::FunctionRef<absl::StatusOr<Model>()> open);
  absl::StatusOr<int64_t> Update(absl::Span<const RowChange> batch);
  absl::StatusOr<int64_t> Save(const std::string& path, const SaveOptions& options);
  absl::StatusOr<EngineStats> Stats() const;
  Model ServedModel() const;

  std::shared_ptr<const Snapshot> current() const;

  // Snapshot::first_version of the current snapshot. It takes no lock.
  int64_t published_first_version() const { return published_first_version_; }

  // A plan whose tables have the indices of the snapshots', and no rows.
  absl::StatusOr<Plan> NewPlan(absl::Span<const Feature> features) const;

  // Swaps those tables that `source` still has for their like in `successor`.
  absl::Status SwapInSuccessor(const RowSource& source, const Model& successor);

  Roster& roster() { return roster_; }
  Upkeep& upkeep() { return upkeep_; }
  const Device& device() const { return *device_; }
  const LogSink& log() const { return options_.log; }

 private:
  using Holdings = std::vector<std::unique_ptr<ServedTable>>;

  Store(EngineOptions options, std::shared_ptr<Device> device, Model shapes);

  bool IsLeftOut(const std::string& name) const;
  absl::StatusOr<int> IndexOf(const std::string& name) const;
  absl::StatusOr<std::vector<Table>> Admit(const Model& model, const Snapshot* now) const;
  absl::StatusOr<Holdings> Take(const Model& model);
  absl::StatusOr<int64_t> Replace(const Model& model, const UpdateLog::Recording* updates,
                                  const RowSource* only_of);
  absl::Status Reapply(const UpdateLog::Recording& updates, const Holdings& taken, Snapshot& fresh);
  absl::Status WriteBatch(absl::Span<const RowChange> batch, const Holdings& holdings,
                          Snapshot& snapshot, bool is_published);
  absl::StatusOr<int64_t> Apply(absl::Span<const RowChange> batch);

  const uint64_t id_;  // unique in the process
  const EngineOptions options_;
  const std::shared_ptr<Device> device_;
  const Model shapes_;
  std::vector<std::string> left_out_;  // of the first model, in order

  Gate gate_;
  Roster roster_;
  UpdateLog update_log_;
  std::atomic<const Snapshot*> published_ = nullptr;
  std::atomic<int64_t> published_first_version_ = 0;

  // In the order of their locking.
  std::mutex swap_mutex_;     // for a caller's swap, so that no more than one is in memory
  std::mutex write_mutex_;    // from an update's checks to its end, and for a swap's last step
  mutable std::mutex mutex_;  // never for long

  // Under write_mutex_.
  Holdings holdings_;
  uint32_t last_serial_ = 0;

  // Under mutex_.
  std::shared_ptr<Snapshot> current_;
  std::vector<std::weak_ptr<const Snapshot>> replaced_;
  EngineStats stats_;  // without the counts

  Upkeep upkeep_;  // last, so that it ends first
};

}  // namespace tbe
