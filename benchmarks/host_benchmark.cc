// This program measures how fast GPU 0 serves a table that stays in host memory. The table is INT4
// of dim 128. A request has 2^20 ids in bags of 20, in GPU memory, and an FP16 output. Times are by
// the wall clock, and no request is ever made twice.
//
// - uniform/... and zipf/... fetch the rows from the host, with no cache. The request of .../small
//   has only 128 bags.
// - zipf-cached/... adds a warm cache of 10% of the rows. `hit_rate` is the share of each request's
//   distinct ids that the cache had, and `fetched/id` divides the fetched rows by all the ids.
// - pinned/... is the alternative, in which kernels read the host's memory directly. Its figure is
//   the better of tbe's engine and the fastest kernel that only reads the rows. `x_host` tells how
//   many times faster it was to fetch the rows.
// - cpu-gather and bulk-copy each time one step of fetching on its own: gathering the rows on the
//   CPU, and copying them to the GPU.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "benchmarks/support/client.h"
#include "benchmarks/support/gpu_harness.h"
#include "benchmarks/support/gpu_kernels.h"
#include "benchmarks/support/suite.h"
#include "benchmarks/support/timing.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tbe/status_macros.h"

ABSL_FLAG(double, table_gb, 32, "The size of the table, in units of 10^9 bytes.");
ABSL_FLAG(int, threads, 16, "Threads that gather; 0 means one for each usable core.");

namespace tbe::bench {
namespace {

constexpr int kDim = 128;
constexpr int kRowBytes = RowBytes(RowFormat::kInt4, kDim);
constexpr int kCacheEntryBytes = kRowBytes + 16;
constexpr int kIds = 1 << 20;
constexpr int kIdsPerBag = 20;
constexpr int kBags = kIds / kIdsPerBag;
// A round has this many requests. After each round, they all get new ids.
constexpr int kRequests = 16;
constexpr int kRounds = 6;
constexpr ContextOptions kLimits = {kIds, kBags};

struct Traffic {
  Op op;
  bool zipf;
  bool cached = false;

  std::string ids() const { return cached ? "zipf-cached" : zipf ? "zipf" : "uniform"; }
  std::string name() const { return ids() + (op == Op::kSum ? "/pooled" : "/sequence"); }
  std::string name(int contexts) const { return absl::StrCat(name(), "/contexts:", contexts); }
};

struct Server {
  std::unique_ptr<Engine> engine;
  Clients clients;

  absl::StatusOr<TableStats> Counts() const {
    TBE_ASSIGN_OR_RETURN(const EngineStats stats, engine->Stats());
    return stats.tables[0];
  }
};

double HitRate(const TableStats& before, const TableStats& after) {
  const auto hits = static_cast<double>(after.cache_hits - before.cache_hits);
  return hits / (hits + static_cast<double>(after.fetched_rows - before.fetched_rows));
}

void ReportRate(benchmark::State& state, const Scenario& scenario, double seconds) {
  ReportSeconds(state, seconds);
  state.counters["rows/s"] = scenario.rows() / seconds;
}

// HostTable owns the table, and has a method for each measurement that is made on it.
class HostTable {
 public:
  explicit HostTable(GpuHarness* gpu) : gpu_(gpu) {}
  HostTable(const HostTable&) = delete;
  HostTable& operator=(const HostTable&) = delete;
  ~HostTable() {
    if (pinned_ != nullptr) cudaHostUnregister(memory());
  }

  absl::Status Fill() {
    const double rows = absl::GetFlag(FLAGS_table_gb) * 1e9 / kRowBytes;
    if (!(rows >= kIds && rows <= std::numeric_limits<int32_t>::max())) {
      return InvalidArgument("--table_gb must be from 0.08 to 146");
    }
    rows_ = static_cast<int64_t>(rows);
    TBE_ASSIGN_OR_RETURN(holder_, NewScenario({Op::kSum, false}, HostDevice(), 1, 1));
    return absl::OkStatus();
  }

