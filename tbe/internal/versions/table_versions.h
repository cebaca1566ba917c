// TableVersions holds the tables of an engine, and moves them from one version to the next by
// swaps, commits, rollbacks and updates. The engines that WithFeatures and Stage make share one. It
// is the same on every device, and leaves the rest to a TableBackend.
//
// reader.h explains how lookups and writers keep out of each other's way, and gives the order of
// the locks. tbe/engine.h has the contracts of the public methods.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tbe/engine.h"
#include "tbe/internal/disk/disk_placement.h"
#include "tbe/internal/versions/branch.h"
#include "tbe/internal/versions/reader_gate.h"
#include "tbe/internal/versions/source_poller.h"
#include "tbe/internal/versions/table_backend.h"
#include "tbe/internal/versions/update_log.h"

namespace tbe {

// Any number of threads may use it at once. Its methods throw if memory runs out, and then leave
// the tables as they were. A `branch` is served_branch() or one that Stage has returned.
class TableVersions : public std::enable_shared_from_this<TableVersions> {
 public:
  using Opener = absl::FunctionRef<absl::StatusOr<Model>()>;

  // The result holds only those tables of `model` that `options.features` use.
  static absl::StatusOr<std::shared_ptr<TableVersions>> Create(
      const Model& model, const EngineOptions& options, std::shared_ptr<TableBackend> backend);

  // ---- swaps.cc loads new tables.

  absl::StatusOr<int64_t> Swap(Opener open, const SwapOptions& options);

  // `branch` is a new staged Branch, which shows the tables if this succeeds.
  absl::Status Stage(Opener open, const SwapOptions& options,
                     const std::shared_ptr<Branch>& branch);

  // ---- switches.cc changes which tables are served.

  absl::StatusOr<int64_t> Commit(const Branch& branch, const CommitOptions& options);
  absl::Status Discard(const Branch& branch);
  absl::StatusOr<int64_t> Rollback(const RollbackOptions& options);
  absl::Status DropPrevious();

  // ---- updates.cc writes rows.

  // With `is_older`, this is StagedVersion::CatchUp.
  absl::StatusOr<int64_t> Update(Branch& branch, absl::Span<const RowChange> batch,
                                 bool is_older = false);
  absl::StatusOr<UpdatePause> PauseUpdates();

  // ---- table_versions.cc has the calls that only read.

  // Returns the plan of these features, or of the engine's default ones if there are none.
  absl::StatusOr<Plan> NewPlan(const Branch& branch, absl::Span<const Feature> features) const;

  absl::StatusOr<Model> StreamModel(const Branch& branch);
  absl::StatusOr<int64_t> Save(const Branch& branch, const std::string& path,
                               const SaveOptions& options);
  absl::StatusOr<EngineStats> Stats(const Branch& branch) const;
  Model ServedModel(const Branch& branch) const;  // This one does not throw.

  // Returns the Reader of a new context. `plan` comes from NewPlan.
  std::shared_ptr<Reader> Join(Branch& branch, const Plan& plan,
                               std::shared_ptr<GpuReaderState> gpu);

  std::shared_ptr<const Snapshot> current(const Branch& branch) const;
  const std::shared_ptr<Branch>& served_branch() const { return served_branch_; }
  const LogSink& log() const { return options_.log; }

 private:
  friend class Reader;

  struct Pauses {
    std::atomic<int> active = 0;  // It rises only under write_mutex_.
    std::atomic<int64_t> updates_begun = 0;
    std::atomic<int64_t> updates_ended = 0;
  };

  // Tables load with no lock held, so a switch may come meanwhile. `assumed` lets the caller notice
  // that. It maps a name to the generation that was served when the load began, or to 0 for none.
  struct Loaded {
    std::shared_ptr<Standby> standby;
    std::map<std::string, uint32_t> assumed;
  };

  // This says what a switch is to do. Without `serve`, the served tables stay as they are. The
  // other two are what is staged and kept afterwards, and `why_ended` is for a staged version that
  // is not.
  struct Transition {
    std::shared_ptr<Standby> serve;
    std::shared_ptr<Standby> staged;
    std::shared_ptr<Standby> previous;
    const char* why_ended = nullptr;
  };

