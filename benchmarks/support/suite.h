// These functions register benchmarks with Google Benchmark and report their results. The programs
// take their own timings, and use that library to filter and print them.
#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "benchmark/benchmark.h"
#include "benchmarks/support/scenario.h"
#include "benchmarks/support/timing.h"

namespace tbe::bench {

// Registers a benchmark of one iteration, which `measure` times by a method of its own. A failure
// is shown in its line, and the other benchmarks still run.
void Register(const std::string& name, std::function<absl::Status(benchmark::State&)> measure);

void ReportSeconds(benchmark::State& state, double seconds);

// Reports p50 and p99 of the latencies. The time shown is p50.
void ReportLatency(benchmark::State& state, const Samples& latencies);

// Reports the time of a call with its rows a second, its bytes a second (rows read and output
// written), the floor, and the time over the floor.
void Report(benchmark::State& state, const Scenario& scenario, double seconds, double floor);

// Returns the exit status: 1 if a benchmark failed.
int RunRegistered();

}  // namespace tbe::bench
