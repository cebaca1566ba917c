#include "tbe/internal/versions/table_versions.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include "tbe/cancel.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

CopyBytes CopyOf(const Store::Device& device) {
  return [&device](void* to, const void* from, int64_t bytes) {
    return device.Download(to, from, bytes);
  };
}

Table ShapeOf(const Table& table) {
  const TableLayout& layout = table.layout;
  return {table.name, {nullptr, 0, layout.dim, layout.row_bytes(), layout.format}};
}

// Borrowed rows never are: their owner may have changed them.
bool IsSame(const Table& a, const Table& b) {
  const auto place = [](const Table& table) {
    const TableLayout& at = table.layout;
    return std::tie(table.internal.write_lock, at.data, at.rows, at.dim, at.stride, at.format,
                    at.remap.kind, at.remap.size, at.remap.data);
  };
  return a.internal.write_lock != nullptr && place(a) == place(b);
}

// An update writes into rows that a Model may share. A swap to that Model cannot undo the update.
absl::Status CheckNotUpdatedSince(const Table& table, uint64_t store_id) {
  if (table.internal.write_lock == nullptr) return absl::OkStatus();
  const std::shared_lock lock(table.internal.write_lock->mutex);
  const auto latest = table.internal.write_lock->latest_update.find(store_id);
  if (latest == table.internal.write_lock->latest_update.end() ||
      latest->second <= table.internal.updates_seen) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "table ", Quoted(table.name),
      " no longer has the rows that its Model was made with, because this engine has served them "
      "in place and updated them. To go back, load the model again"));
}

uint64_t NewStoreId() {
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

Store::Store(EngineOptions options, std::shared_ptr<Device> device, Model shapes)
    : id_(NewStoreId()),
      options_(std::move(options)),
      device_(std::move(device)),
      shapes_(std::move(shapes)),
      gate_(shapes_.tables().size()),
      roster_(shapes_.tables().size()),
      holdings_(shapes_.tables().size()),
      upkeep_(*this) {
  for (const Table& table : shapes_.tables()) stats_.tables.emplace_back().name = table.name;
}

absl::StatusOr<std::shared_ptr<Store>> Store::Create(const Model& model,
                                                     const EngineOptions& options,
                                                     std::shared_ptr<Device> device) {
  TBE_RETURN_IF_ERROR(CheckCapacities(model, options));
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model, options.features));
  const std::vector<int> used = plan.tables();
  std::vector<Table> shapes;
  std::vector<std::string> left_out;
  for (size_t i = 0; i < model.tables().size(); ++i) {
    if (std::binary_search(used.begin(), used.end(), i)) {
      shapes.push_back(ShapeOf(model.tables()[i]));
    } else {
      left_out.push_back(model.tables()[i].name);
    }
  }
  TBE_ASSIGN_OR_RETURN(Model held, model.WithTables(std::move(shapes)));
  std::shared_ptr<Store> store(new Store(options, std::move(device), std::move(held)));
  store->left_out_ = std::move(left_out);
  TBE_RETURN_IF_ERROR(store->Swap([&] { return model; }).status());
  return store;
}

absl::StatusOr<Plan> Store::NewPlan(absl::Span<const Feature> features) const {
  return Plan::Create(shapes_, features);
}

std::shared_ptr<const Snapshot> Store::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

