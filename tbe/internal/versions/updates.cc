// This file has the updates of a TableVersions, and the pauses that hold them up.
#include <algorithm>
#include <cstring>
#include <iterator>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

using ChangesByTable = std::map<std::string, std::vector<NumberedChange>>;

// Works out the writes that apply the changes to those of their tables that `tables` has.
absl::StatusOr<std::vector<TablePatch>> NewPatches(const ChangesByTable& batch,
                                                   const ServedTables& tables,
                                                   OtherFormats other_formats) {
  std::vector<TablePatch> patches;
  for (const auto& [name, changes] : batch) {
    const auto found = tables.find(name);
    if (found == tables.end()) continue;
    absl::StatusOr<Patch> patch = found->second->NewPatch(changes, other_formats);
    TBE_RETURN_IF_ERROR(Within(patch.status(), "table ", Quoted(name)));
    patches.push_back({*std::move(patch), found->second.get()});
  }
  return patches;
}

// Brings a snapshot's statistics of the patched tables up to date. It allocates nothing.
void NoteUpdate(absl::Span<const TablePatch> patches, Snapshot& snapshot) {
  for (const TablePatch& patch : patches) {
    const int index = *snapshot.model.Find(patch.table().name);
    if (snapshot.table_generations[index] != patch.served->generation()) continue;
    patch.served->Describe(snapshot.table_stats[index]);
    snapshot.table_stats[index].version = snapshot.version;
  }
}

// Notes that the serving engine has applied the batch. It does not throw.
void NoteUpdatedIds(absl::Span<const RowChange> batch, Standby& staged) {
  if (!staged.updated_ids) return;
  const ForkGuard no_fork;
  const absl::Status noted = CatchExceptions([&] {
    for (const RowChange& change : batch) {
      if (staged.tables.count(change.table) != 0) staged.updated_ids->Add(change);
    }
    return absl::OkStatus();
  });
  if (!noted.ok()) staged.updated_ids.reset();
}

}  // namespace

absl::StatusOr<UpdatePause> TableVersions::PauseUpdates() {
  // Updates that are waiting go first, so that one pause after another cannot starve them. A pause
  // that overlaps another does not wait for them, because they are waiting for that other one.
  Pauses& pauses = pauses_.Get();
  const int64_t due = pauses.updates_begun;
  TBE_RETURN_IF_ERROR(
      AwaitOrCancel([&] { return pauses.active != 0 || pauses.updates_ended >= due; }));
  const LongMutexLock writing(write_mutex_);
  ++pauses.active;
  return UpdatePause(&pauses, [alive = shared_from_this()](Pauses* ended) { --ended->active; });
}

