// This file has the creation of a TableVersions, and the calls that only read it.
#include "tbe/internal/versions/table_versions.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tbe/internal/disk/disk_source.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/log.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

uint64_t NewId() {
  static std::atomic<uint64_t> next = 0;
  return next++;
}

absl::Status CheckCapacities(const Model& model, const EngineOptions& options) {
  for (const auto& [name, capacity] : options.capacities) {
    if (!model.Find(name)) {
      return InvalidArgument("table ", Quoted(name), " has a capacity, but the model lacks it");
    }
    if (capacity < 0 || capacity > kMaxRows) {
      return InvalidArgument("table ", Quoted(name), ": a capacity of ", capacity,
                             " is outside 0 to ", kMaxRows);
    }
  }
  return absl::OkStatus();
}

}  // namespace

TableVersions::TableVersions(EngineOptions options, std::shared_ptr<TableBackend> backend,
                             Model first_shapes, std::set<std::string> first_left_out)
    : id_(NewId()),
      options_(std::move(options)),
      backend_(std::move(backend)),
      first_shapes_(std::move(first_shapes)),
      first_left_out_(std::move(first_left_out)),
      served_branch_(std::make_shared<Branch>(/*is_staged=*/false)),
      disk_(options_, backend_->host_allocator()),
      poller_([this] { return current(*served_branch_); },
              [this](const RowSource& source, const Model& successor) {
                return SwapInSuccessor(source, successor);
              },
              options_.log) {}

absl::StatusOr<std::shared_ptr<TableVersions>> TableVersions::Create(
    const Model& model, const EngineOptions& options, std::shared_ptr<TableBackend> backend) {
  TBE_RETURN_IF_ERROR(CheckCapacities(model, options));
  TBE_RETURN_IF_ERROR(DiskPlacement::Check(model, options));
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model, options.features));
  const std::vector<int> used = plan.tables();
  std::vector<Table> shapes;
  std::set<std::string> held;
  std::set<std::string> left_out;
  for (size_t i = 0; i < model.tables().size(); ++i) {
    const Table& table = model.tables()[i];
    const bool is_held =
        options.features.empty() || std::binary_search(used.begin(), used.end(), i);
    (is_held ? held : left_out).insert(table.name);
    if (is_held) shapes.push_back(ShapeOf(table));
  }
  TBE_ASSIGN_OR_RETURN(Model first_shapes, model.WithTables(std::move(shapes)));
  TBE_ASSIGN_OR_RETURN(first_shapes, first_shapes.WithMetadata({}));
  std::shared_ptr<TableVersions> versions(
      new TableVersions(options, std::move(backend), std::move(first_shapes), std::move(left_out)));
  TBE_ASSIGN_OR_RETURN(const Loaded loaded, versions->Load(model, held, nullptr));
  Leftovers leftovers;
  const LongMutexLock writing(versions->write_mutex_);
  TBE_RETURN_IF_ERROR(versions->Switch(versions->ToServe(loaded.standby), leftovers).status());
  return versions;
}

Table TableVersions::ShapeOf(const Table& table) {
  const TableLayout& layout = table.layout;
  static constexpr RemapSlot kFreeSlot = {kPrunedId, kPrunedId};
  const bool is_keyed = layout.remap.kind == Remap::Kind::kHash;
  const Remap remap = is_keyed ? Remap{Remap::Kind::kHash, 1, &kFreeSlot} : Remap{};
  return {table.name, {nullptr, 0, layout.dim, layout.row_bytes(), layout.format, remap}};
}

std::shared_ptr<const Snapshot> TableVersions::current(const Branch& branch) const {
  const MutexLock lock(mutex_);
  return branch.current;
}

CopyBytes TableVersions::Downloader() const {
  return [backend = backend_](void* to, const void* from, int64_t bytes) {
    return backend->Download(to, from, bytes);
  };
}

// Logs a line about a call that has taken effect, and which must not seem to have failed.
void TableVersions::LogQuietly(absl::FunctionRef<std::string()> line) const {
  CatchExceptions([&] {
    Log(log(), line());
    return absl::OkStatus();
  }).IgnoreError();
}

// The default features read only the first tables, so that no swap changes them. Their plan still
// has the formats that those tables have now.
absl::StatusOr<Plan> TableVersions::NewPlan(const Branch& branch,
                                            absl::Span<const Feature> features) const {
  TBE_RETURN_IF_ERROR(branch.status());
  const Model shapes = current(branch)->shapes;
  if (!features.empty() || shapes.tables().size() == first_shapes_.tables().size()) {
    return Plan::Create(shapes, features);
  }
  std::vector<Table> tables;
  for (const Table& first : first_shapes_.tables()) {
    tables.push_back(shapes.tables()[*shapes.Find(first.name)]);
  }
  TBE_ASSIGN_OR_RETURN(const Model without_added, first_shapes_.WithTables(std::move(tables)));
  return Plan::Create(without_added);
}

// ---- Copies of the tables

// The tables of the result say how many updates they have had, so that a swap can tell whether more
// have followed. Without memory for that, they count as they did when they were swapped in.
Model TableVersions::ServedModel(const Branch& branch) const {
  const MutexLock lock(mutex_);
  Snapshot& now = *branch.current;
  if (const int64_t version = now.version; version != now.served_version) {
    const absl::StatusOr<Model> served = CatchExceptions([&] {
      std::vector<Table> tables(now.model.tables().begin(), now.model.tables().end());
      for (Table& table : tables) {
        if (table.internal.write_lock != nullptr)
          table.internal.updates_seen = table.internal.write_lock->updates;
      }
      return now.model.WithTables(std::move(tables));
    });
    if (!served.ok()) return now.model;
    now.served = *served;
    now.served_version = version;
  }
  return *now.served;
}