// The tables of the result say how many updates they have had, so that a swap can tell whether more
// have followed. Without memory for that, they count as they did when they were swapped in.
Model Store::ServedModel() const {
  const std::lock_guard lock(mutex_);
  Snapshot& now = *current_;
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

bool Store::IsLeftOut(const std::string& name) const {
  return std::binary_search(left_out_.begin(), left_out_.end(), name);
}

absl::StatusOr<int> Store::IndexOf(const std::string& name) const {
  if (const std::optional<int> index = shapes_.Find(name)) return *index;
  return InvalidArgument("the engine has no table ", Quoted(name),
                         IsLeftOut(name) ? ", as no feature uses it" : "");
}

// The tables of `model` that are new to the store, if all of them fit.
absl::StatusOr<std::vector<Table>> Store::Admit(const Model& model, const Snapshot* now) const {
  std::vector<Table> tables;
  for (const Table& table : model.tables()) {
    if (IsLeftOut(table.name)) continue;
    TBE_ASSIGN_OR_RETURN(const int index, IndexOf(table.name));
    if (now != nullptr) {
      const Table& old = now->model.tables()[index];
      TBE_RETURN_IF_ERROR(CheckNotUpdatedSince(table, id_));
      if (IsSame(table, old)) continue;
      if (SwapSignature(table.layout) != SwapSignature(old.layout)) {
        return InvalidArgument("table ", Quoted(table.name), " is ", SwapSignature(table.layout),
                               ", but the one that it would replace is ",
                               SwapSignature(old.layout));
      }
    }
    tables.push_back(table);
  }
  return tables;
}

// The slow part of a swap, which leaves the store as it is.
absl::StatusOr<Store::Holdings> Store::Take(const Model& model) {
  const std::shared_ptr<const Snapshot> now = current();
  TBE_ASSIGN_OR_RETURN(std::vector<Table> tables, Admit(model, now.get()));
  const auto capacity_of = [&](const Table& table) -> std::optional<int64_t> {
    const auto found = options_.capacities.find(table.name);
    return found != options_.capacities.end() ? std::optional(found->second) : std::nullopt;
  };
  const ReadLocks unchanging(tables);
  for (Table& table : tables) {
    const std::optional<int64_t> capacity = capacity_of(table);
    if (!capacity) continue;
    absl::StatusOr<Table> roomy = WithCapacity(table, *capacity, CopyOf(*device_));
    TBE_RETURN_IF_ERROR(Within(roomy.status(), "table ", Quoted(table.name)));
    table = *std::move(roomy);
  }
  TBE_ASSIGN_OR_RETURN(tables, device_->Place(std::move(tables), now ? &now->model : nullptr));
  Holdings holdings(holdings_.size());
  for (const Table& table : tables) {
    TBE_ASSIGN_OR_RETURN(holdings[*shapes_.Find(table.name)],
                         ServedTable::Create(table, capacity_of(table), CopyOf(*device_)));
  }
  return holdings;
}

absl::StatusOr<int64_t> Store::Swap(absl::FunctionRef<absl::StatusOr<Model>()> open) {
  return CatchExceptions([&]() -> absl::StatusOr<int64_t> {
    const UpdateLog::Recording updates(update_log_);
    TBE_ASSIGN_OR_RETURN(const Model model, open());
    const std::lock_guard swapping(swap_mutex_);
    return Replace(model, &updates, nullptr);
  });
}

// Applies the updates that arrived during a swap to its new tables, which no lookup sees yet. They
// go in as one batch, so that a failure leaves those tables as they were.
absl::Status Store::Reapply(const UpdateLog::Recording& updates, const Holdings& taken,
                            Snapshot& fresh) {
  TBE_ASSIGN_OR_RETURN(std::vector<RowChange> batch, updates.Changes());
  const auto is_kept = [&](const RowChange& change) { return !taken[*shapes_.Find(change.table)]; };
  batch.erase(std::remove_if(batch.begin(), batch.end(), is_kept), batch.end());
  if (batch.empty()) return absl::OkStatus();
  absl::Status status = WriteBatch(batch, taken, fresh, /*is_published=*/false);
  if (status.ok()) status = device_->Finish();
  if (status.ok()) return status;
  return absl::AbortedError(absl::StrCat(
      "the swap would undo an update that arrived while it loaded: ", status.message()));
}

// With `only_of`, it replaces only the tables that this source still has.
absl::StatusOr<int64_t> Store::Replace(const Model& model, const UpdateLog::Recording* updates,
                                       const RowSource* only_of) {
  upkeep_.FreeRetired();
  TBE_ASSIGN_OR_RETURN(Holdings taken, Take(model));
  TBE_RETURN_IF_ERROR(CheckCancelled());
  std::shared_ptr<const Snapshot> old;  // freed last, when updates go on again

  const std::lock_guard writing(write_mutex_);
  old = current();
  if (only_of != nullptr) {
    for (size_t i = 0; i < taken.size(); ++i) {
      if (holdings_[i]->table().source.get() != only_of) taken[i] = nullptr;
    }
  }
  std::vector<Table> tables;
  std::vector<uint32_t> table_generations;
  for (size_t i = 0; i < taken.size(); ++i) {
    tables.push_back((taken[i] ? taken[i] : holdings_[i])->table());
    table_generations.push_back(taken[i] ? ++last_serial_ : old->table_generations[i]);
  }
  TBE_ASSIGN_OR_RETURN(Model whole, shapes_.WithTables(std::move(tables)));
  const int64_t version = old ? old->version + 1 : 1;
  auto fresh = std::make_shared<Snapshot>(std::move(whole), std::move(table_generations), version);
  if ((old && device_->replays_graphs()) || !SourcesOf(fresh->model).empty()) upkeep_.Start();
  if (updates != nullptr) TBE_RETURN_IF_ERROR(Reapply(*updates, taken, *fresh));

  const Seats readers = roster_.SeatsAt([&] {
    const std::lock_guard lock(mutex_);
    const auto freed = [](const std::weak_ptr<const Snapshot>& one) { return one.expired(); };
    replaced_.erase(std::remove_if(replaced_.begin(), replaced_.end(), freed), replaced_.end());
    replaced_.push_back(old);

    // Nothing from here on allocates on the host.
    published_ = fresh.get();
    published_first_version_ = version;
    current_ = std::move(fresh);
    stats_.version = version;
    stats_.swaps += old ? 1 : 0;
    for (size_t i = 0; i < taken.size(); ++i) {
      if (taken[i] == nullptr) continue;
      std::swap(holdings_[i], taken[i]);
      holdings_[i]->Describe(stats_.tables[i]);
      stats_.tables[i].version = version;
    }
  });
  for (const std::shared_ptr<Seat>& seat : readers) seat->AwaitLookup();
  device_->FinishSwap(readers, *current_);
  taken.clear();
  return version;
}

absl::StatusOr<int64_t> Store::Update(absl::Span<const RowChange> batch) {
  return CatchExceptions([&] { return Apply(batch); });
}

absl::StatusOr<int64_t> Store::Apply(absl::Span<const RowChange> batch) {
  for (size_t i = 0; i < batch.size(); ++i) {
    TBE_RETURN_IF_ERROR(IndexOf(batch[i].table).status());
    TBE_RETURN_IF_ERROR(
        Within(device_->CheckOnHost(batch[i]), "table ", Quoted(batch[i].table), ": change ", i));
  }
  const std::lock_guard writing(write_mutex_);
  Snapshot& now = *current_;  // only writers change that pointer
  TBE_RETURN_IF_ERROR(WriteBatch(batch, holdings_, now, /*is_published=*/true));
  {
    const std::lock_guard lock(mutex_);
    stats_.version = now.version;
    ++stats_.updates;
    for (const RowChange& change : batch) {
      const int table = *shapes_.Find(change.table);
      holdings_[table]->Describe(stats_.tables[table]);
      stats_.tables[table].version = now.version;
    }
  }
  const absl::Status finished = device_->Finish();
  update_log_.Add(batch, shapes_);  // last, so that it reaches each swap that has begun by now
  TBE_RETURN_IF_ERROR(finished);
  return now.version.load();
}

// Checks the batch and writes it into `holdings`, which are those of `snapshot`. On a GPU the
// writes are only queued. A published snapshot is written behind the closed gate, and gets a new
// version.
absl::Status Store::WriteBatch(absl::Span<const RowChange> batch, const Holdings& holdings,
                               Snapshot& snapshot, bool is_published) {
  std::map<int, std::vector<NumberedChange>> by_table;
  for (size_t i = 0; i < batch.size(); ++i) {
    by_table[*shapes_.Find(batch[i].table)].push_back({&batch[i], i});
  }
  const absl::Span<const Table> tables = snapshot.model.tables();
  std::vector<Table> touched;
  std::vector<int> indices;
  touched.reserve(by_table.size());
  indices.reserve(by_table.size());
  for (const auto& [index, changes] : by_table) {
    indices.push_back(index);
    touched.push_back(tables[index]);
  }
  const TableLocks<std::unique_lock> alone(touched);

  std::vector<TablePatch> patches;
  for (const auto& [index, changes] : by_table) {
    absl::StatusOr<Patch> patch = holdings[index]->NewPatch(changes);
    TBE_RETURN_IF_ERROR(Within(patch.status(), "table ", Quoted(changes[0].change->table)));
    patches.push_back({*std::move(patch), index});
    tables[index].internal.write_lock->latest_update.try_emplace(
        id_, 0);  // so that write_all cannot fail
  }
  TBE_RETURN_IF_ERROR(device_->Stage(snapshot, patches));

  for (const TablePatch& patch : patches) {
    // So that the lookups do not wait for these misses.
    if (tables[patch.table].gpu) continue;
    for (const Write& write : patch.writes) {
      __builtin_prefetch(write.to, 1, 2);
      __builtin_prefetch(write.to + write.bytes - 1, 1, 2);
    }
  }

  const auto write_all = [&](const Gate::Presences& readers) {
    TBE_RETURN_IF_ERROR(device_->Queue(readers));
    for (TablePatch& patch : patches) {
      WriteLock& lock = *tables[patch.table].internal.write_lock;
      lock.latest_update[id_] = ++lock.updates;
      if (patch.keys) patch.keys->Commit();
      if (tables[patch.table].gpu) continue;
      for (const Write& write : patch.writes) std::memcpy(write.to, write.from, write.bytes);
    }
    if (is_published) ++snapshot.version;
    return absl::OkStatus();
  };
  if (!is_published) return write_all({});
  const auto everyone = [&] {
    const Seats seats = roster_.seats();
    return Gate::Presences(seats.begin(), seats.end());
  };
  return gate_.Exclusively(indices, everyone, write_all);
}

absl::StatusOr<int64_t> Store::Save(const std::string& path, const SaveOptions& options) {
  if (!left_out_.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the file would lack table ", Quoted(left_out_.front()),
        ", which no feature uses. Create an engine of all tables, and this one by WithFeatures"));
  }
  return CatchExceptions([&]() -> absl::StatusOr<int64_t> {
    const std::lock_guard writing(write_mutex_);
    std::vector<Table> tables;
    for (const Table& table : current_->model.tables()) {
      TBE_ASSIGN_OR_RETURN(tables.emplace_back(), Readable(table, CopyOf(*device_)));
    }
    TBE_ASSIGN_OR_RETURN(const Model model, shapes_.WithTables(std::move(tables)));
    TBE_RETURN_IF_ERROR(model.Save(path, options));
    return current_->version.load();
  });
}

