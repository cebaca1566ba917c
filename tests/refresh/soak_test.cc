// Eight request threads against continuous swaps, commits, rollbacks and updates. Each result is
// checked, bit for bit, against the version that its context reports. TBE_SOAK_SECONDS sets the
// length of each test.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <list>
#include <map>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "tbe/remap.h"
#include "tbe/status_macros.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kReaders = 8;
constexpr int kLeastRows = 300;
constexpr int kMostRows = 900;
constexpr int kKeys = 400;  // all that there are, so the keyed table never overfills

// Row counts change, so some ids are outside their table at times.
constexpr ContextOptions kContext = {1 << 14, 1 << 10, BadIds::kSkip};

// Swaps add a table whose name sorts first, so the features of the readers are these by name.
std::vector<Feature> Features() { return {{"a"}, {"b"}, {"c"}, {"k"}}; }

int64_t Key(int64_t number) { return static_cast<int64_t>(HashOfId(number + 1) >> 1); }

// Some rows are far hotter than others, so that lookups, updates and a cache meet on them.
int64_t Skewed(int64_t limit, Random& random) { return random.Below(1 + random.Below(limit)); }

// What each version holds, from the oldest that a reader may still report.
class History {
 public:
  explicit History(const Model& first) {
    Add(1, [&](Shadow& shadow) { shadow.Swap(first); });
  }

