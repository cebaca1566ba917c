// This file implements the reporting through Google Benchmark that suite.h declares.
#include "benchmarks/support/suite.h"

#include <utility>

namespace tbe::bench {
namespace {

bool failed = false;

}  // namespace

void Register(const std::string& name, std::function<absl::Status(benchmark::State&)> measure) {
  const auto run = [measure = std::move(measure)](benchmark::State& state) {
    if (const absl::Status status = measure(state); !status.ok()) {
      state.SkipWithError(status.ToString());
      failed = true;
    }
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns it.
  auto* registered = benchmark::RegisterBenchmark(name, run);
  registered->Iterations(1)->UseManualTime()->Unit(benchmark::kMicrosecond);
}

void ReportSeconds(benchmark::State& state, double seconds) {
  while (state.KeepRunning()) state.SetIterationTime(seconds);
}

void ReportLatency(benchmark::State& state, const Samples& latencies) {
  ReportSeconds(state, Median(latencies));
  state.counters["p50_us"] = Median(latencies) * 1e6;
  state.counters["p99_us"] = Percentile(latencies, 99) * 1e6;
}

void Report(benchmark::State& state, const Scenario& scenario, double seconds, double floor) {
  ReportSeconds(state, seconds);
  state.counters["rows/s"] = scenario.rows() / seconds;
  state.counters["bytes/s"] = (scenario.row_bytes() + scenario.output_bytes()) / seconds;
  state.counters["floor_us"] = floor * 1e6;
  state.counters["x_floor"] = seconds / floor;
}

int RunRegistered() {
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return failed ? 1 : 0;
}

}  // namespace tbe::bench