  absl::Status MeasureRate(const Traffic& traffic, int contexts, benchmark::State& state) {
    TBE_ASSIGN_OR_RETURN(const Server* server, ServerOf(traffic));
    TBE_ASSIGN_OR_RETURN(const auto scenario, NewScenario(traffic, *gpu_));
    TBE_RETURN_IF_ERROR(Serve(*server, *scenario, contexts, 1).status());  // to warm up
    TBE_ASSIGN_OR_RETURN(const TableStats before, server->Counts());
    TBE_ASSIGN_OR_RETURN(const double seconds, Serve(*server, *scenario, contexts, kRounds));
    TBE_ASSIGN_OR_RETURN(const TableStats after, server->Counts());
    for (int i = 1; i <= contexts; ++i) TBE_RETURN_IF_ERROR(scenario->Check(kRequests - i));

    seconds_[traffic.name(contexts)] = seconds;
    ReportRate(state, *scenario, seconds);
    state.counters["fetched/id"] = static_cast<double>(after.fetched_rows - before.fetched_rows) /
                                   (scenario->rows() * kRequests * kRounds);
    if (traffic.cached) {
      state.counters["hit_rate"] = HitRate(before, after);
      const auto uncached = seconds_.find(Traffic{traffic.op, true}.name(contexts));
      if (uncached != seconds_.end()) state.counters["x_uncached"] = uncached->second / seconds;
      state.SetLabel(warmth_);
    }
    return absl::OkStatus();
  }

  absl::Status MeasureSmall(const Traffic& traffic, benchmark::State& state) {
    constexpr int kWarmUp = 50;
    constexpr int kCalls = 1000;
    TBE_ASSIGN_OR_RETURN(const Server* server, ServerOf(traffic));
    TBE_ASSIGN_OR_RETURN(const auto scenario, NewScenario(traffic, *gpu_, 128, kWarmUp + kCalls));
    TBE_RETURN_IF_ERROR(Redraw(*scenario));
    TBE_ASSIGN_OR_RETURN(const Samples latencies,
                         Latencies(*scenario, {server->clients.data(), 1}, kWarmUp,
                                   [](int timed) { return timed < kCalls; }));
    ReportLatency(state, latencies);
    return scenario->Check(kWarmUp + kCalls - 1);
  }

  absl::Status MeasurePinned(const Traffic& traffic, benchmark::State& state) {
    constexpr int kFewRequests = 2;  // Reading pinned memory is slow.
    TBE_RETURN_IF_ERROR(Pin());
    TBE_ASSIGN_OR_RETURN(const auto scenario, NewScenario(traffic, *gpu_, kBags, kFewRequests));
    double gathering = std::numeric_limits<double>::infinity();
    for (int variant = 0; variant < kGatherVariants; ++variant) {
      TBE_ASSIGN_OR_RETURN(const double seconds, GatherPinned(*scenario, variant));
      gathering = std::min(gathering, seconds);
    }

    Table direct = table();
    direct.layout.data = pinned_;
    direct.gpu = gpu_->gpu();
    TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables({direct}));
    TBE_ASSIGN_OR_RETURN(const Server server, NewServer(model, {}));
    TBE_RETURN_IF_ERROR(Serve(server, *scenario, 1, 1).status());  // to warm up
    TBE_ASSIGN_OR_RETURN(const double looking_up, Serve(server, *scenario, 1, 2));

    const double best = std::min(gathering, looking_up);
    ReportRate(state, *scenario, best);
    state.counters["gather_rows/s"] = scenario->rows() / gathering;
    state.counters["engine_rows/s"] = scenario->rows() / looking_up;
    for (const int contexts : {1, 2}) {
      const auto host = seconds_.find(traffic.name(contexts));
      if (host == seconds_.end()) continue;
      state.counters[absl::StrCat("x_host:", contexts)] = best / host->second;
    }
    return scenario->Check(kFewRequests - 1);
  }

  // Times the copy of one request's rows from pinned memory to the GPU.
  absl::Status MeasureCopy(benchmark::State& state) {
    constexpr int64_t kBytes = int64_t{kIds} * kRowBytes;
    TBE_RETURN_IF_ERROR(Pin());
    TBE_ASSIGN_OR_RETURN(const Buffer to, gpu_->Allocate(kBytes));
    Samples seconds;
    for (int i = 0; i < kRequests; ++i) {
      const Clock::time_point start = Clock::now();
      TBE_RETURN_IF_ERROR(gpu_->Copy(to.data(), memory() + i % (rows_ / kIds) * kBytes, kBytes));
      TBE_RETURN_IF_ERROR(gpu_->Finish());
      seconds.push_back(SecondsSince(start));
    }
    ReportSeconds(state, Median(seconds));
    state.counters["rows/s"] = kIds / Median(seconds);
    state.counters["bytes/s"] = kBytes / Median(seconds);
    return absl::OkStatus();
  }