absl::StatusOr<EngineStats> Store::Stats() const {
  return CatchExceptions([&]() -> absl::StatusOr<EngineStats> {
    TBE_ASSIGN_OR_RETURN(const Counts counts, roster_.Count());
    const std::lock_guard lock(mutex_);
    EngineStats stats = stats_;
    for (const auto& snapshot : replaced_) stats.old_versions += snapshot.expired() ? 0 : 1;
    for (const auto& source : SourcesOf(current_->model)) {
      stats.source_cache_bytes += source->cache_bytes();
    }
    stats.requests = counts.requests;
    stats.gpu_cache_bytes = device_->cache_bytes();
    for (size_t i = 0; i < stats.tables.size(); ++i) {
      static_cast<TableCounts&>(stats.tables[i]) = counts.tables[i];
      const Table& table = current_->model.tables()[i];
      if (table.source != nullptr) {
        stats.tables[i].source_cache_hits = table.source->cache_hits(table);
      }
      stats.ids += counts.tables[i].ids;
      stats.bad_ids += counts.tables[i].bad_ids;
    }
    return stats;
  });
}

// It does not wait for a swap that is loading, as the source may delete its old rows long before
// that ends.
absl::Status Store::SwapInSuccessor(const RowSource& source, const Model& successor) {
  std::shared_ptr<const Snapshot> now = current();
  std::vector<Table> tables;  // those that are still this source's
  for (const Table& table : now->model.tables()) {
    if (table.source.get() != &source) continue;
    const std::optional<int> index = successor.Find(table.name);
    if (!index) return InvalidArgument("its new version has no table ", Quoted(table.name));
    tables.push_back(successor.tables()[*index]);
  }
  now.reset();
  if (tables.empty()) return absl::OkStatus();
  TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables(std::move(tables)));
  return Replace(model, nullptr, &source).status();
}

absl::StatusOr<int64_t> Engine::Swap(const Model& model) {
  return store().Swap([&] { return model; });
}

absl::StatusOr<int64_t> Engine::SwapFrom(absl::FunctionRef<absl::StatusOr<Model>()> open) {
  return store().Swap(open);
}

absl::StatusOr<int64_t> Engine::Update(absl::Span<const RowChange> batch) {
  return store().Update(batch);
}

absl::StatusOr<int64_t> Engine::Save(const std::string& path, const SaveOptions& options) const {
  return store().Save(path, options);
}

Model Engine::model() const { return store().ServedModel(); }
int64_t Engine::version() const { return store().current()->version; }
absl::StatusOr<EngineStats> Engine::Stats() const { return store().Stats(); }

}  // namespace tbe
