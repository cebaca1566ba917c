// What a server that makes small calls outside a graph sees on GPU 0:
//
// - host/...: the host time of a call, beside that of launching an empty kernel.
// - latency/...: from the call to the return of Wait. Each stream has a thread and a context, and
//   makes its next call at once. The time shown is p50.
#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>
#include <vector>

#include "benchmarks/gpu_harness.h"
#include "benchmarks/gpu_kernels.h"
#include "benchmarks/suite.h"
#include "tbe/cuda/engine.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

constexpr int kRequests =
    64;  // a multiple of every count of streams, so that none shares an output

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double Percentile(Samples samples, size_t percent) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() * percent / 100];
}

// A context with a stream of its own.
class Client {
 public:
  static absl::StatusOr<std::unique_ptr<Client>> Create(const Engine& engine) {
    auto client = std::make_unique<Client>();
    TBE_ASSIGN_OR_RETURN(client->context_, engine.NewContext());
    TBE_RETURN_IF_ERROR(
        CudaStatus(cudaStreamCreateWithFlags(&client->stream_, cudaStreamNonBlocking)));
    return client;
  }

  ~Client() {
    context_.reset();
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  absl::Status Call(const Scenario& scenario, int i) {
    return scenario.Run(*context_, i % kRequests, stream_);
  }
  absl::Status Wait() { return context_->Wait(); }
  cudaStream_t stream() const { return stream_; }

 private:
  std::unique_ptr<Context> context_;
  cudaStream_t stream_ = nullptr;
};

absl::Status MeasureHostTime(const Scenario& scenario, const Engine& engine,
                             benchmark::State& state) {
  constexpr int kRounds = 101;
  constexpr int kBurst = 32;  // far too few to fill the launch queue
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

absl::StatusOr<Samples> Serve(const Scenario& scenario, Client& client, int first, int step) {
  constexpr int kWarmUp = 300;
  constexpr int kCalls = 3000;
  Samples samples;
  samples.reserve(kCalls);
  for (int i = 0; i < kWarmUp + kCalls; ++i) {
    const Clock::time_point start = Clock::now();
    TBE_RETURN_IF_ERROR(client.Call(scenario, first + i * step));
    TBE_RETURN_IF_ERROR(client.Wait());
    if (i >= kWarmUp) samples.push_back(SecondsSince(start));
  }
  return samples;
}

absl::Status MeasureLatency(const Scenario& scenario, const Engine& engine, int streams,
                            benchmark::State& state) {
  std::vector<std::unique_ptr<Client>> clients(streams);
  for (auto& client : clients) {
    TBE_ASSIGN_OR_RETURN(client, Client::Create(engine));
  }
  std::vector<std::future<absl::StatusOr<Samples>>> threads(streams);
  for (int i = 0; i < streams; ++i) {
    threads[i] =
        std::async(std::launch::async, [&, i] { return Serve(scenario, *clients[i], i, streams); });
  }
  Samples all;
  for (auto& thread : threads) {
    TBE_ASSIGN_OR_RETURN(const Samples samples, thread.get());
    all.insert(all.end(), samples.begin(), samples.end());
  }
  ReportSeconds(state, Percentile(all, 50));
  state.counters["p50_us"] = Percentile(all, 50) * 1e6;
  state.counters["p99_us"] = Percentile(all, 99) * 1e6;
  return scenario.Check(kRequests - 1);
}

// No streams means the host time.
absl::Status Measure(GpuHarness& gpu, const char* workload, int streams, benchmark::State& state) {
  TBE_ASSIGN_OR_RETURN(const auto scenario,
                       Scenario::Create(*FindWorkload(workload), gpu, {kRequests}));
  TBE_ASSIGN_OR_RETURN(const auto engine, CudaEngine::Create(scenario->model()));
  return streams == 0 ? MeasureHostTime(*scenario, *engine, state)
                      : MeasureLatency(*scenario, *engine, streams, state);
}

int Main() {
  const auto gpu = GpuHarness::Create();
  if (!gpu.ok()) {
    std::cerr << "no usable GPU: " << gpu.status().message() << "\n";
    return 1;
  }
  for (const char* workload : {"dlrm-v2-small", "seq-int4-one-user"}) {
    for (const int streams : {0, 1, 8}) {
      Register(streams == 0 ? absl::StrCat("host/", workload)
                            : absl::StrCat("latency/", workload, "/streams:", streams),
               [&gpu, workload, streams](benchmark::State& state) {
                 return Measure(**gpu, workload, streams, state);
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
