// This program measures how much updates and swaps delay the lookups of the workload dlrm-v2-small.
//
// - updates/... applies 100 batches a second. Each has 1,000 distinct rows of floats, whose ids are
//   drawn like those of the requests.
// - swaps/... swaps one table again and again without a pause, reading it from host memory.
//
// Time is divided into spells of one second. Spells with and without refreshing alternate, so that
// a drift in the machine's speed affects both alike. Each stream makes its next call as soon as the
// last has ended, so a stall delays only a few calls. It may therefore show in p99.9 and in the
// rate of calls, but not in p99. On the CPU a stream is one thread, and the tables are cut to 2
// GiB.
#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <iostream>
#include <set>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "benchmarks/support/client.h"
#include "benchmarks/support/gpu_harness.h"
#include "benchmarks/support/suite.h"
#include "benchmarks/support/timing.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/quant/quantize.h"
#include "tbe/status_macros.h"

ABSL_FLAG(int, streams, 8, "Request threads, each with a context.");
ABSL_FLAG(int, rounds, 5, "How many seconds to serve with refreshing, and as many without.");

namespace tbe::bench {
namespace {

constexpr auto kSpell = std::chrono::seconds(1);

struct Server {
  std::unique_ptr<Scenario> scenario;
  std::unique_ptr<Engine> engine;
  Clients clients;
};

absl::StatusOr<Server> NewServer(Device& device) {
  constexpr int kRequestsOfAStream = 8;
  const int streams = absl::GetFlag(FLAGS_streams);
  Workload workload = *FindWorkload("dlrm-v2-small");
  if (!device.gpu()) workload = Shrink(workload, int64_t{2} << 30);
  Server server;
  TBE_ASSIGN_OR_RETURN(server.scenario,
                       Scenario::Create(workload, device, {kRequestsOfAStream * streams}));

  const absl::Span<const Table> borrowed = server.scenario->model().tables();
  std::vector<Table> tables(borrowed.begin(), borrowed.end());
  for (Table& table : tables) table.internal.write_lock = std::make_shared<WriteLock>();
  TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables(std::move(tables)));
  if (device.gpu()) {
    TBE_ASSIGN_OR_RETURN(server.engine, CudaEngine::Create(model));
  } else {
    CpuOptions options;
    options.threads = 1;
    TBE_ASSIGN_OR_RETURN(server.engine, CpuEngine::Create(model, options));
  }
  TBE_ASSIGN_OR_RETURN(server.clients, NewClients(*server.engine, streams));
  return server;
}

// Spells holds the measurements of all the spells with refreshing, or of all those without.
struct Spells {
  Samples latencies;
  Samples refreshes;  // The seconds that each refresh took.
  double seconds = 0;
};

using Refresh = std::function<absl::Status()>;

// Serves lookups for one spell, and adds the measurements to `spells`. Unless `refresh` is null, it
// is called once in each `period`.
absl::Status AddSpell(const Server& server, const Refresh& refresh, Clock::duration period,
                      Spells& spells) {
  constexpr int kWarmUp = 20;
  std::atomic<bool> serving = true;
  const Clock::time_point start = Clock::now();
  auto latencies = std::async(std::launch::async, [&] {
    return Latencies(*server.scenario, server.clients, kWarmUp,
                     [&](int /*timed*/) { return serving.load(); });
  });
  absl::Status status;
  for (Clock::time_point due = start;
       refresh && status.ok() && std::max(due, Clock::now()) < start + kSpell; due += period) {
    std::this_thread::sleep_until(due);
    const Clock::time_point begun = Clock::now();
    status = refresh();
    spells.refreshes.push_back(SecondsSince(begun));
  }
  std::this_thread::sleep_until(start + kSpell);
  serving = false;
  spells.seconds += SecondsSince(start);
  TBE_ASSIGN_OR_RETURN(const Samples samples, latencies.get());
  spells.latencies.insert(spells.latencies.end(), samples.begin(), samples.end());
  return status;
}

absl::Status Compare(const Server& server, const Refresh& refresh, Clock::duration period,
                     benchmark::State& state) {
  TBE_RETURN_IF_ERROR(refresh());  // The first refresh may allocate, so it is not timed.
  Spells quiet;
  Spells busy;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    TBE_RETURN_IF_ERROR(AddSpell(server, nullptr, period, quiet));
    TBE_RETURN_IF_ERROR(AddSpell(server, refresh, period, busy));
  }
  if (busy.refreshes.empty()) return absl::DeadlineExceededError("no refresh began in its spell");
  ReportSeconds(state, Median(busy.latencies));
  for (const auto& [prefix, spells] : {std::pair{"", &busy}, std::pair{"quiet_", &quiet}}) {
    for (const double percent : {50.0, 99.0, 99.9}) {
      state.counters[absl::StrCat(prefix, "p", percent, "_us")] =
          Percentile(spells->latencies, percent) * 1e6;
    }
    state.counters[absl::StrCat(prefix, "calls/s")] =
        static_cast<double>(spells->latencies.size()) / spells->seconds;
  }
  state.counters["x_p99"] = state.counters["p99_us"] / state.counters["quiet_p99_us"];
  state.counters["refreshes/s"] = static_cast<double>(busy.refreshes.size()) / busy.seconds;
  state.counters["refresh_p50_us"] = Median(busy.refreshes) * 1e6;
  state.counters["refresh_p99_us"] = Percentile(busy.refreshes, 99) * 1e6;
  return absl::OkStatus();
}

