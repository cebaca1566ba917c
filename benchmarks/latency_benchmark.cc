// This program measures the latency of small requests on GPU 0, as a server sees it when it makes
// its calls outside a CUDA graph.
//
// - host/... gives the time that a call takes on the host, beside the time to launch an empty
//   kernel.
// - latency/... gives the time from a call until Wait returns. Each stream has its own thread and
//   context, and makes its next call at once. The time shown is the median.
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
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  return benchmark::ReportUnrecognizedArguments(argc, argv) ? 2 : tbe::bench::Main();
}
