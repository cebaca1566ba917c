// This program times each workload of workloads.json on GPU 0, with FP16 output unless its name
// says otherwise, and then the GPU's quantizer. It needs no other library, so it is the quick way
// to measure a GPU or a change. support/gpu_harness.h describes how the lookups are timed.
#include <algorithm>
#include <array>
#include <chrono>

#include "absl/strings/str_format.h"
#include "benchmarks/support/gpu_harness.h"
#include "benchmarks/support/suite.h"
#include "tbe/cuda/engine.h"
#include "tbe/cuda/quantize.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

absl::Status Measure(GpuHarness& gpu, const Workload& workload, FloatType type,
                     benchmark::State& state) {
  ScenarioOptions options;
  options.output_type = type;
  TBE_ASSIGN_OR_RETURN(const auto scenario, Scenario::Create(workload, gpu, options));
  TBE_ASSIGN_OR_RETURN(const double floor, gpu.Floor(*scenario));
  TBE_ASSIGN_OR_RETURN(const auto engine, CudaEngine::Create(scenario->model()));
  TBE_ASSIGN_OR_RETURN(const auto context, engine->NewContext(scenario->context_options()));
  TBE_ASSIGN_OR_RETURN(const double seconds, gpu.TimeAndCheck(*scenario, *context));
  Report(state, *scenario, seconds, floor);
  return absl::OkStatus();
}

void RegisterLookup(GpuHarness& gpu, const Workload& workload, const char* suffix = "",
                    FloatType type = FloatType::kF16) {
  Register(workload.name + suffix, [&gpu, workload, type](benchmark::State& state) {
    return Measure(gpu, workload, type, state);
  });
}

// Times whole calls of the quantizer on 8 GiB of floats. The bandwidth that it reports counts both
// the bytes read and the bytes written.
absl::Status MeasureQuantizer(GpuHarness& gpu, RowFormat from, FloatType type, int dim,
                              RowFormat format, benchmark::State& state) {
  const int64_t rows = (int64_t{8} << 30) / RowBytes(from, dim);
  TBE_ASSIGN_OR_RETURN(const Buffer floats, gpu.Allocate(rows * RowBytes(from, dim)));
  TBE_ASSIGN_OR_RETURN(const Buffer packed, gpu.Allocate(rows * RowBytes(format, dim)));
  gpu.FillRows({from, RowBytes(from, dim), 1}, rows, floats.data());
  TBE_RETURN_IF_ERROR(gpu.Finish());
  std::array<double, 9> seconds = {};
  for (double& time : seconds) {
    const auto start = std::chrono::steady_clock::now();
    TBE_RETURN_IF_ERROR(
        QuantizeRowsOnGpu({floats.data(), rows, dim, type}, packed.data(), {format}));
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(seconds.begin(), seconds.end());
  const double median = seconds[seconds.size() / 2];
  ReportSeconds(state, median);
  state.counters["of_copy_bandwidth"] =
      static_cast<double>(floats.size() + packed.size()) / median / gpu.copy_bandwidth();
  return absl::OkStatus();
}

void RegisterQuantizer(GpuHarness& gpu, RowFormat from, FloatType type) {
  for (const RowFormat format : {RowFormat::kInt4, RowFormat::kInt8}) {
    for (const int dim : {32, 128, 1024}) {
      Register(
          absl::StrFormat("quantize/%s-%s/dim:%d", TraitsOf(from).name, TraitsOf(format).name, dim),
          [=, &gpu](benchmark::State& state) {
            return MeasureQuantizer(gpu, from, type, dim, format, state);
          });
    }
  }
}

int Main() {
  const auto gpu = GpuHarness::CreateOrSayWhyNot();
  if (gpu == nullptr) return 1;
  cudaDeviceProp properties = {};
  cudaGetDeviceProperties(&properties, 0);
  benchmark::AddCustomContext("gpu", properties.name);
  benchmark::AddCustomContext("copy", absl::StrFormat("%.2f TB/s", gpu->copy_bandwidth() / 1e12));
  for (const Workload& workload : Workloads()) {
    RegisterLookup(*gpu, workload);
    if (workload.op == Op::kSequence) RegisterLookup(*gpu, workload, "/fp8", FloatType::kF8);
  }
  Workload ranking = RankingWorkload();
  RegisterLookup(*gpu, ranking, "/expanded");
  ranking.expand = false;
  RegisterLookup(*gpu, ranking, "/compact");
  RegisterQuantizer(*gpu, RowFormat::kFp32, FloatType::kF32);
  RegisterQuantizer(*gpu, RowFormat::kBf16, FloatType::kBf16);
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  return benchmark::ReportUnrecognizedArguments(argc, argv) ? 2 : tbe::bench::Main();
}
