// This file has the first half of a swap, which checks the new tables and loads them. Staging and
// following a source begin the same way. switches.cc has the rest.
#include <algorithm>
#include <tuple>
#include <utility>

#include "tbe/internal/disk/disk_source.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/versions/table_choice.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr char kFeaturesIgnored[] =
    "the model that was swapped in stores other features, but the engine keeps those that it has. "
    "To use the new ones, create a new engine";

// Whether a swap can keep `b` in place of `a`. Borrowed rows never count as the same, because their
// owner may have changed them.
bool IsSame(const Table& a, const Table& b) {
  const auto place = [](const Table& table) {
    const TableLayout& at = table.layout;
    return std::tie(table.internal.write_lock, at.data, at.rows, at.dim, at.stride, at.format,
                    at.remap.kind, at.remap.size, at.remap.data, at.remap.default_row);
  };
  return a.internal.write_lock != nullptr && place(a) == place(b);
}

// An update writes into rows that a Model may share. A swap to that Model cannot undo the update.
absl::Status CheckNotUpdatedSince(const Table& table, uint64_t versions_id) {
  if (table.internal.write_lock == nullptr) return absl::OkStatus();
  const std::shared_lock lock(table.internal.write_lock->mutex.Get());
  const auto latest = table.internal.write_lock->latest_update.find(versions_id);
  if (latest == table.internal.write_lock->latest_update.end() ||
      latest->second <= table.internal.updates_seen) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "table ", Quoted(table.name),
      " no longer has the rows that its Model was made with, because this engine has served them "
      "in place and updated them. To go back, load the model again"));
}

// Returns a message for each served table that would lose its default row to its like in `model`.
std::vector<std::string> LostDefaultRows(const Model& model, const TableNames& names,
                                         const Model& served) {
  std::vector<std::string> losses;
  for (const std::string& name : names) {
    const std::optional<int> old = served.Find(name);
    if (!old) continue;
    if (auto loss =
            LossOfDefaultRow(served.tables()[*old].layout, model.tables()[*model.Find(name)])) {
      losses.push_back(*std::move(loss));
    }
  }
  return losses;
}

}  // namespace

// Returns whether an engine that was created from `model` would have other features than this one.
bool TableVersions::IgnoresFeaturesOf(const Model& model) const {
  return options_.features.empty() && !model.features().empty() &&
         model.features() != first_shapes_.features();
}

uint32_t TableVersions::ServedGeneration(const std::string& name) const {
  const auto found = served_.find(name);
  return found != served_.end() ? found->second->generation() : 0;
}

// Checks the named tables of `model` against those of `now`, which is null for the first tables,
// and loads those that differ. This is the slow part of a swap. It changes nothing that is served,
// so it holds no lock of ours.
absl::StatusOr<TableVersions::Loaded> TableVersions::Load(const Model& model,
                                                          const TableNames& names,
                                                          const Snapshot* now) {
  Loaded loaded = {std::make_shared<Standby>(), {}};
  std::vector<Table> tables;
  size_t kept = now != nullptr ? now->model.tables().size() : 0;
  for (const std::string& name : names) {
    const Table& table = model.tables()[*model.Find(name)];
    TBE_RETURN_IF_ERROR(CheckNotUpdatedSince(table, id_));
    const std::optional<int> index = now != nullptr ? now->model.Find(name) : std::nullopt;
    loaded.assumed[name] = index ? now->table_generations[*index] : 0;
    if (index) {
      --kept;
      const Table& old = now->model.tables()[*index];
      if (IsSame(table, old)) continue;
      if (!CanReplace(table.layout, old.layout)) {
        return InvalidArgument("table ", Quoted(name), " is ", SwapSignature(table.layout),
                               ", but the one that it would replace is ",
                               SwapSignature(old.layout));
      }
    }
    tables.push_back(WithoutDiskSource(table));  // Each engine places its tables for itself.
  }
  if (kept + names.size() > kMaxTables) {
    return InvalidArgument("the engine would have ", kept + names.size(),
                           " tables, which is past the limit of ", kMaxTables);
  }
  Standby& standby = *loaded.standby;
  if (!names.empty() && (kept == 0 || !model.metadata().empty())) {
    standby.metadata = model.metadata();
  }
  standby.is_in_byte_order = std::is_sorted(model.given_order().begin(), model.given_order().end());
  standby.left_out = kept == 0 ? first_left_out_ : now->left_out;
  if (now != nullptr && !options_.features.empty()) {
    standby.left_out.merge(OnlyIn(model, now->model));
  }

  const auto capacity_of = [&](const Table& table) -> std::optional<int64_t> {
    const auto found = options_.capacities.find(table.name);
    return found != options_.capacities.end() ? std::optional(found->second) : std::nullopt;
  };
  const ReadLocks unchanging(tables);
  std::vector<Table> sized;  // `tables` keeps the locks alive while they are held.
  for (const Table& table : tables) {
    const std::optional<int64_t> capacity = capacity_of(table);
    TBE_ASSIGN_OR_RETURN(sized.emplace_back(),
                         capacity ? Within(WithCapacity(table, *capacity, Downloader()), "table ",
                                           Quoted(table.name))
                                  : table);
  }
  const Model* served = now != nullptr ? &now->model : nullptr;
  TBE_ASSIGN_OR_RETURN(std::vector<Table> placed, backend_->Place(std::move(sized), served));
  TBE_RETURN_IF_ERROR(disk_.Place(placed, served));
  TBE_ASSIGN_OR_RETURN(placed, ReadIntoHost(std::move(placed), backend_->host_allocator()));
  for (const Table& table : placed) {
    TBE_ASSIGN_OR_RETURN(
        standby.tables[table.name],
        ServedTable::Create(table, capacity_of(table), Downloader(), ++last_generation_));
  }
  TBE_RETURN_IF_ERROR(CheckCancelled());
  return loaded;
}

