// This file has the switch, which is the one step that changes which tables an engine serves, has
// staged, or keeps for a rollback. Every swap ends in a switch. A commit, a rollback and a discard
// are nothing more than one, because their tables are loaded already.
#include <algorithm>
#include <utility>

#include "tbe/internal/disk/disk_source.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

bool ShareAName(const ServedTables& some, const ServedTables& others) {
  return std::any_of(some.begin(), some.end(),
                     [&](const auto& table) { return others.count(table.first) != 0; });
}

// Returns the tables of `standby`, and those of `tables` that it does not replace.
ServedTables Overlay(const ServedTables& tables, const Standby& standby) {
  ServedTables result = standby.tables;
  result.insert(tables.begin(), tables.end());
  return result;
}

// Refuses to serve tables that lack updates. `call` names the call that would serve them.
absl::Status CheckNoneMissed(const Standby& standby, const char* call) {
  if (standby.missed_updates == 0) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(
      "the ", call, " would undo ", standby.missed_updates,
      standby.missed_updates == 1 ? " update" : " updates",
      " that its tables could not take. To go ahead all the same, set `force`. The first failed "
      "with: ",
      standby.first_miss.message()));
}

// Refuses to serve disk tables whose file has changed while they were kept, as their lookups fail.
absl::Status CheckFilesUnchanged(const Standby& standby) {
  for (const auto& [name, kept] : standby.tables) {
    const DiskSource* disk = DiskSource::Of(kept->table());
    if (disk == nullptr) continue;
    TBE_RETURN_IF_ERROR(Within(disk->file().CheckUnchanged(), disk->rows(0).quoted_path));
  }
  return absl::OkStatus();
}

// Returns `old` with the formats of `shapes`, and with those of `shapes` that it lacks. The new
// ones come last in the given order, unless both models were given in byte order.
absl::StatusOr<Model> MergeShapes(const Model& old, std::vector<Table> shapes, bool in_byte_order) {
  const auto same_format = [](const Table& a, const Table& b) {
    return a.layout.format == b.layout.format;
  };
  if (std::equal(shapes.begin(), shapes.end(), old.tables().begin(), old.tables().end(),
                 same_format)) {
    return old;
  }
  TBE_ASSIGN_OR_RETURN(Model merged, Model::FromTables(std::move(shapes)));
  const absl::Span<const int> order = old.given_order();
  if (!in_byte_order || !std::is_sorted(order.begin(), order.end())) {
    std::vector<Table> given;
    for (const int index : order) {
      given.push_back(merged.tables()[*merged.Find(old.tables()[index].name)]);
    }
    for (const Table& table : merged.tables()) {
      if (!old.Find(table.name)) given.push_back(table);
    }
    TBE_ASSIGN_OR_RETURN(merged, Model::FromTables(std::move(given)));
  }
  return merged.WithFeatures({old.features().begin(), old.features().end()});
}

}  // namespace

// Returns a snapshot of `tables`, which are those of `base` with those of `standby` in their place.
// It follows `before` on its branch. Either snapshot is null if there is none yet.
absl::StatusOr<std::shared_ptr<Snapshot>> TableVersions::NewSnapshot(const ServedTables& tables,
                                                                     const Snapshot* base,
                                                                     const Standby& standby,
                                                                     const Snapshot* before) const {
  std::vector<Table> with_rows;
  std::vector<Table> without_rows;
  for (const auto& [name, served] : tables) {
    with_rows.push_back(served->table());
    without_rows.push_back(ShapeOf(served->table()));
  }
  TBE_ASSIGN_OR_RETURN(Model shapes,
                       MergeShapes(base != nullptr ? base->shapes : first_shapes_,
                                   std::move(without_rows), standby.is_in_byte_order));
  TBE_ASSIGN_OR_RETURN(Model model, shapes.WithTables(std::move(with_rows)));
  // An engine's first tables replace all there are, so they always bring their metadata.
  TBE_ASSIGN_OR_RETURN(
      model, model.WithMetadata(standby.metadata ? *standby.metadata : base->model.metadata()));

  const int64_t version = before != nullptr ? before->version + 1 : 1;
  auto snapshot = std::make_shared<Snapshot>(std::move(model), std::move(shapes), version);
  snapshot->left_out = standby.left_out;
  snapshot->given_names = standby.given_names;
  if (base != nullptr) {
    snapshot->given_names.insert(base->given_names.begin(), base->given_names.end());
  }
  for (const auto& [name, served] : tables) {
    snapshot->left_out.erase(name);
    snapshot->table_generations.push_back(served->generation());
    TableStats& stats = snapshot->table_stats.emplace_back();
    served->Describe(stats);
    stats.name = name;
    stats.generation = served->generation();
    const std::optional<int> old = before != nullptr ? before->model.Find(name) : std::nullopt;
    const bool stays = old && before->table_generations[*old] == served->generation();
    stats.version = stays ? before->table_stats[*old].version : version;
  }
  return snapshot;
}

