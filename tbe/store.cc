#include "tbe/store.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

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

// Borrowed rows never are: their owner may have changed them.
bool IsSame(const Table& a, const Table& b) {
  const auto place = [](const Table& table) {
    const TableLayout& at = table.layout;
    return std::tie(table.write_lock, at.data, at.rows, at.dim, at.stride, at.format, at.remap.kind,
                    at.remap.size, at.remap.data);
  };
  return a.write_lock != nullptr && place(a) == place(b);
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

}  // namespace

Store::Store(EngineOptions options, std::shared_ptr<Device> device, Model shapes)
    : options_(std::move(options)),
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
  TBE_ASSIGN_OR_RETURN(Model held, Model::FromTables(std::move(shapes)));
  std::shared_ptr<Store> store(new Store(options, std::move(device), std::move(held)));
  store->left_out_ = std::move(left_out);
  TBE_RETURN_IF_ERROR(store->Swap(model).status());
  return store;
}

absl::StatusOr<Plan> Store::NewPlan(absl::Span<const Feature> features) const {
  return Plan::Create(shapes_, features);
}

std::shared_ptr<const Snapshot> Store::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

bool Store::IsLeftOut(const std::string& name) const {
  return std::binary_search(left_out_.begin(), left_out_.end(), name);
}

absl::StatusOr<int> Store::IndexOf(const std::string& name) const {
  if (const std::optional<int> index = shapes_.Find(name)) return *index;
  return absl::NotFoundError(absl::StrCat("the engine has no table ", Quoted(name),
                                          IsLeftOut(name) ? ", as no feature uses it" : ""));
}

// The tables of `model` that are new to the store, if all of them fit.
absl::StatusOr<std::vector<Table>> Store::Admit(const Model& model, const Snapshot* now) const {
  std::vector<Table> tables;
  for (const Table& table : model.tables()) {
    if (IsLeftOut(table.name)) continue;
    TBE_ASSIGN_OR_RETURN(const int index, IndexOf(table.name));
    if (now != nullptr) {
      const Table& old = now->model.tables()[index];
      if (IsSame(table, old)) continue;
      if (KindOf(table.layout) != KindOf(old.layout)) {
        return InvalidArgument("table ", Quoted(table.name), " is ", KindOf(table.layout),
                               ", but the one that it would replace is ", KindOf(old.layout));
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
  upkeep_.FreeRetired();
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
  if ((old && device_->replays_graphs()) || !SourcesOf(fresh->model).empty()) upkeep_.Start();

  const Seats readers = roster_.SeatsAt([&] {
    const std::lock_guard lock(mutex_);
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
  });
  for (const std::shared_ptr<Seat>& seat : readers) seat->AwaitLookup();
  device_->Drain(readers);
  taken.clear();
  return version;
}

absl::StatusOr<int64_t> Store::Update(absl::Span<const RowChange> batch) {
  return CatchExceptions([&] { return Apply(batch); });
}

absl::StatusOr<int64_t> Store::Apply(absl::Span<const RowChange> batch) {
  std::map<int, std::vector<NumberedChange>> by_table;
  for (size_t i = 0; i < batch.size(); ++i) {
    TBE_ASSIGN_OR_RETURN(const int index, IndexOf(batch[i].table));
    TBE_RETURN_IF_ERROR(
        Within(device_->CheckOnHost(batch[i]), "table ", Quoted(batch[i].table), ": change ", i));
    by_table[index].push_back({&batch[i], i});
  }
  const std::lock_guard writing(write_mutex_);
  Snapshot& now = *current_;  // only writers change that pointer
  std::vector<Table> touched;
  std::vector<int> indices;
  touched.reserve(by_table.size());
  indices.reserve(by_table.size());
  for (const auto& [index, changes] : by_table) {
    indices.push_back(index);
    touched.push_back(now.model.tables()[index]);
  }
  const TableLocks<std::unique_lock> alone(touched);

  std::vector<TablePatch> patches;
  for (const auto& [index, changes] : by_table) {
    absl::StatusOr<Patch> patch = holdings_[index]->NewPatch(changes);
    TBE_RETURN_IF_ERROR(Within(patch.status(), "table ", Quoted(changes[0].change->table)));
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

  const auto everyone = [&] {
    const Seats seats = roster_.seats();
    return Gate::Presences(seats.begin(), seats.end());
  };
  TBE_RETURN_IF_ERROR(gate_.Exclusively(indices, everyone, [&](const Gate::Presences& readers) {
    TBE_RETURN_IF_ERROR(device_->Queue(readers));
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

absl::Status Store::SwapInSuccessor(const RowSource& source, const Model& successor) {
  const std::lock_guard swapping(swap_mutex_);
  std::vector<Table> tables;  // those that are still this source's
  for (const Table& table : current_->model.tables()) {
    if (table.source.get() != &source) continue;
    const std::optional<int> index = successor.Find(table.name);
    if (!index) return InvalidArgument("its new version has no table ", Quoted(table.name));
    tables.push_back(successor.tables()[*index]);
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