// Checks a lookup of each client against the reference. The tables must hold their original rows.
absl::Status CheckLookups(const Server& server) {
  TBE_RETURN_IF_ERROR(server.scenario->SpoilOutputs());
  for (int i = 0; i < static_cast<int>(server.clients.size()); ++i) {
    TBE_RETURN_IF_ERROR(server.clients[i]->Call(*server.scenario, i));
    TBE_RETURN_IF_ERROR(server.clients[i]->Wait());
    TBE_RETURN_IF_ERROR(server.scenario->Check(i));
  }
  return absl::OkStatus();
}

// Updater prepares batches of updates in advance, and applies them one after another in a cycle.
// All the tables must have the same dim and format.
class Updater {
 public:
  explicit Updater(const Server& server)
      : scenario_(*server.scenario),
        engine_(*server.engine),
        tables_(scenario_.model().tables()),
        shape_(tables_[0].layout),
        floats_(int64_t{kBatchRows} * shape_.dim) {
    const RandomRows source = {RowFormat::kFp32, static_cast<int>(floats_.size() * sizeof(float)),
                               0};
    source.StoreRow(0, reinterpret_cast<uint8_t*>(floats_.data()));
    for (int i = 0; i < kBatches; ++i) batches_.push_back(Draw(i));
  }

  absl::Status ApplyNext() {
    latest_ = (latest_ + 1) % kBatches;
    std::vector<RowChange> changes;
    int64_t first = 0;
    for (size_t t = 0; t < tables_.size(); ++t) {
      const std::vector<int32_t>& ids = batches_[latest_][t];
      const auto count = static_cast<int64_t>(ids.size());
      if (count == 0) continue;
      changes.push_back(RowChange::Floats(tables_[t].name, ids, floats().Slice(first, count)));
      first += count;
    }
    return engine_.Update(changes).status();
  }

  // Checks that the rows of the latest batch, as the engine now serves them, have the bytes that
  // the quantizer gives.
  absl::Status CheckLatest() const {
    const int row_bytes = shape_.row_bytes();
    std::vector<uint8_t> expected(int64_t{kBatchRows} * row_bytes);
    TBE_RETURN_IF_ERROR(QuantizeRows(floats(), {shape_.format}, expected.data()));
    std::vector<uint8_t> actual(expected.size());
    uint8_t* to = actual.data();
    const Model served = engine_.model();
    for (size_t t = 0; t < tables_.size(); ++t) {
      const TableLayout& layout = served.tables()[t].layout;
      for (const int64_t id : batches_[latest_][t]) {
        TBE_RETURN_IF_ERROR(engine_.Copy(to, layout.data + id * layout.stride, row_bytes));
        to += row_bytes;
      }
    }
    if (actual == expected) return absl::OkStatus();
    return absl::InternalError("updated rows differ from the quantizer's");
  }