  // A switch puts the memory that it is done with here. The caller frees that after it has released
  // write_mutex_, so that updates need not wait for it.
  using Leftovers = std::vector<std::shared_ptr<const void>>;

  // A Follower is a standby that takes one update along with the served tables.
  struct Follower {
    Standby* standby;
    const char* consequence;                 // The log says this about the standby's first miss.
    absl::Status status = absl::OkStatus();  // This says why it could not take the update.
    bool is_first_miss = false;
  };

  TableVersions(EngineOptions options, std::shared_ptr<TableBackend> backend, Model first_shapes,
                std::set<std::string> first_left_out);

  static Table ShapeOf(const Table& table);
  void Leave(const Reader& reader);
  absl::Status AddCounts(const Reader& reader, Counts& counts) const;
  CopyBytes Downloader() const;
  absl::StatusOr<Model> Converted(const Snapshot& snapshot, decltype(Readable)* convert) const;
  void LogQuietly(absl::FunctionRef<std::string()> line) const;

  bool IgnoresFeaturesOf(const Model& model) const;
  absl::StatusOr<Loaded> Load(const Model& model, const std::set<std::string>& names,
                              const Snapshot* now);
  absl::StatusOr<int64_t> LoadAndSwitch(Opener open, const SwapOptions& options,
                                        const std::shared_ptr<Branch>& staged);
  absl::Status SwapInSuccessor(const RowSource& source, const Model& published);
  uint32_t ServedGeneration(const std::string& name) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);

  Transition ToServe(std::shared_ptr<Standby> tables) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  absl::StatusOr<std::shared_ptr<Snapshot>> NewSnapshot(const ServedTables& tables,
                                                        const Snapshot* base,
                                                        const Standby& standby,
                                                        const Snapshot* before) const;
  absl::StatusOr<int64_t> Switch(Transition next, Leftovers& leftovers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);

  absl::Status CheckUpdatable(const Branch& branch, absl::Span<const RowChange> batch) const;
  absl::StatusOr<int64_t> UpdateServed(absl::Span<const RowChange> batch,
                                       std::vector<Follower>& followers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  absl::StatusOr<int64_t> UpdateStaged(Branch& branch, absl::Span<const RowChange> batch,
                                       bool is_older) ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  absl::Status Reapply(const UpdateLog::Recording& updates, Standby& loaded)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);
  absl::Status WriteBatch(absl::Span<const RowChange> batch, const ServedTables& tables,
                          absl::Span<Follower> followers, absl::Span<Branch* const> branches)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_);

  const uint64_t id_;  // No other TableVersions of the process has it.
  const EngineOptions options_;
  const std::shared_ptr<TableBackend> backend_;
  const Model first_shapes_;  // These are the first tables, which settle the default features.
  const std::set<std::string> first_left_out_;  // The first model had these too.
  const std::shared_ptr<Branch> served_branch_;

  DiskPlacement disk_;
  ReaderGate gate_;
  UpdateLog update_log_;
  PerProcess<Pauses> pauses_;
  std::atomic<uint32_t> last_generation_ = 0;

  // An update holds this from start to end, and a swap from when its tables are loaded.
  LongMutex write_mutex_;
  ServedTables served_ ABSL_GUARDED_BY(write_mutex_);

  // Stats holds this while it adds up the readers, so that one that leaves is counted once.
  mutable LongMutex counts_mutex_;

  mutable Mutex mutex_;
  std::vector<std::weak_ptr<const Snapshot>> replaced_ ABSL_GUARDED_BY(mutex_);

  // Either may be null. They change only under both write_mutex_ and mutex_, so one of the two
  // suffices for reading them.
  std::shared_ptr<Standby> staged_;
  std::shared_ptr<Standby> previous_;

  SourcePoller poller_;  // It is the last member, so that its thread stops first.
};

}  // namespace tbe