// Makes the checks that need no lock. No table is ever removed, so their result stays true.
absl::Status TableVersions::CheckUpdatable(const Branch& branch,
                                           absl::Span<const RowChange> batch) const {
  TBE_RETURN_IF_ERROR(branch.status());
  const Model shapes = [&] {
    const MutexLock lock(mutex_);
    return branch.current->shapes;
  }();
  for (size_t i = 0; i < batch.size(); ++i) {
    const std::string& name = batch[i].table;
    if (!shapes.Find(name)) {
      const bool is_left_out = current(branch)->left_out.count(name) != 0;
      return InvalidArgument("the engine has no table ", Quoted(name),
                             is_left_out ? ", as no feature uses it" : "");
    }
    TBE_RETURN_IF_ERROR(
        Within(backend_->CheckOnHost(batch[i]), "table ", Quoted(name), ": change ", i));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> TableVersions::Update(Branch& branch, absl::Span<const RowChange> batch,
                                              bool is_older) {
  TBE_RETURN_IF_ERROR(CheckUpdatable(branch, batch));
  std::vector<Follower> followers;
  const absl::Cleanup log_misses = [&] {  // This runs last, so that the sink has no lock held.
    for (const Follower& follower : followers) {
      if (!follower.is_first_miss) continue;
      LogQuietly(
          [&] { return absl::StrCat(follower.consequence, ": ", follower.status.message()); });
    }
  };
  Pauses& pauses = pauses_.Get();
  ++pauses.updates_begun;
  const absl::Cleanup end = [&] { ++pauses.updates_ended; };
  while (true) {
    TBE_RETURN_IF_ERROR(AwaitOrCancel([&] { return pauses.active == 0; }));
    const LongMutexLock writing(write_mutex_);
    if (pauses.active != 0) continue;
    return branch.is_staged ? UpdateStaged(branch, batch, is_older)
                            : UpdateServed(batch, followers);
  }
}

absl::StatusOr<int64_t> TableVersions::UpdateServed(absl::Span<const RowChange> batch,
                                                    std::vector<Follower>& followers) {
  std::vector<Branch*> branches = {served_branch_.get()};
  if (staged_ != nullptr) {
    branches.push_back(staged_->branch.get());
    followers.push_back(
        {staged_.get(), "the staged tables have missed an update, so a commit now needs `force`"});
  }
  if (previous_ != nullptr) {
    followers.push_back({previous_.get(),
                         "the previous tables have missed an update, so a rollback now needs "
                         "`force`"});
  }
  TBE_RETURN_IF_ERROR(WriteBatch(batch, served_, absl::MakeSpan(followers), branches));
  if (staged_ != nullptr) NoteUpdatedIds(batch, *staged_);
  const absl::Status finished = backend_->WaitForUpdate();
  update_log_.Add(batch);  // This comes last, to reach each swap that has begun by now.
  TBE_RETURN_IF_ERROR(finished);
  return served_branch_->published.load()->version.load();
}

absl::StatusOr<int64_t> TableVersions::UpdateStaged(Branch& branch,
                                                    absl::Span<const RowChange> batch,
                                                    bool is_older) {
  TBE_RETURN_IF_ERROR(branch.status());
  for (const RowChange& change : batch) {
    if (staged_->tables.count(change.table) != 0) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("table ", Quoted(change.table),
                     " was not staged, so its rows are the served ones. Update it through the "
                     "engine that serves it"));
  }
  std::vector<RowChange> not_overtaken;
  if (is_older) {
    if (!staged_->updated_ids) {
      return absl::ResourceExhaustedError(
          "there was no memory to remember which ids the engine has updated: stage the model "
          "again");
    }
    batch = not_overtaken = staged_->updated_ids->Without(batch);
  }
  TBE_RETURN_IF_ERROR(WriteBatch(batch, staged_->tables, {}, {&branch}));
  TBE_RETURN_IF_ERROR(backend_->WaitForUpdate());
  return branch.published.load()->version.load();
}

// Applies the updates that arrived during a load to its new tables, which no lookup sees yet. They
// go in as one batch, so that a failure leaves those tables as they were.
absl::Status TableVersions::Reapply(const UpdateLog::Recording& updates, Standby& loaded) {
  TBE_ASSIGN_OR_RETURN(std::vector<RowChange> batch, updates.Changes());
  const auto is_kept = [&](const RowChange& change) {
    return loaded.tables.count(change.table) == 0;
  };
  batch.erase(std::remove_if(batch.begin(), batch.end(), is_kept), batch.end());
  if (batch.empty()) return absl::OkStatus();
  if (loaded.branch != nullptr) NoteUpdatedIds(batch, loaded);
  absl::Status status = WriteBatch(batch, loaded.tables, {}, {});
  if (status.ok()) status = backend_->WaitForUpdate();
  if (status.ok()) return status;
  return absl::AbortedError(absl::StrCat(
      "the swap would undo an update that arrived while it loaded: ", status.message()));
}

// Checks the batch and writes it into `tables`, and into the tables of each follower that can take
// all of it. On a GPU the writes are only queued. Lookups see these tables through `branches`, so
// if there are any, all the writes happen behind the closed gate and each branch gets a new
// version.
//
// The caller of Update has packed its rows for the tables of the first branch. All other tables get
// the batch at second hand, so rows are converted to their formats.
absl::Status TableVersions::WriteBatch(absl::Span<const RowChange> batch,
                                       const ServedTables& tables, absl::Span<Follower> followers,
                                       absl::Span<Branch* const> branches) {
  ChangesByTable by_table;
  for (size_t i = 0; i < batch.size(); ++i) by_table[batch[i].table].push_back({&batch[i], i});
  std::vector<std::string> names;
  std::vector<Table> touched;
  for (const auto& [name, changes] : by_table) {
    names.push_back(name);
    touched.push_back(tables.at(name)->table());
    for (const Follower& follower : followers) {
      const auto found = follower.standby->tables.find(name);
      if (found != follower.standby->tables.end()) touched.push_back(found->second->table());
    }
  }
  const TableLocks<std::unique_lock> alone(touched);

  // A forked child must not find half of a batch. It cannot use a GPU's tables in any case.
  std::optional<ForkGuard> no_fork;
  if (!backend_->gpu()) no_fork.emplace();

  TBE_ASSIGN_OR_RETURN(
      std::vector<TablePatch> patches,
      NewPatches(by_table, tables,
                 branches.empty() ? OtherFormats::kConvert : OtherFormats::kRefuse));
  for (Follower& follower : followers) {
    auto more = NewPatches(by_table, follower.standby->tables, OtherFormats::kConvert);
    follower.status = more.status();
    if (more.ok()) std::move(more->begin(), more->end(), std::back_inserter(patches));
  }
  // The entries are made now, so that nothing can fail once the writing has begun.
  for (const TablePatch& patch : patches) {
    patch.table().internal.write_lock->latest_update.try_emplace(id_, 0);
  }
  TBE_RETURN_IF_ERROR(backend_->PrepareUpdate(patches));

  // The rows are brought into the CPU's cache first, so that the gate is closed for less long.
  for (const TablePatch& patch : patches) {
    if (patch.table().gpu) continue;
    for (const Write& write : patch.writes) {
      __builtin_prefetch(write.to, 1, 2);
      __builtin_prefetch(write.to + write.bytes - 1, 1, 2);
    }
  }

  const auto write_all = [&](const Readers& readers) {
    TBE_RETURN_IF_ERROR(backend_->EnqueueUpdate(readers));
    for (TablePatch& patch : patches) {
      WriteLock& lock = *patch.table().internal.write_lock;
      lock.latest_update[id_] = ++lock.updates;
      if (patch.keys) patch.keys->Commit();
      if (patch.table().gpu) continue;
      for (const Write& write : patch.writes) std::memcpy(write.to, write.from, write.bytes);
    }
    for (Branch* branch : branches) ++branch->published.load()->version;
    return absl::OkStatus();
  };
  if (branches.empty()) return write_all({});
  TBE_RETURN_IF_ERROR(gate_.Exclusively(names, write_all));

  const MutexLock lock(mutex_);
  for (Branch* branch : branches) {
    ++branch->updates;
    NoteUpdate(patches, *branch->current);
  }
  for (Follower& follower : followers) {
    if (follower.status.ok()) continue;
    follower.is_first_miss = follower.standby->missed_updates++ == 0;
    follower.standby->first_miss.Update(follower.status);
  }
  return absl::OkStatus();
}

}  // namespace tbe