  // Restores the original rows of the tables.
  absl::Status Undo() {
    for (size_t t = 0; t < tables_.size(); ++t) {
      std::vector<int32_t> ids;
      for (const Batch& batch : batches_) ids.insert(ids.end(), batch[t].begin(), batch[t].end());
      std::vector<uint8_t> rows(ids.size() * shape_.row_bytes());
      for (size_t i = 0; i < ids.size(); ++i) {
        scenario_.StoreRow(t, ids[i], &rows[i * shape_.row_bytes()]);
      }
      const PackedRows packed = {rows.data(), static_cast<int64_t>(ids.size()), shape_.dim,
                                 shape_.format};
      TBE_RETURN_IF_ERROR(
          engine_.Update({RowChange::Packed(tables_[t].name, ids, packed)}).status());
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int kBatches = 500;
  static constexpr int kBatchRows = 1000;

  using Batch = std::vector<std::vector<int32_t>>;  // the ids of each table

  Batch Draw(uint64_t seed) const {
    const Workload& workload = scenario_.workload();
    // This has the table of each id of one sample. In this workload, each TableGroup is one table.
    std::vector<size_t> table_of_id;
    for (size_t t = 0; t < tables_.size(); ++t) {
      table_of_id.insert(table_of_id.end(), workload.tables[t].ids_per_bag, t);
    }
    Batch batch(tables_.size());
    std::set<std::pair<size_t, int32_t>> drawn;
    for (int64_t i = 0; drawn.size() < kBatchRows; ++i) {
      const size_t t = table_of_id[RandomBits(seed, i) % table_of_id.size()];
      const int32_t id = IdSource{tables_[t].layout.rows, workload.zipf, kBatches + seed}.Id(i);
      if (drawn.emplace(t, id).second) batch[t].push_back(id);
    }
    return batch;
  }

  FloatRows floats() const { return {floats_.data(), kBatchRows, shape_.dim}; }

  const Scenario& scenario_;
  Engine& engine_;
  absl::Span<const Table> tables_;
  TableLayout shape_;
  std::vector<float> floats_;
  std::vector<Batch> batches_;
  int latest_ = 0;
};

absl::Status MeasureUpdates(Device& device, benchmark::State& state) {
  TBE_ASSIGN_OR_RETURN(const Server server, NewServer(device));
  Updater updater(server);
  TBE_RETURN_IF_ERROR(
      Compare(server, [&] { return updater.ApplyNext(); }, std::chrono::milliseconds(10), state));
  TBE_RETURN_IF_ERROR(updater.CheckLatest());
  TBE_RETURN_IF_ERROR(updater.Undo());
  return CheckLookups(server);
}

absl::Status MeasureSwaps(Device& device, benchmark::State& state) {
  constexpr int kTable = 10;  // This is the largest table after the five of 40 million rows.
  TBE_ASSIGN_OR_RETURN(const Server server, NewServer(device));
  const Table& old = server.scenario->model().tables()[kTable];
  const int64_t stride = old.layout.stride;
  TBE_ASSIGN_OR_RETURN(const Buffer rows, Buffer::Allocate(old.layout.rows * stride));
  TBE_RETURN_IF_ERROR(device.Copy(rows.data(), old.layout.data, rows.size()));

  Table table = {old.name, old.layout};
  table.layout.data = nullptr;
  table.read = [rows, stride](int64_t first, int64_t count, uint8_t* out) {
    std::copy_n(rows.data() + first * stride, count * stride, out);
    return absl::OkStatus();
  };
  TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables({table}));
  TBE_RETURN_IF_ERROR(Compare(
      server, [&] { return server.engine->Swap(model).status(); }, Clock::duration::zero(), state));
  state.SetLabel(absl::StrCat("a table of ", rows.size() >> 20, " MiB"));
  return CheckLookups(server);
}

void RegisterOn(Device& device, const char* name) {
  Register(absl::StrCat("updates/", name),
           [&device](benchmark::State& state) { return MeasureUpdates(device, state); });
  Register(absl::StrCat("swaps/", name),
           [&device](benchmark::State& state) { return MeasureSwaps(device, state); });
}

int Main() {
  if (absl::GetFlag(FLAGS_streams) < 1 || absl::GetFlag(FLAGS_rounds) < 1) {
    std::cerr << "--streams and --rounds must be positive\n";
    return 2;
  }
  const std::unique_ptr<GpuHarness> gpu = GpuHarness::CreateOrSayWhyNot();
  if (gpu != nullptr) RegisterOn(*gpu, "cuda");
  RegisterOn(HostDevice(), "cpu");
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  return tbe::bench::Main();
}