  // Writers learn their versions in any order, and take turns here.
  void Add(int64_t version, absl::FunctionRef<void(Shadow&)> change) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return version == End() || stopped_; });
    if (stopped_) return;
    change(shadow_);
    plans_.push_back(std::make_shared<Plan>(Must(Plan::Create(shadow_.model(), Features()))));
    changed_.notify_all();
  }

  void AddUpdate(int64_t version, std::unique_ptr<Changes> changes) {
    Add(version, [&](Shadow& shadow) {
      shadow.Update(changes->batch);
      updates_[version] = std::move(changes);
    });
  }

  // The swap began at version `began_at`, so it has kept the updates since. One thread swaps. A
  // commit counts as a swap that began with the staging, and a rollback as one that began with the
  // commit. This returns the tables that were replaced, as they were last served.
  Model AddSwap(int64_t version, int64_t began_at, const Model& contents) {
    Model replaced = contents;
    Add(version, [&](Shadow& shadow) {
      const Model before = shadow.model();
      std::vector<Table> tables;
      for (const Table& table : before.tables()) {
        if (contents.Find(table.name)) tables.push_back(table);
      }
      replaced = ModelOf(std::move(tables));
      shadow.Swap(contents);
      CatchUp(shadow, began_at, contents);
      updates_.clear();
    });
    return replaced;
  }

  // Returns the plan of a version that was staged from `began_at` on, while the engine is at
  // `version`. The caller keeps the engine there. The result is null once stopped.
  std::unique_ptr<const Plan> StagedPlan(int64_t version, int64_t began_at, const Model& contents) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return version < End() || stopped_; });
    if (stopped_) return nullptr;
    Shadow staged = shadow_;
    staged.Swap(contents);
    CatchUp(staged, began_at, contents);
    return std::make_unique<Plan>(Must(Plan::Create(staged.model(), Features())));
  }

  // Holds a writer back while a reader is far behind, which bounds the memory of this test.
  bool WaitForRoom() {
    constexpr size_t kMostVersions = 32;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return plans_.size() < kMostVersions || stopped_; });
    return !stopped_;
  }

  // Returns the latest version whose swap or update has returned. The reader needs no older one.
  int64_t Advance(int reader) {
    const std::lock_guard lock(mutex_);
    needed_[reader] = End() - 1;
    for (; first_ < *std::min_element(needed_.begin(), needed_.end()); ++first_) plans_.pop_front();
    changed_.notify_all();
    return needed_[reader];
  }

  // Null once stopped.
  std::shared_ptr<const Plan> WaitFor(int64_t version) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return version < End() || stopped_; });
    if (stopped_) return nullptr;
    versions_seen += seen_.insert(version).second ? 1 : 0;
    seen_.erase(seen_.begin(), seen_.lower_bound(first_));
    return plans_.at(version - first_);
  }

  void Stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

  std::atomic<int64_t> versions_seen = 0;

  // Each of the two updaters holds one during its call. A swap begins with both, so that the test
  // knows which updates came after that.
  std::array<std::mutex, 2> updating;

 private:
  int64_t End() const { return first_ + static_cast<int64_t>(plans_.size()); }

  // Applies the updates after version `began_at` to those tables that `contents` has.
  void CatchUp(Shadow& shadow, int64_t began_at, const Model& contents) const {
    for (auto update = updates_.upper_bound(began_at); update != updates_.end(); ++update) {
      for (const RowChange& change : update->second->batch) {
        if (contents.Find(change.table)) shadow.Update({change});
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Shadow shadow_;
  std::map<int64_t, std::unique_ptr<Changes>> updates_;  // since the last swap, by version
  int64_t first_ = 1;
  std::deque<std::shared_ptr<const Plan>> plans_;
  std::array<int64_t, kReaders> needed_ = {};
  std::set<int64_t> seen_;
  bool stopped_ = false;
};

// The last feature is the keyed one.
void DrawIds(Batch& batch, Random& random) {
  const size_t first_key = batch.ids.size() - batch.ids_by_feature.back();
  for (size_t i = 0; i < batch.ids.size(); ++i) {
    batch.ids[i] = i < first_key ? Skewed(kMostRows, random) : Key(Skewed(kKeys, random));
  }
}

Batch BatchOf(const Ints& lengths) {
  return {4, Ints(Batch(4, {}, lengths).offsets.back()), lengths};
}

// In each round it queues a lookup of each kind, and only then waits for them.
class Reader {
 public:
  Reader(const Engine& engine, Device device, int number, bool replays, bool formats_change)
      : engine_(engine),
        number_(number),
        random_(number),
        stream_(device),
        context_(Must(engine.NewContext(kContext))) {
    for (const Lookup lookup : kLookups) {
      if (formats_change && lookup == Lookup::kGatherPacked) continue;
      Ints lengths = RandomLengths(int64_t{4} * 8, 12, random_);
      if (number % 4 == 0) lengths[random_.Below(32)] = 1500;
      Form form = RandomForm(lookup, random_);
      form.int64_ids = true;
      queued_.emplace_back(engine, BatchOf(lengths), form);
    }
    if (replays) graph_.emplace(stream_.get(), [&] { return StartEach(); });
  }

  // Returns the lookups that it has checked: none once the history has stopped.
  int Round(History& history) {
    for (Queued& queued : queued_) {
      DrawIds(queued.batch, random_);
      queued.staged.Replace({engine_.plan(), queued.batch, queued.form});
    }
    const int64_t returned = history.Advance(number_);
    Must(graph_ ? Replay() : StartEach());
    Must(context_->Wait(stream_.get()));
    for (const Queued& queued : queued_) {
      SCOPED_TRACE(absl::StrFormat("reader %d, version %d", number_, queued.version));
      EXPECT_GE(queued.version, std::max(returned, latest_));
      latest_ = queued.version;
      const std::shared_ptr<const Plan> plan = history.WaitFor(queued.version);
      if (plan == nullptr) return 0;
      const Outcome expected = Call(*plan, queued.batch, queued.form).ByReference(kContext);
      queued.staged.Expect(expected);
      bad_ids_ += expected.bad_ids;
    }
    EXPECT_EQ(context_->bad_id_count(), bad_ids_);
    return static_cast<int>(queued_.size());
  }

 private:
  struct Queued {
    Queued(const Engine& engine, Batch first, const Form& form)
        : batch(std::move(first)), form(form), staged({engine.plan(), batch, form}, engine) {}

    Batch batch;
    Form form;
    StagedCall staged;
    int64_t version = 0;
  };

  absl::Status StartEach() {
    for (Queued& queued : queued_) {
      TBE_RETURN_IF_ERROR(queued.staged.Start(*context_, stream_.get()));
      queued.version = context_->version();
    }
    return absl::OkStatus();
  }

  absl::Status Replay() {
    TBE_RETURN_IF_ERROR(context_->BeginReplay(stream_.get()));
    graph_->Replay(stream_.get());
    TBE_RETURN_IF_ERROR(context_->EndReplay(stream_.get()));
    for (Queued& queued : queued_) queued.version = context_->version();
    return absl::OkStatus();
  }

  const Engine& engine_;
  int number_;
  Random random_;
  OwnStream stream_;
  std::list<Queued> queued_;
  std::unique_ptr<Context> context_;
  std::optional<Graph> graph_;
  int64_t latest_ = 0;
  int64_t bad_ids_ = 0;
};

// All four tables, or some of them.
Model NextModel(bool whole, bool formats_change, Random& random) {
  const auto table = [&](const char* name, RowFormat format, int dim, int64_t rows) {
    if (formats_change) format = kRowFormats[random.Below(std::size(kRowFormats))];
    const int stride = RowBytes(format, dim) + random.Pick({0, 0, 3});
    return QuantizedTable(name, rows, dim, {format, {}, stride}, random);
  };
  const auto rows = [&] { return random.Between(kLeastRows, kMostRows); };
  std::vector<Table> tables = {table("a", RowFormat::kInt4, 64, rows())};
  if (whole || random.OneIn(2)) tables.push_back(table("b", RowFormat::kInt8, 21, rows()));
  if (whole || random.OneIn(2)) tables.push_back(table("c", RowFormat::kFp16, 8, rows()));
  if (whole || random.OneIn(2)) {
    Ints keys;
    for (int i = 0; i < kKeys; ++i) {
      if (random.OneIn(2)) keys.push_back(Key(i));
    }
    const auto count = static_cast<int64_t>(keys.size());
    tables.push_back(Must(WithKeys(table("k", RowFormat::kInt4, 32, count), keys)));
  }
  if (!whole && tables.size() > 1 && random.OneIn(2)) tables.erase(tables.begin());
  return ModelOf(std::move(tables));
}

// This is what the threads that change the tables share.
struct Writers {
  Engine& engine;
  History& history;
  bool formats_change;
  std::atomic<int64_t> rollbacks = 0;
};

// Has `load` open a new model with the function that it is given. Returns the version at which the
// load began, and the model's contents.
std::pair<int64_t, Model> LoadNext(
    Writers& writers, Random& random,
    absl::FunctionRef<void(absl::FunctionRef<absl::StatusOr<Model>()>)> load) {
  const bool whole = random.OneIn(2);
  Model model = NextModel(whole, writers.formats_change, random);
  if (whole && writers.formats_change && random.OneIn(4)) {
    std::vector<Table> tables = {SmallTable("0")};
    tables.insert(tables.end(), model.tables().begin(), model.tables().end());
    model = ModelOf(std::move(tables));
  }
  Shadow contents;  // updates may change `model` as soon as it is served
  contents.Swap(model);
  const auto from_file = [&] {
    Must(model.Save("model"));
    LoadOptions options;
    options.stream = random.OneIn(2);
    return Must(Model::Load("model", options));
  };
  std::optional<std::scoped_lock<std::mutex, std::mutex>> no_update;
  no_update.emplace(writers.history.updating[0], writers.history.updating[1]);
  const int64_t began_at = writers.engine.version();
  load([&] {
    no_update.reset();
    return random.OneIn(8) ? from_file() : model;
  });
  return {began_at, contents.model()};
}

// Checks one lookup in a staged version, with the updates held off so that its rows are known.
void TryStaged(Writers& writers, const Engine& staged, int64_t began_at, const Model& contents,
               Random& random) {
  Batch batch = BatchOf(RandomLengths(int64_t{4} * 8, 12, random));
  DrawIds(batch, random);
  Form form = RandomForm(Lookup::kPooled, random);
  form.int64_ids = true;
  const auto context = Must(staged.NewContext(kContext));
  const std::scoped_lock no_update(writers.history.updating[0], writers.history.updating[1]);
  const auto plan = writers.history.StagedPlan(writers.engine.version(), began_at, contents);
  if (plan == nullptr) return;
  const StagedCall call({*plan, batch, form}, staged);
  Must(call.Start(*context));
  Must(context->Wait());
  call.Expect(call.call().ByReference(kContext));
}

// Stages a version, and then discards it, commits it, or commits it and rolls back. Meanwhile
// another thread looks up in the staged version until that ends.
void ReleaseOnce(Writers& writers, Random& random) {
  std::unique_ptr<StagedVersion> staged;
  const auto [began_at, contents] =
      LoadNext(writers, random, [&](auto open) { staged = Must(writers.engine.StageFrom(open)); });
  const auto context = Must(staged->NewContext(kContext));
  const StagedCall call({staged->plan(), BatchOf(Ints(4, 3)), {}}, *staged);
  auto trial = std::async(std::launch::async, [&] {
    absl::Status status;
    while ((status = call.Start(*context)).ok()) {
      Must(context->Wait());
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return status;
  });
  const absl::Cleanup end = [&] {
    EXPECT_OK(staged->Discard());
    EXPECT_TRUE(IsError(trial.get(), absl::StatusCode::kFailedPrecondition, "staged version"));
  };
  TryStaged(writers, *staged, began_at, contents, random);
  if (random.OneIn(4)) return;
  const bool keeps = !random.OneIn(4);
  const int64_t committed = Must(staged->Commit({keeps}));
  const Model replaced = writers.history.AddSwap(committed, began_at, contents);
  if (!keeps || random.OneIn(4) || !writers.history.WaitForRoom()) return;
  std::this_thread::sleep_for(std::chrono::microseconds(random.Below(2000)));
  writers.history.AddSwap(Must(writers.engine.Rollback()), committed, replaced);
  ++writers.rollbacks;
}

void SwapOnce(Writers& writers, Random& random) {
  if (random.OneIn(2)) return ReleaseOnce(writers, random);
  int64_t version = 0;
  const auto [began_at, contents] =
      LoadNext(writers, random, [&](auto open) { version = Must(writers.engine.SwapFrom(open)); });
  writers.history.AddSwap(version, began_at, contents);
}

template <int kUpdater>
void UpdateOnce(Writers& writers, Random& random) {
  auto changes = std::make_unique<Changes>(writers.engine.plan().model(), random);
  for (int change = random.Between(1, 5); change > 0; --change) {
    const std::string table = random.Pick({"a", "b", "c", "k", "k"});
    Ints ids(random.Between(1, 100));
    for (int64_t& id : ids)
      id = table == "k" ? Key(Skewed(kKeys, random)) : Skewed(kLeastRows, random);
    if (table == "k" && random.OneIn(2)) {
      changes->Erase(table, ids);
    } else {
      writers.formats_change ? changes->Floats(table, ids) : changes->Put(table, ids);
    }
  }
  std::unique_lock updating(writers.history.updating[kUpdater]);
  const int64_t version = Must(writers.engine.Update(changes->batch));
  updating.unlock();
  writers.history.AddUpdate(version, std::move(changes));
}

double ResidentMiB() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * getpagesize()) / (1 << 20);
}

class Soak : public InEmptyDirectory, public testing::WithParamInterface<Site> {
 protected:
  void SetUp() override {
    InEmptyDirectory::SetUp();
    if (GetParam() != Site::kCpu) RequireGpu();
  }

  // If formats change, tables are added too, and no rows are gathered or written packed.
  static void RunSoak(bool formats_change);
};

TBE_AT_EVERY_SITE(Soak);

TEST_P(Soak, EachResultIsThatOfTheVersionItReports) { RunSoak(/*formats_change=*/false); }
TEST_P(Soak, AlsoWhileFormatsChangeAndTablesAreAdded) { RunSoak(/*formats_change=*/true); }

void Soak::RunSoak(bool formats_change) {
  const char* seconds = std::getenv("TBE_SOAK_SECONDS");
  const std::chrono::duration<double> length(seconds == nullptr ? 3 : std::atof(seconds));
  Random random(1);
  std::optional<Model> first = NextModel(true, formats_change, random);
  History history(*first);
  DeviceOptions options;
  options.threads = 3;
  options.capacities = {{"k", kKeys}};
  const auto engine = Must(CreateAt(GetParam(), *first, options));
  first.reset();
  std::list<Reader> readers;
  for (int i = 0; i < kReaders; ++i) {
    readers.emplace_back(*engine, DeviceOf(GetParam()), i, GetParam() == Site::kGpu && i < 3,
                         formats_change);
  }
  Writers writers = {*engine, history, formats_change};

  std::atomic<int64_t> lookups = 0;
  std::list<std::thread> threads;
  const auto repeat = [&](auto step) {
    threads.emplace_back([&, step]() mutable {
      try {
        while (!HasFailure() && step()) {
        }
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    });
  };
  for (Reader& reader : readers) {
    repeat([&] {
      const int checked = reader.Round(history);
      lookups += checked;
      return checked != 0;
    });
  }
  for (const auto write : {SwapOnce, UpdateOnce<0>, UpdateOnce<1>}) {
    repeat([&, write, own = Random(random.Below(INT64_MAX))]() mutable {
      if (!history.WaitForRoom()) return false;
      write(writers, own);
      return true;
    });
  }

  // A slow machine gets more time, so that the test does not pass for want of trying.
  const auto has_done_enough = [&](const EngineStats& stats) {
    return stats.swaps >= 20 && writers.rollbacks >= 5 && stats.updates >= 20 &&
           history.versions_seen >= 20;
  };
  const Clock::time_point start = Clock::now();
  EngineStats stats;
  for (int reports = 0; !HasFailure() && (reports < 10 || !has_done_enough(stats));) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const absl::StatusOr<EngineStats> now = engine->Stats();
    EXPECT_OK(now.status());
    stats = now.value_or(stats);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    EXPECT_LT(elapsed.count(), length.count() + 60) << "the threads make no progress";
    if (elapsed < length * (reports + 1) / 10) continue;
    ++reports;
    absl::PrintF(
        "%6.1f s: %d lookups, %d versions seen, %d swaps with %d rollbacks, %d updates; %.1f MiB "
        "resident, %d MiB on the GPU, %d old versions\n",
        elapsed.count(), lookups.load(), history.versions_seen.load(), stats.swaps,
        writers.rollbacks.load(), stats.updates, ResidentMiB(),
        engine->gpu() ? GpuBytesInUse() >> 20 : 0, stats.old_versions);
    std::fflush(stdout);
  }
  history.Stop();
  for (std::thread& thread : threads) thread.join();

  readers.clear();
  stats = Must(engine->Stats());
  EXPECT_GE(stats.requests, lookups);
  EXPECT_EQ(stats.version, 1 + stats.swaps + stats.updates);
  EXPECT_TRUE(Eventually([&] { return Must(engine->Stats()).old_versions == 0; }));
  EXPECT_EQ(stats.tables.back().cache_hits > 0, GetParam() == Site::kBehindGpu);
}

}  // namespace
}  // namespace tbe::test