  absl::Status MeasureCpuGather(benchmark::State& state) {
    TBE_ASSIGN_OR_RETURN(const auto scenario,
                         NewScenario({Op::kSum, false}, HostDevice(), kBags, 1));
    CpuOptions options;
    options.threads = absl::GetFlag(FLAGS_threads);
    TBE_ASSIGN_OR_RETURN(const auto engine, CpuEngine::Create(holder_->model(), options));
    TBE_ASSIGN_OR_RETURN(const auto context, engine->NewContext(kLimits));
    const Request& request = scenario->request(0);
    TBE_ASSIGN_OR_RETURN(const Buffer out, Buffer::Allocate(request.indices.size * kRowBytes));
    Samples seconds;
    for (int i = 0; i < kRequests; ++i) {
      TBE_RETURN_IF_ERROR(Redraw(*scenario));
      const Clock::time_point start = Clock::now();
      TBE_RETURN_IF_ERROR(context->GatherPacked(request, {out.data(), out.size()}));
      seconds.push_back(SecondsSince(start));
    }
    ReportRate(state, *scenario, Median(seconds));
    state.SetLabel(engine->description());

    std::vector<uint8_t> expected(kRowBytes);
    for (int64_t i = request.indices.size - 1; i >= 0; i -= 1009) {
      scenario->StoreRow(0, request.indices[i], expected.data());
      if (!std::equal(expected.begin(), expected.end(), out.data() + i * kRowBytes)) {
        return absl::InternalError(absl::StrCat("gathered row ", i, " differs from the table's"));
      }
    }
    return absl::OkStatus();
  }

 private:
  const Table& table() const { return holder_->model().tables()[0]; }
  uint8_t* memory() const { return const_cast<uint8_t*>(table().layout.data); }
  int64_t cache_rows() const { return rows_ / 10; }

  absl::StatusOr<std::unique_ptr<Scenario>> NewScenario(const Traffic& traffic, Device& device,
                                                        int bags = kBags,
                                                        int requests = kRequests) const {
    Workload workload = {traffic.name(), traffic.op, bags, traffic.zipf};
    workload.tables = {{1, rows_, kDim, RowFormat::kInt4, kIdsPerBag}};
    ScenarioOptions options = {requests};
    options.tables_of = holder_.get();
    return Scenario::Create(workload, device, options);
  }

  // The scenarios share one count of rounds, so that none repeats the ids of another.
  absl::Status Redraw(Scenario& scenario) { return scenario.Redraw(++round_); }

  static absl::StatusOr<Server> NewServer(const Model& model, const CudaOptions& options) {
    Server server;
    TBE_ASSIGN_OR_RETURN(server.engine, CudaEngine::Create(model, options));
    TBE_ASSIGN_OR_RETURN(server.clients, NewClients(*server.engine, 2, kLimits));
    return server;
  }

  absl::StatusOr<const Server*> ServerOf(const Traffic& traffic) {
    std::optional<Server>& server = traffic.cached ? cached_ : uncached_;
    if (!server) {
      CudaOptions options;
      options.placement.host_tables = {table().name};
      options.placement.threads = absl::GetFlag(FLAGS_threads);
      if (traffic.cached) options.placement.cache_bytes = cache_rows() * kCacheEntryBytes;
      TBE_ASSIGN_OR_RETURN(Server made, NewServer(holder_->model(), options));
      if (traffic.cached) TBE_RETURN_IF_ERROR(WarmCache(made));
      server.emplace(std::move(made));
    }
    return &*server;
  }

  // Serves requests until twice as many rows as the cache holds have been fetched, and the hit rate
  // has stopped moving.
  absl::Status WarmCache(const Server& server) {
    constexpr double kMaxSeconds = 12;
    constexpr int kWindow = 4;  // rounds
    TBE_ASSIGN_OR_RETURN(const auto scenario, NewScenario({Op::kSum, true}, *gpu_));
    const Clock::time_point start = Clock::now();
    TableStats before;
    double hit_rate = 0;
    bool steady = false;
    int requests = 0;
    while (!steady && SecondsSince(start) < kMaxSeconds) {
      TBE_RETURN_IF_ERROR(Serve(server, *scenario, 2, kWindow).status());
      requests += kWindow * kRequests;
      TBE_ASSIGN_OR_RETURN(const TableStats after, server.Counts());
      const double previous = std::exchange(hit_rate, HitRate(before, after));
      steady = after.fetched_rows >= 2 * cache_rows() && std::abs(hit_rate - previous) < 0.0001;
      before = after;
    }
    warmth_ = absl::StrCat(steady ? "steady" : "NOT STEADY", " after ", requests, " requests");
    return absl::OkStatus();
  }

