#include "tbe/store.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "tbe/log.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "tbe/transfer.h"
#include "tbe/work.h"
#include "tbe/write_lock.h"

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

absl::Status CheckCapacities(const Model& model, const EngineOptions& options) {
  for (const auto& [name, capacity] : options.capacities) {
    if (!model.Find(name)) {
      return absl::NotFoundError(
          absl::StrCat("table ", Quoted(name), " has a capacity, but the model lacks it"));
    }
    if (capacity < 0 || capacity > kMaxRows) {
      return InvalidArgument("table ", Quoted(name), ": a capacity of ", capacity,
                             " is outside 0 to ", kMaxRows);
    }
  }
  return absl::OkStatus();
}

std::set<std::shared_ptr<const RowSource>> SourcesOf(const Model& model) {
  std::set<std::shared_ptr<const RowSource>> sources;
  for (const Table& table : model.tables()) {
    if (table.source != nullptr) sources.insert(table.source);
  }
  return sources;
}

}  // namespace

Store::Store(EngineOptions options, std::shared_ptr<Device> device, Model shapes)
    : options_(std::move(options)), device_(std::move(device)), shapes_(std::move(shapes)) {}

Store::~Store() {
  std::unique_lock lock(mutex_);
  ending_ = true;
  const std::unique_ptr<Periodic> chores = std::move(chores_);
  lock.unlock();  // a chore that is under way needs it
}

absl::StatusOr<std::shared_ptr<Store>> Store::Create(const Model& model,
                                                     const EngineOptions& options,
                                                     std::shared_ptr<Device> device) {
  TBE_RETURN_IF_ERROR(CheckCapacities(model, options));
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model, options.features));
  std::vector<bool> used(model.tables().size());
  for (const PlannedFeature& feature : plan.features()) used[feature.table] = true;
  std::vector<Table> shapes;
  std::vector<std::string> left_out;
  for (size_t i = 0; i < used.size(); ++i) {
    if (used[i]) {
      shapes.push_back(ShapeOf(model.tables()[i]));
    } else {
      left_out.push_back(model.tables()[i].name);
    }
  }
  TBE_ASSIGN_OR_RETURN(Model held, Model::FromTables(std::move(shapes)));
  std::shared_ptr<Store> store(new Store(options, std::move(device), std::move(held)));
  store->left_out_ = std::move(left_out);
  for (const Table& table : store->shapes_.tables())
    store->stats_.tables.emplace_back().name = table.name;
  store->past_counts_.tables.resize(store->shapes_.tables().size());
  store->holdings_.resize(store->shapes_.tables().size());
  TBE_RETURN_IF_ERROR(store->Replace(model).status());
  if (!SourcesOf(store->current()->model).empty()) store->StartChores();
  return store;
}

absl::StatusOr<Plan> Store::NewPlan(absl::Span<const Feature> features) const {
  return Plan::Create(shapes_, features);
}

std::shared_ptr<const Snapshot> Store::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

Seats Store::seats() const {
  const std::lock_guard lock(mutex_);
  return seats_;
}

void Store::Join(std::shared_ptr<Seat> seat) {
  const std::lock_guard lock(mutex_);
  seats_.push_back(std::move(seat));
}

void Store::Leave(Seat& seat) {
  seat.Set(Presence::kIdle);
  const std::lock_guard leaving(leave_mutex_);
  CatchExceptions([&] { return seat.AddCounts(past_counts_); }).IgnoreError();
  const std::lock_guard lock(mutex_);
  const auto is_it = [&](const std::shared_ptr<Seat>& other) { return other.get() == &seat; };
  seats_.erase(std::remove_if(seats_.begin(), seats_.end(), is_it), seats_.end());
}

bool Store::IsLeftOut(const std::string& name) const {
  return std::binary_search(left_out_.begin(), left_out_.end(), name);
}

absl::StatusOr<int> Store::IndexOf(const std::string& name) const {
  if (const std::optional<int> index = shapes_.Find(name)) return *index;
  return absl::NotFoundError(absl::StrCat("the engine has no table ", Quoted(name),
                                          IsLeftOut(name) ? ", as no feature uses it" : ""));
}

// The tables of `model` that the store holds, if all of them fit.
absl::StatusOr<std::vector<Table>> Store::Admit(const Model& model) const {
  std::vector<Table> tables;
  for (const Table& table : model.tables()) {
    if (IsLeftOut(table.name)) continue;
    TBE_ASSIGN_OR_RETURN(const int index, IndexOf(table.name));
    const TableLayout& old = shapes_.tables()[index].layout;
    const TableLayout& layout = table.layout;
    if (layout.dim != old.dim || layout.format != old.format) {
      return InvalidArgument("table ", Quoted(table.name), " is ", TraitsOf(layout.format).name,
                             " of dim ", layout.dim, ", but the one that it would replace is ",
                             TraitsOf(old.format).name, " of dim ", old.dim);
    }
    tables.push_back(table);
  }
  return tables;
}

