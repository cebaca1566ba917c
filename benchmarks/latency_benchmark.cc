// This program measures the latency of small requests on GPU 0, as a server sees it when it makes
// its calls outside a CUDA graph.
//
// - host/... gives the time that a call takes on the host, beside the time to launch an empty
//   kernel.
// - latency/... gives the time from a call until Wait returns. Each stream has its own thread and
//   context, and makes its next call at once. The time shown is the median.
// - from_host/... gives the time of Engine::Pooled with the request in ordinary host memory and the
//   output on the GPU, until the call has returned the GPU's verdict.
// - round_trip/... does the same with the output in ordinary host memory too.
//
// Beside the last two is the time of their bare copies and an empty launch.
#include "benchmarks/support/client.h"
#include "benchmarks/support/gpu_harness.h"
#include "benchmarks/support/gpu_kernels.h"
#include "benchmarks/support/suite.h"
#include "tbe/cuda/engine.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

// This is a multiple of every count of streams, so that no two streams write to the same output.
constexpr int kRequests = 64;

absl::Status MeasureHostTime(const Scenario& scenario, const Engine& engine,
                             benchmark::State& state) {
  constexpr int kRounds = 101;
  // These are too few calls to fill the launch queue, so none of them blocks.
  constexpr int kBurst = 32;
  TBE_ASSIGN_OR_RETURN(const auto client, Client::Create(engine));
  Samples calls;
  Samples launches;
  for (int round = 0; round < kRounds; ++round) {
    Clock::time_point start = Clock::now();
    for (int i = 0; i < kBurst; ++i) TBE_RETURN_IF_ERROR(client->Call(scenario, i));
    calls.push_back(SecondsSince(start) / kBurst);
    TBE_RETURN_IF_ERROR(client->Wait());

    start = Clock::now();
    for (int i = 0; i < kBurst; ++i) LaunchEmpty(client->stream());
    launches.push_back(SecondsSince(start) / kBurst);
    TBE_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(client->stream())));
  }
  const double call = Percentile(calls, 50);
  const double launch = Percentile(launches, 50);
  ReportSeconds(state, call);
  state.counters["empty_launch_us"] = launch * 1e6;
  state.counters["above_us"] = (call - launch) * 1e6;
  return scenario.Check(0);
}

absl::Status MeasureLatency(const Scenario& scenario, const Engine& engine, int streams,
                            benchmark::State& state) {
  constexpr int kWarmUp = 300;
  constexpr int kCalls = 3000;
  TBE_ASSIGN_OR_RETURN(const Clients clients, NewClients(engine, streams));
  TBE_ASSIGN_OR_RETURN(const Samples all, Latencies(scenario, clients, kWarmUp,
                                                    [](int timed) { return timed < kCalls; }));
  ReportLatency(state, all);
  return scenario.Check(kRequests - 1);
}

// A HostRequest is a copy of a scenario's request in ordinary host memory.
struct HostRequest {
  std::vector<int32_t> indices;
  std::vector<int32_t> offsets;
};

// Makes the copies that a lookup from host memory needs, with an empty kernel in its place.
absl::Status CopyBare(const HostRequest& from, const Request& to, const Output& on_gpu,
                      std::vector<uint8_t>& out, Stream stream) {
  const auto copy = [&](const void* target, const void* source, size_t bytes) {
    return CudaStatus(
        cudaMemcpyAsync(const_cast<void*>(target), source, bytes, cudaMemcpyDefault, stream));
  };
  TBE_RETURN_IF_ERROR(copy(to.indices.data, from.indices.data(), to.indices.bytes()));
  TBE_RETURN_IF_ERROR(copy(to.offsets.data, from.offsets.data(), to.offsets.bytes()));
  LaunchEmpty(stream);
  if (!out.empty()) TBE_RETURN_IF_ERROR(copy(out.data(), on_gpu.data, out.size()));
  return CudaStatus(cudaStreamSynchronize(stream));
}

