// This program times each workload of workloads.json on the CPU, with FP32 output. It needs no
// other library, so it is the quick way to measure a machine or a change. It times the ranking
// request twice, with and without a copy of the user's rows for each candidate.
//
// Beside each lookup it times the floor, which is a loop that only moves the same bytes. In that
// loop the same threads touch each cache line of the same rows, prefetching into L1 or L2,
// whichever is faster, and fill the output with memset. A figure is the median of nine rounds over
// different requests, in which the lookup and the floor take turns.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "benchmarks/support/cpu_floor.h"
#include "benchmarks/support/suite.h"
#include "benchmarks/support/timing.h"
#include "tbe/cpu/engine.h"
#include "tbe/status_macros.h"

ABSL_FLAG(int, threads, 1, "Threads for one lookup; 0 means one for each usable core.");
ABSL_FLAG(std::string, target, "", "The instruction set; empty for the best.");
ABSL_FLAG(int64_t, max_table_mib, 2048, "A workload with larger tables gets fewer rows.");

namespace tbe::bench {
namespace {

constexpr int kRounds = 9;

template <typename Call>
double SecondsOf(const Call& call) {
  const Clock::time_point start = Clock::now();
  call();
  return SecondsSince(start);
}

absl::StatusOr<double> FloorSeconds(const Scenario& scenario, int i, Executor& pool, int variant) {
  Buffer storage;
  TBE_ASSIGN_OR_RETURN(const std::vector<Segment> segments, scenario.Segments(i, storage));
  const Output& out = scenario.output(i);
  return SecondsOf(
      [&] { MoveBytes(pool, segments, out.data, out.size * SizeOf(out.type), variant); });
}

absl::Status Measure(const Workload& full, benchmark::State& state) {
  const Workload workload = Shrink(full, absl::GetFlag(FLAGS_max_table_mib) << 20);
  TBE_ASSIGN_OR_RETURN(const auto scenario,
                       Scenario::Create(workload, HostDevice(), {kRounds, FloatType::kF32, true}));
  CpuOptions options;
  options.target = absl::GetFlag(FLAGS_target);
  TBE_ASSIGN_OR_RETURN(options.executor, NewThreadPool(absl::GetFlag(FLAGS_threads)));
  TBE_ASSIGN_OR_RETURN(const auto engine, CpuEngine::Create(scenario->model(), options));
  TBE_ASSIGN_OR_RETURN(const auto context, engine->NewContext(scenario->context_options()));

  std::vector<double> lookups(kRounds);
  std::vector<double> into_l1(kRounds);
  std::vector<double> into_l2(kRounds);
  Executor& pool = *options.executor;
  for (int i = 0; i < kRounds; ++i) {
    // The three timings use different requests, so that none finds its rows already cached by
    // another.
    TBE_ASSIGN_OR_RETURN(into_l1[i], FloorSeconds(*scenario, (i + 3) % kRounds, pool, 0));
    TBE_ASSIGN_OR_RETURN(into_l2[i], FloorSeconds(*scenario, (i + 6) % kRounds, pool, 1));
    absl::Status status;
    lookups[i] = SecondsOf([&] { status = scenario->Run(*context, i); });
    TBE_RETURN_IF_ERROR(status);
  }
  TBE_RETURN_IF_ERROR(scenario->Check(kRounds - 1));
  Report(state, *scenario, Median(lookups), std::min(Median(into_l1), Median(into_l2)));
  state.SetLabel(
      absl::StrCat(engine->description(), ", ", TableBytes(workload) >> 20, " MiB of tables"));
  return absl::OkStatus();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  std::vector<tbe::bench::Workload> workloads = tbe::bench::Workloads();
  workloads.insert(workloads.end(), 2, tbe::bench::RankingWorkload());
  workloads.back().name += "-unexpanded";
  workloads.back().expand = false;
  for (const tbe::bench::Workload& workload : workloads) {
    tbe::bench::Register(workload.name, [&](benchmark::State& state) {
      return tbe::bench::Measure(workload, state);
    });
  }
  return tbe::bench::RunRegistered();
}