// The slow part of a swap, which leaves the store as it is.
absl::StatusOr<Store::Holdings> Store::Take(const Model& model) {
  TBE_ASSIGN_OR_RETURN(std::vector<Table> tables, Admit(model));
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
  const std::shared_ptr<const Snapshot> now = current();
  TBE_ASSIGN_OR_RETURN(tables, device_->Place(std::move(tables), now ? &now->model : nullptr));
  Holdings holdings(holdings_.size());
  for (const Table& table : tables) {
    TBE_ASSIGN_OR_RETURN(holdings[*shapes_.Find(table.name)],
                         Holding::Create(table, capacity_of(table), CopyOf(*device_)));
  }
  return holdings;
}

absl::StatusOr<int64_t> Store::Swap(const Model& model) {
  return CatchExceptions([&] {
    const std::lock_guard swapping(swap_mutex_);
    return Replace(model);
  });
}

absl::StatusOr<int64_t> Store::Replace(const Model& model) {
  FreeRetired();
  TBE_ASSIGN_OR_RETURN(Holdings taken, Take(model));
  std::shared_ptr<const Snapshot> old = current();  // freed last, when updates go on again

  const std::lock_guard writing(write_mutex_);
  std::vector<Table> tables;
  std::vector<uint32_t> serials;
  for (size_t i = 0; i < taken.size(); ++i) {
    tables.push_back((taken[i] ? taken[i] : holdings_[i])->table());
    serials.push_back(taken[i] ? ++last_serial_ : old->serials[i]);
  }
  TBE_ASSIGN_OR_RETURN(Model whole, Model::FromTables(std::move(tables)));
  const int64_t version = old ? old->version + 1 : 1;
  auto fresh = std::make_shared<Snapshot>(std::move(whole), std::move(serials), version);
  if (old && (device_->replays_graphs() || !SourcesOf(fresh->model).empty())) StartChores();

  Seats readers;
  {
    const std::lock_guard lock(mutex_);
    readers = seats_;
    const auto freed = [](const std::weak_ptr<const Snapshot>& one) { return one.expired(); };
    replaced_.erase(std::remove_if(replaced_.begin(), replaced_.end(), freed), replaced_.end());
    replaced_.push_back(old);

    // Nothing from here on allocates on the host.
    published_ = fresh.get();
    current_ = std::move(fresh);
    stats_.version = version;
    stats_.swaps += old ? 1 : 0;
    for (size_t i = 0; i < taken.size(); ++i) {
      if (taken[i] == nullptr) continue;
      std::swap(holdings_[i], taken[i]);
      holdings_[i]->Describe(stats_.tables[i]);
      stats_.tables[i].version = version;
    }
  }
  for (const std::shared_ptr<Seat>& seat : readers) seat->AwaitLookup();
  device_->Drain(readers);
  taken.clear();
  return version;
}

absl::StatusOr<int64_t> Store::Update(absl::Span<const RowChange> batch) {
  return CatchExceptions([&] { return Apply(batch); });
}

absl::StatusOr<int64_t> Store::Apply(absl::Span<const RowChange> batch) {
  std::map<int, std::vector<const RowChange*>> by_table;
  for (const RowChange& change : batch) {
    TBE_ASSIGN_OR_RETURN(const int index, IndexOf(change.table));
    by_table[index].push_back(&change);
  }
  const std::lock_guard writing(write_mutex_);
  Snapshot& now = *current_;  // only writers change that pointer
  std::vector<Table> touched;
  for (const auto& [index, changes] : by_table) touched.push_back(now.model.tables()[index]);
  const TableLocks<std::unique_lock> alone(touched);

  std::vector<TablePatch> patches;
  for (const auto& [index, changes] : by_table) {
    absl::StatusOr<Patch> patch = holdings_[index]->NewPatch(changes);
    TBE_RETURN_IF_ERROR(Within(patch.status(), "table ", Quoted(changes[0]->table)));
    patches.push_back({*std::move(patch), index});
  }
  TBE_RETURN_IF_ERROR(device_->Stage(now, patches));

  for (const TablePatch& patch : patches) {
    // So that the lookups do not wait for these misses.
    if (now.model.tables()[patch.table].gpu) continue;
    for (const Write& write : patch.writes) {
      __builtin_prefetch(write.to, 1, 2);
      __builtin_prefetch(write.to + write.bytes - 1, 1, 2);
    }
  }

  Seats idle;
  const auto everyone = [&] {
    idle = seats();
    return Gate::Presences(idle.begin(), idle.end());
  };
  TBE_RETURN_IF_ERROR(gate_.Exclusively(everyone, [&] {
    TBE_RETURN_IF_ERROR(device_->Queue(idle));
    for (TablePatch& patch : patches) {
      if (patch.keys) patch.keys->Commit();
      if (now.model.tables()[patch.table].gpu) continue;
      for (const Write& write : patch.writes) std::memcpy(write.to, write.from, write.bytes);
    }
    ++now.version;
    return absl::OkStatus();
  }));
  {
    const std::lock_guard lock(mutex_);
    stats_.version = now.version;
    ++stats_.updates;
    for (const TablePatch& patch : patches) {
      holdings_[patch.table]->Describe(stats_.tables[patch.table]);
      stats_.tables[patch.table].version = now.version;
    }
  }
  TBE_RETURN_IF_ERROR(device_->Finish());
  return now.version.load();
}