absl::StatusOr<Model> TableVersions::Converted(const Snapshot& snapshot,
                                               decltype(Readable)* convert) const {
  std::vector<Table> tables;
  for (const Table& table : snapshot.model.tables()) {
    TBE_ASSIGN_OR_RETURN(tables.emplace_back(), convert(WithoutDiskSource(table), Downloader()));
  }
  return snapshot.model.WithTables(std::move(tables));
}

absl::StatusOr<Model> TableVersions::StreamModel(const Branch& branch) {
  TBE_ASSIGN_OR_RETURN(const UpdatePause pause, PauseUpdates());
  const std::shared_ptr<const Snapshot> now = current(branch);
  TBE_RETURN_IF_ERROR(branch.status());  // This comes second, so `now` has rows if it passes.
  return Converted(*now, Streamed);
}

absl::StatusOr<int64_t> TableVersions::Save(const Branch& branch, const std::string& path,
                                            const SaveOptions& options) {
  TBE_ASSIGN_OR_RETURN(const UpdatePause pause, PauseUpdates());
  std::shared_ptr<const Snapshot> now;
  {
    const LongMutexLock no_switch(write_mutex_);
    TBE_RETURN_IF_ERROR(branch.status());
    now = current(branch);
    ++now->saves.Get();
  }
  const absl::Cleanup done = [&] { --now->saves.Get(); };
  if (!now->left_out.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the file would lack table ", Quoted(*now->left_out.begin()),
        ", which no feature uses. Create an engine of all tables, and this one by WithFeatures"));
  }
  TBE_ASSIGN_OR_RETURN(const Model model, Converted(*now, Readable));
  TBE_RETURN_IF_ERROR(model.Save(path, options));
  return now->version.load();
}

// ---- Readers and their counts

std::shared_ptr<Reader> TableVersions::Join(Branch& branch, const Plan& plan,
                                            std::shared_ptr<GpuReaderState> gpu) {
  auto reader = std::make_shared<Reader>(*this, branch, plan, std::move(gpu));
  gate_.Add(reader, plan);
  return reader;
}

void TableVersions::Leave(const Reader& reader) {
  const LongMutexLock counting(counts_mutex_);
  const ForkGuard no_fork;  // A child must not find the map of counts half changed.
  CatchExceptions([&] { return AddCounts(reader, reader.branch.past_counts); }).IgnoreError();
  gate_.Remove(reader);
}

absl::Status TableVersions::AddCounts(const Reader& reader, Counts& counts) const {
  counts.requests += reader.requests.value();
  for (const Reader::FeatureCounts& feature : reader.features) {
    TableCounts& table = counts.tables[reader.NameOf(feature)];
    table.ids += feature.ids.value();
    table.bad_ids += feature.bad_ids;
    table.missing_keys += feature.missing_keys;
    table.fetched_rows += feature.fetched_rows.value();
  }
  return backend_->AddCounts(reader, counts);
}

absl::StatusOr<EngineStats> TableVersions::Stats(const Branch& branch) const {
  const LongMutexLock counting(counts_mutex_);
  Counts counts = branch.past_counts;
  for (const auto& reader : gate_.List()) {
    if (&reader->branch == &branch) TBE_RETURN_IF_ERROR(AddCounts(*reader, counts));
  }
  const MutexLock lock(mutex_);
  TBE_RETURN_IF_ERROR(branch.status());
  const Snapshot& now = *branch.current;
  EngineStats stats;
  stats.version = now.version;
  stats.swaps = branch.swaps;
  stats.updates = branch.updates;
  stats.requests = counts.requests;
  stats.gpu_cache_bytes = backend_->cache_bytes();
  stats.tables = now.table_stats;
  stats.metadata = now.model.metadata();
  if (branch.is_staged) {
    stats.missed_updates = staged_->missed_updates;
  } else {
    for (const auto& snapshot : replaced_) stats.old_versions += snapshot.expired() ? 0 : 1;
    stats.previous_version = previous_ != nullptr ? previous_->last_version : 0;
    stats.missed_updates = previous_ != nullptr ? previous_->missed_updates : 0;
  }
  stats.source_cache_bytes = disk_.cache_bytes();
  for (const auto& source : SourcesOf(now.model)) stats.source_cache_bytes += source->cache_bytes();
  for (size_t i = 0; i < stats.tables.size(); ++i) {
    const Table& table = now.model.tables()[i];
    TableStats& of_table = stats.tables[i];
    static_cast<TableCounts&>(of_table) = counts.tables[table.name];
    if (previous_ != nullptr && !branch.is_staged) {
      const auto kept = previous_->tables.find(table.name);
      if (kept != previous_->tables.end())
        of_table.previous_generation = kept->second->generation();
    }
    if (table.source != nullptr) of_table.source_cache_hits = table.source->cache_hits(table);
    if (const DiskSource* disk = DiskSource::Of(table)) {
      of_table.uses_io_uring = disk->file().takes_io_uring();
      of_table.uses_direct_io = disk->file().is_direct();
    }
    stats.ids += of_table.ids;
    stats.bad_ids += of_table.bad_ids;
  }
  return stats;
}

}  // namespace tbe