// Loads the model, and then serves it, or stages it if it is given a branch.
//
// The recording begins before the call has its turn, so that no update from here on is lost. Calls
// open their models in turn, so that an older file never replaces a newer one.
absl::StatusOr<int64_t> TableVersions::LoadAndSwitch(Opener open, const SwapOptions& options,
                                                     const std::shared_ptr<Branch>& staged) {
  UpdateLog::Recording updates(update_log_);
  TBE_RETURN_IF_ERROR(AwaitOrCancel([&] { return updates.is_oldest(); }));
  TBE_ASSIGN_OR_RETURN(const Model opened, open());

  std::shared_ptr<const Snapshot> now = current(*served_branch_);
  TBE_ASSIGN_OR_RETURN(const TableChoice choice,
                       ChooseTables(opened, options, *now, options_.features.empty()));
  const Model& model = choice.model;
  const TableNames& names = choice.names;
  updates.SetTarget(model);
  if (const auto losses = LostDefaultRows(model, names, now->model); !losses.empty()) {
    return InvalidArgument(losses.front(), ". Give it a default row, or create a new engine");
  }
  TBE_ASSIGN_OR_RETURN(Loaded loaded, Load(model, names, now.get()));
  loaded.standby->given_names = choice.given_names;
  now.reset();

  int64_t version = 0;
  {
    Leftovers leftovers;
    const LongMutexLock writing(write_mutex_);
    // A table that was loaded to replace another still may, because dims never change. But one that
    // was found to be new, or to be served already, may be so no longer.
    for (const auto& [name, generation] : loaded.assumed) {
      const bool replaces = generation != 0 && loaded.standby->tables.count(name) != 0;
      if (replaces || ServedGeneration(name) == generation) continue;
      return absl::AbortedError(
          absl::StrCat("another call changed table ", Quoted(name), " while the model loaded"));
    }
    loaded.standby->branch = staged;
    TBE_RETURN_IF_ERROR(Reapply(updates, *loaded.standby));
    const Transition to_stage = {nullptr, loaded.standby, previous_,
                                 "this staged version has ended, because another has been staged"};
    TBE_ASSIGN_OR_RETURN(version, Switch(staged ? to_stage : ToServe(loaded.standby), leftovers));
    loaded.standby = nullptr;
  }
  if (IgnoresFeaturesOf(model)) LogQuietly([] { return kFeaturesIgnored; });
  return version;
}

absl::StatusOr<int64_t> TableVersions::Swap(Opener open, const SwapOptions& options) {
  return LoadAndSwitch(open, options, nullptr);
}

absl::Status TableVersions::Stage(Opener open, const SwapOptions& options,
                                  const std::shared_ptr<Branch>& branch) {
  return LoadAndSwitch(open, options, branch).status();
}

// Swaps in the successor's version of those tables that are still the source's. An engine that has
// all its tables from that source takes the successor's new tables too. If a later successor lacks
// such an added table, as when a publish is undone, the other tables move on without it. The next
// call then finds only that table left, and reports it.
//
// It does not wait for a swap that is loading, because the source may delete its old rows long
// before that ends. For the same reason, it only logs the loss of a default row, which a publisher
// must have forced.
absl::Status TableVersions::SwapInSuccessor(const RowSource& source, const Model& published) {
  std::shared_ptr<const Snapshot> now = current(*served_branch_);
  TBE_ASSIGN_OR_RETURN(const TableChoice renamed, WithServedNames(published, *now));
  const Model& successor = renamed.model;
  TableNames names;
  absl::Status left_behind;
  for (const Table& table : now->model.tables()) {
    if (table.source.get() != &source) continue;
    if (successor.Find(table.name)) {
      names.insert(table.name);
      continue;
    }
    left_behind = InvalidArgument("its new version has no table ", Quoted(table.name));
    if (first_shapes_.Find(table.name)) return left_behind;
  }
  if (names.empty()) return left_behind;
  if (options_.features.empty() && names.size() == now->model.tables().size()) {
    names.merge(OnlyIn(successor, now->model));
  }
  std::vector<std::string> warnings = LostDefaultRows(successor, names, now->model);
  if (IgnoresFeaturesOf(successor)) warnings.emplace_back(kFeaturesIgnored);
  TBE_ASSIGN_OR_RETURN(Loaded loaded, Load(successor, names, now.get()));
  loaded.standby->given_names = renamed.given_names;
  now.reset();
  {
    Leftovers leftovers;
    const LongMutexLock writing(write_mutex_);
    // A table that a call of the user's has replaced or added meanwhile stays as that call left it.
    for (const auto& [name, generation] : loaded.assumed) {
      if (ServedGeneration(name) != generation) loaded.standby->tables.erase(name);
    }
    if (loaded.standby->tables.empty()) return absl::OkStatus();
    TBE_RETURN_IF_ERROR(Switch(ToServe(std::move(loaded.standby)), leftovers).status());
  }
  const ForkGuard no_fork;  // The sink may take a lock that a child would need.
  for (const std::string& warning : warnings) LogQuietly([&] { return warning; });
  return absl::OkStatus();
}

}  // namespace tbe