absl::StatusOr<int64_t> Store::Save(const std::string& path) {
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
    TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables(std::move(tables)));
    TBE_RETURN_IF_ERROR(model.Save(path));
    return current_->version.load();
  });
}

absl::StatusOr<EngineStats> Store::Stats() const {
  return CatchExceptions([&]() -> absl::StatusOr<EngineStats> {
    const std::lock_guard leaving(leave_mutex_);
    std::unique_lock lock(mutex_);
    EngineStats stats = stats_;
    for (const auto& snapshot : replaced_) stats.old_versions += snapshot.expired() ? 0 : 1;
    for (size_t i = 0; i < stats.tables.size(); ++i) {
      const Table& table = current_->model.tables()[i];
      if (table.source != nullptr)
        stats.tables[i].source_cache_hits = table.source->cache_hits(table);
    }
    for (const auto& source : SourcesOf(current_->model)) {
      stats.source_cache_bytes += source->cache_bytes();
    }
    const Seats counted = seats_;
    lock.unlock();

    Counts counts = past_counts_;
    for (const std::shared_ptr<Seat>& seat : counted) TBE_RETURN_IF_ERROR(seat->AddCounts(counts));
    stats.requests = counts.requests;
    stats.gpu_cache_bytes = device_->cache_bytes();
    for (size_t i = 0; i < stats.tables.size(); ++i) {
      static_cast<TableCounts&>(stats.tables[i]) = counts.tables[i];
      stats.ids += counts.tables[i].ids;
      stats.bad_ids += counts.tables[i].bad_ids;
    }
    return stats;
  });
}

void Store::Retire(std::shared_ptr<const Snapshot> snapshot, std::shared_ptr<Seat> seat) {
  try {
    const std::lock_guard lock(mutex_);
    retired_.reserve(retired_.size() + 1);
    retired_.push_back({std::move(snapshot), std::move(seat)});
    if (chores_ != nullptr) chores_->Wake();
  } catch (const std::bad_alloc&) {
    device_->Drain({&seat, 1});
  }
}

void Store::FreeRetired() {
  const std::lock_guard freeing(retired_mutex_);
  std::unique_lock lock(mutex_);
  Seats holders;
  for (const Retired& one : retired_) holders.push_back(one.seat);
  const std::vector<Retired> retired = std::exchange(retired_, {});
  lock.unlock();
  device_->Drain(holders);
}

void Store::StartChores() {
  const std::lock_guard lock(mutex_);
  if (ending_ || (chores_ != nullptr && !chores_->inherited())) return;
  chores_ = std::make_unique<Periodic>(std::chrono::milliseconds(kFollowMilliseconds), [this] {
    const absl::Status status = CatchExceptions([&] {
      FreeRetired();
      const auto sources = SourcesOf(current()->model);
      absl::Status first;
      for (const auto& source : sources) first.Update(Follow(*source));
      return first;
    });
    if (std::exchange(last_complaint_, status.code()) != status.code() && !status.ok()) {
      Log(log(), absl::StrCat("cannot follow the model's source: ", status.message()));
    }
  });
}

absl::Status Store::Follow(const RowSource& source) {
  TBE_ASSIGN_OR_RETURN(const std::optional<Model> successor, source.Successor());
  if (!successor) return absl::OkStatus();
  const std::lock_guard swapping(swap_mutex_);
  std::vector<Table> tables;  // those that are still this source's
  for (const Table& table : current_->model.tables()) {
    if (table.source.get() != &source) continue;
    const std::optional<int> index = successor->Find(table.name);
    if (!index) return InvalidArgument("its new version has no table ", Quoted(table.name));
    tables.push_back(successor->tables()[*index]);
  }
  if (tables.empty()) return absl::OkStatus();
  TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables(std::move(tables)));
  return Replace(model).status();
}

absl::StatusOr<int64_t> Engine::Swap(const Model& model) { return store().Swap(model); }

absl::StatusOr<int64_t> Engine::Update(absl::Span<const RowChange> batch) {
  return store().Update(batch);
}

absl::StatusOr<int64_t> Engine::Save(const std::string& path) const { return store().Save(path); }
Model Engine::model() const { return store().current()->model; }
int64_t Engine::version() const { return store().current()->version; }
absl::StatusOr<EngineStats> Engine::Stats() const { return store().Stats(); }

}  // namespace tbe