// Returns the transition that serves `tables`. What is staged or kept was meant to replace the
// tables that are served now, so it ends if one of those is replaced. Otherwise a later commit or
// rollback would put an older table in place of a newer one without anybody having asked for that.
TableVersions::Transition TableVersions::ToServe(std::shared_ptr<Standby> tables) const {
  const auto unless_overtaken = [&](const std::shared_ptr<Standby>& standby) {
    const bool stays = standby != nullptr && !standby->tables.empty() &&
                       !ShareAName(tables->tables, standby->tables);
    return stays ? standby : nullptr;
  };
  return {tables, unless_overtaken(staged_), unless_overtaken(previous_),
          "this staged version has ended, because a swap, a rollback or a publish has replaced one "
          "of its tables"};
}

// Returns the version that is served afterwards. It builds all that it needs first, so a failure
// changes nothing.
absl::StatusOr<int64_t> TableVersions::Switch(Transition next, Leftovers& leftovers) {
  const std::shared_ptr<Branch> old_branch = staged_ != nullptr ? staged_->branch : nullptr;
  const std::shared_ptr<const Snapshot> old_served = current(*served_branch_);
  const std::shared_ptr<const Snapshot> old_staged = old_branch ? current(*old_branch) : nullptr;
  const bool keeps_staged = next.staged == staged_;

  ServedTables tables;
  std::shared_ptr<Snapshot> served;
  if (next.serve != nullptr) {
    tables = Overlay(served_, *next.serve);
    TBE_ASSIGN_OR_RETURN(served,
                         NewSnapshot(tables, old_served.get(), *next.serve, old_served.get()));
  }
  const Snapshot& now = served != nullptr ? *served : *old_served;

  // A staged version shows the served tables that it does not replace, so it changes with them.
  std::shared_ptr<Snapshot> staged;
  if (next.staged != nullptr && (served != nullptr || !keeps_staged)) {
    TBE_ASSIGN_OR_RETURN(
        staged, NewSnapshot(Overlay(served != nullptr ? tables : served_, *next.staged), &now,
                            *next.staged, keeps_staged ? old_staged.get() : nullptr));
  }
  std::shared_ptr<Snapshot> ended;
  if (old_staged != nullptr && !keeps_staged) {
    TBE_ASSIGN_OR_RETURN(Model rowless,
                         old_staged->shapes.WithMetadata(old_staged->model.metadata()));
    ended = std::make_shared<Snapshot>(std::move(rowless), old_staged->shapes, old_staged->version);
  }
  if (!SourcesOf(now.model).empty()) poller_.Start();
  leftovers = {old_served, old_staged};
  if (previous_ != nullptr) {
    for (const auto& [name, kept] : previous_->tables) leftovers.push_back(kept->table().owner);
  }

  const auto publish = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const MutexLock lock(mutex_);
    if (served != nullptr) {
      const auto freed = [](const std::weak_ptr<const Snapshot>& one) { return one.expired(); };
      replaced_.erase(std::remove_if(replaced_.begin(), replaced_.end(), freed), replaced_.end());
      replaced_.push_back(old_served);

      // Nothing from here on allocates, so the switch can no longer fail.
      backend_->BeginSwap(*served);
      served_.swap(tables);
      served_branch_->swaps += old_served != nullptr ? 1 : 0;
      served_branch_->current = served;
      served_branch_->published = served.get();
    }
    if (ended != nullptr) {
      old_branch->why_ended = next.why_ended;
      old_branch->current = ended;
      old_branch->published = nullptr;
    }
    if (staged != nullptr) {
      next.staged->branch->current = staged;
      next.staged->branch->published = staged.get();
    }
    staged_.swap(next.staged);
    previous_.swap(next.previous);
  };
  // Readers that are missing from this list join after the switch, and never see an old snapshot.
  Readers readers = gate_.List(publish);

  const auto is_replaced = [&](const Branch* branch) {
    return served != nullptr || (ended != nullptr && branch == old_branch.get());
  };
  const auto is_unconcerned = [&](const auto& reader) { return !is_replaced(&reader->branch); };
  readers.erase(std::remove_if(readers.begin(), readers.end(), is_unconcerned), readers.end());
  ReaderGate::AwaitLookups(readers);
  if (served != nullptr || !readers.empty()) backend_->FinishSwap(readers, now);

  // The caller may free borrowed rows once the call has returned, so no Save may still read them.
  const auto await_saves = [](const Snapshot* old) {
    if (const auto* saves = old ? old->saves.Find() : nullptr) Await([&] { return *saves == 0; });
  };
  if (is_replaced(served_branch_.get())) await_saves(old_served.get());
  if (is_replaced(old_branch.get())) await_saves(old_staged.get());

  // A ServedTable marks its rows as served, which keeps other updates from them. So those that are
  // no longer needed must go before the next update, whoever still points to their Standby.
  for (const std::shared_ptr<Standby>& old : {next.serve, next.staged, next.previous}) {
    if (old != nullptr && old != staged_ && old != previous_) old->tables.clear();
  }
  return now.version.load();
}

