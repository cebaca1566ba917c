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
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/engine.h"
#include "tbe/gate.h"
#include "tbe/holding.h"
#include "tbe/patch.h"
#include "tbe/periodic.h"
#include "tbe/seat.h"

namespace tbe {

// The tables from one swap to the next. They have the same order in every snapshot.
struct Snapshot : std::enable_shared_from_this<Snapshot> {
  Snapshot(Model model, std::vector<uint32_t> serials, int64_t version)
      : model(std::move(model)), serials(std::move(serials)), born(version), version(version) {}

  const Model model;
  const std::vector<uint32_t> serials;  // by table: from 1, and new whenever it is replaced
  const int64_t born;                   // the version that it began with
  std::atomic<int64_t> version;         // changes only while no lookup is under way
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

    // An update, for the tables on a GPU and the copies of their rows. Only Queue runs behind the
    // closed gate. It puts the writes after the work of `seats`, and before all that they add
    // later.
    virtual absl::Status Stage(const Snapshot& /*now*/, absl::Span<const TablePatch> /*patches*/) {
      return absl::OkStatus();
    }
    virtual absl::Status Queue(SeatSpan /*seats*/) { return absl::OkStatus(); }
    virtual absl::Status Finish() { return absl::OkStatus(); }

    // Waits for the work that `seats` have queued. It may overlap any other call.
    virtual void Drain(SeatSpan /*seats*/) const {}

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
  ~Store();

  // See Engine.
  absl::StatusOr<int64_t> Swap(const Model& model);
  absl::StatusOr<int64_t> Update(absl::Span<const RowChange> batch);
  absl::StatusOr<int64_t> Save(const std::string& path);
  absl::StatusOr<EngineStats> Stats() const;
  std::shared_ptr<const Snapshot> current() const;

  // A plan whose tables have the indices of the snapshots', and no rows.
  absl::StatusOr<Plan> NewPlan(absl::Span<const Feature> features) const;

  // A context leaves when its work has ended.
  void Join(std::shared_ptr<Seat> seat);
  void Leave(Seat& seat);

  // Lets go of a snapshot that a context held, once the seat's queued work has ended. That happens
  // on another thread, since freeing GPU memory waits for the GPU.
  void Retire(std::shared_ptr<const Snapshot> snapshot, std::shared_ptr<Seat> seat);

  // Starts that thread, which also follows the sources, unless this process has it.
  void StartChores();

  const LogSink& log() const { return options_.log; }

 private:
  using Holdings = std::vector<std::unique_ptr<Holding>>;

  struct Retired {
    std::shared_ptr<const Snapshot> snapshot;
    std::shared_ptr<Seat> seat;
  };

  Store(EngineOptions options, std::shared_ptr<Device> device, Model shapes);

  bool IsLeftOut(const std::string& name) const;
  absl::StatusOr<int> IndexOf(const std::string& name) const;
  absl::StatusOr<std::vector<Table>> Admit(const Model& model) const;
  absl::StatusOr<Holdings> Take(const Model& model);
  absl::StatusOr<int64_t> Replace(const Model& model);
  absl::StatusOr<int64_t> Apply(absl::Span<const RowChange> batch);
  Seats seats() const;
  void FreeRetired();
  absl::Status Follow(const RowSource& source);

  const EngineOptions options_;
  const std::shared_ptr<Device> device_;
  const Model shapes_;
  std::vector<std::string> left_out_;  // of the first model, in order

  Gate gate_;
  std::atomic<const Snapshot*> published_ = nullptr;

  // In the order of their locking.
  std::mutex swap_mutex_;     // for a whole swap, so that no more than one is in memory
  std::mutex write_mutex_;    // from an update's checks to its end, and for a swap's last step
  std::mutex retired_mutex_;  // while retired snapshots are freed
  mutable std::mutex leave_mutex_;  // so that Stats counts a leaving seat once
  mutable std::mutex mutex_;        // never for long

  // Under write_mutex_.
  Holdings holdings_;
  uint32_t last_serial_ = 0;

  // Under mutex_.
  std::shared_ptr<Snapshot> current_;
  std::vector<std::weak_ptr<const Snapshot>> replaced_;
  std::vector<Retired> retired_;
  Seats seats_;
  EngineStats stats_;  // without the counts
  bool ending_ = false;
  std::unique_ptr<Periodic> chores_;

  Counts past_counts_;  // of the seats that have left. Under leave_mutex_
  absl::StatusCode last_complaint_ = absl::StatusCode::kOk;  // of the chores
};

}  // namespace tbe