  // Returns the mean seconds that a request takes. In each round, every context queues its share of
  // the requests and then waits for them.
  absl::StatusOr<double> Serve(const Server& server, Scenario& scenario, int contexts, int rounds) {
    double seconds = 0;
    for (int round = 0; round < rounds; ++round) {
      TBE_RETURN_IF_ERROR(Redraw(scenario));
      const Clock::time_point start = Clock::now();
      TBE_RETURN_IF_ERROR(OnThreads(contexts, [&](int thread) {
        Client& client = *server.clients[thread];
        for (int i = thread; i < scenario.request_count(); i += contexts) {
          TBE_RETURN_IF_ERROR(client.Call(scenario, i));
        }
        return client.Wait();
      }));
      seconds += SecondsSince(start);
    }
    return seconds / (rounds * scenario.request_count());
  }

  absl::Status Pin() {
    constexpr int64_t kPage = 4096;  // gathers read up to 15 bytes past the last row
    if (pinned_ != nullptr) return absl::OkStatus();
    const int64_t bytes = (rows_ * kRowBytes + kPage - 1) / kPage * kPage;
    TBE_RETURN_IF_ERROR(CudaStatus(cudaHostRegister(memory(), bytes, cudaHostRegisterMapped)));
    return CudaStatus(cudaHostGetDevicePointer(reinterpret_cast<void**>(&pinned_), memory(), 0));
  }

  // Times a kernel that only reads the rows from pinned memory. Returns the seconds of the fastest
  // request, because the first one also pays for loading the kernel.
  absl::StatusOr<double> GatherPinned(Scenario& scenario, int variant) {
    TBE_RETURN_IF_ERROR(Redraw(scenario));
    double best = std::numeric_limits<double>::infinity();
    for (int i = 0; i < scenario.request_count(); ++i) {
      Buffer storage;
      TBE_ASSIGN_OR_RETURN(std::vector<Segment> segments, scenario.Segments(i, storage));
      segments[0].table = pinned_;
      const Clock::time_point start = Clock::now();
      LaunchGather(segments.data(), 1, variant, nullptr);
      TBE_RETURN_IF_ERROR(gpu_->Finish());
      best = std::min(best, SecondsSince(start));
    }
    return best;
  }

  GpuHarness* gpu_;  // null if there is none
  int64_t rows_ = 0;
  std::unique_ptr<Scenario> holder_;
  uint8_t* pinned_ = nullptr;  // the GPU's address of the rows
  int round_ = 0;

  std::optional<Server> uncached_;
  std::optional<Server> cached_;
  std::string warmth_;
  // The seconds that a request took, by the name of the benchmark.
  std::map<std::string, double> seconds_;
};

void RegisterOnGpu(HostTable& table) {
  for (Traffic traffic : {Traffic{Op::kSum, false}, {Op::kSum, true}, {Op::kSum, true, true}}) {
    Register(traffic.ids() + "/small", [&table, traffic](benchmark::State& state) {
      return table.MeasureSmall(traffic, state);
    });
    for (const Op op : {Op::kSum, Op::kSequence}) {
      traffic.op = op;
      for (const int contexts : {1, 2}) {
        Register(traffic.name(contexts), [&table, traffic, contexts](benchmark::State& state) {
          return table.MeasureRate(traffic, contexts, state);
        });
      }
    }
  }
  // These benchmarks come last because they pin the table, and those above are meant to run on
  // ordinary memory.
  Register("bulk-copy", [&table](benchmark::State& state) { return table.MeasureCopy(state); });
  for (const bool zipf : {false, true}) {
    for (const Op op : {Op::kSum, Op::kSequence}) {
      const Traffic traffic = {op, zipf};
      Register("pinned/" + traffic.name(), [&table, traffic](benchmark::State& state) {
        return table.MeasurePinned(traffic, state);
      });
    }
  }
}

int Main() {
  const std::unique_ptr<GpuHarness> gpu = GpuHarness::CreateOrSayWhyNot();
  HostTable table(gpu.get());
  if (const absl::Status status = table.Fill(); !status.ok()) {
    std::cerr << status.message() << "\n";
    return 1;
  }
  Register("cpu-gather", [&](benchmark::State& state) { return table.MeasureCpuGather(state); });
  if (gpu != nullptr) RegisterOnGpu(table);
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  return tbe::bench::Main();
}