absl::Status MeasureFromHost(GpuHarness& gpu, const Workload& workload, bool round_trip,
                             benchmark::State& state) {
  constexpr int kCalls = 1024;
  TBE_ASSIGN_OR_RETURN(const auto scenario, Scenario::Create(workload, gpu, {kRequests}));
  TBE_ASSIGN_OR_RETURN(const auto engine, CudaEngine::Create(scenario->model()));
  TBE_ASSIGN_OR_RETURN(const auto client, Client::Create(*engine));
  std::vector<HostRequest> requests(kRequests);
  for (int i = 0; i < kRequests; ++i) {
    const Request& request = scenario->request(i);
    requests[i] = {std::vector<int32_t>(request.indices.size),
                   std::vector<int32_t>(request.offsets.size)};
    TBE_RETURN_IF_ERROR(
        gpu.Copy(requests[i].indices.data(), request.indices.data, request.indices.bytes()));
    TBE_RETURN_IF_ERROR(
        gpu.Copy(requests[i].offsets.data(), request.offsets.data, request.offsets.bytes()));
  }
  const Output& last = scenario->output(kRequests - 1);
  std::vector<uint8_t> on_host(round_trip ? last.size * SizeOf(last.type) : 0);
  LookupOptions options;
  if (!round_trip) options.stream = client->stream();
  options.request_on_host = !round_trip;

  Samples calls;
  Samples bare;
  for (int call = 0; call < kCalls; ++call) {
    const int i = call % kRequests;
    Request request = scenario->request(i);
    Output out = scenario->output(i);
    Clock::time_point start = Clock::now();
    TBE_RETURN_IF_ERROR(CopyBare(requests[i], request, out, on_host, client->stream()));
    bare.push_back(SecondsSince(start));

    request.indices = requests[i].indices;
    request.offsets = requests[i].offsets;
    if (round_trip) out.data = on_host.data();
    start = Clock::now();
    TBE_RETURN_IF_ERROR(engine->Pooled(request, out, options));
    calls.push_back(SecondsSince(start));
  }
  ReportLatency(state, calls);
  state.counters["bare_us"] = Median(bare) * 1e6;
  state.counters["x_bare"] = Median(calls) / Median(bare);
  if (round_trip)
    TBE_RETURN_IF_ERROR(gpu.Copy(last.data, on_host.data(), static_cast<int64_t>(on_host.size())));
  return scenario->Check(kRequests - 1);
}

// Measures the latency on that many streams, or the time on the host if `streams` is 0.
absl::Status Measure(GpuHarness& gpu, const char* workload, int streams, benchmark::State& state) {
  TBE_ASSIGN_OR_RETURN(const auto scenario,
                       Scenario::Create(*FindWorkload(workload), gpu, {kRequests}));
  TBE_ASSIGN_OR_RETURN(const auto engine, CudaEngine::Create(scenario->model()));
  return streams == 0 ? MeasureHostTime(*scenario, *engine, state)
                      : MeasureLatency(*scenario, *engine, streams, state);
}

int Main() {
  const auto gpu = GpuHarness::CreateOrSayWhyNot();
  if (gpu == nullptr) return 1;
  for (const char* workload : {"dlrm-v2-small", "seq-int4-one-user"}) {
    for (const int streams : {0, 1, 8}) {
      Register(streams == 0 ? absl::StrCat("host/", workload)
                            : absl::StrCat("latency/", workload, "/streams:", streams),
               [&gpu, workload, streams](benchmark::State& state) {
                 return Measure(*gpu, workload, streams, state);
               });
    }
  }
  Workload ranking = RankingWorkload();
  ranking.expand = false;
  for (const Workload& workload :
       {ranking, *FindWorkload("dlrm-v2-small"), *FindWorkload("mixed-small")}) {
    for (const bool round_trip : {false, true}) {
      Register((round_trip ? "round_trip/" : "from_host/") + workload.name,
               [&gpu, workload, round_trip](benchmark::State& state) {
                 return MeasureFromHost(*gpu, workload, round_trip, state);
               });
    }
  }
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  return benchmark::ReportUnrecognizedArguments(argc, argv) ? 2 : tbe::bench::Main();
}