absl::StatusOr<int64_t> TableVersions::Commit(const Branch& branch, const CommitOptions& options) {
  Leftovers leftovers;
  const LongMutexLock writing(write_mutex_);
  TBE_RETURN_IF_ERROR(branch.status());
  if (!options.force) TBE_RETURN_IF_ERROR(CheckNoneMissed(*staged_, "commit"));
  TBE_RETURN_IF_ERROR(CheckFilesUnchanged(*staged_));
  std::shared_ptr<Standby> previous;
  if (options.keep_previous) {
    const Snapshot& now = *served_branch_->published;
    previous = std::make_shared<Standby>();
    previous->metadata = now.model.metadata();
    previous->left_out = now.left_out;
    previous->last_version = now.version;
    for (const auto& [name, table] : served_) {
      if (staged_->tables.count(name) != 0) previous->tables.emplace(name, table);
    }
  }
  return Switch({staged_, nullptr, std::move(previous),
                 "this staged version has been committed, so use the engine that staged it"},
                leftovers);
}

absl::Status TableVersions::Discard(const Branch& branch) {
  if (branch.published == nullptr) return absl::OkStatus();  // It need not wait for a writer.
  Leftovers leftovers;
  const LongMutexLock writing(write_mutex_);
  if (branch.published == nullptr) return absl::OkStatus();
  return Switch({nullptr, nullptr, previous_, "this staged version has been discarded"}, leftovers)
      .status();
}

absl::StatusOr<int64_t> TableVersions::Rollback(const RollbackOptions& options) {
  Leftovers leftovers;
  const LongMutexLock writing(write_mutex_);
  if (previous_ == nullptr) {
    return absl::FailedPreconditionError(
        "there is no version to roll back to. A commit with `keep_previous` keeps one until the "
        "next commit, rollback or `drop_previous`, or until a swap or a publish replaces one of "
        "its tables");
  }
  if (!options.force) TBE_RETURN_IF_ERROR(CheckNoneMissed(*previous_, "rollback"));
  TBE_RETURN_IF_ERROR(CheckFilesUnchanged(*previous_));
  return Switch(ToServe(previous_), leftovers);
}

absl::Status TableVersions::DropPrevious() {
  Leftovers leftovers;
  const LongMutexLock writing(write_mutex_);
  return Switch({nullptr, staged_, nullptr}, leftovers).status();
}

}  // namespace tbe
