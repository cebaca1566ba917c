// Every workload on GPU 0, with FP16 output. gpu_harness.h has the method.
#include <iostream>

#include "absl/strings/str_format.h"
#include "benchmarks/gpu_harness.h"
#include "benchmarks/suite.h"
#include "tbe/cuda/engine.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

absl::Status Measure(GpuHarness& gpu, const Workload& workload, benchmark::State& state) {
  TBE_ASSIGN_OR_RETURN(const auto scenario, Scenario::Create(workload, gpu));
  TBE_ASSIGN_OR_RETURN(const double floor, gpu.Floor(*scenario));
  TBE_ASSIGN_OR_RETURN(const auto engine, CudaEngine::Create(scenario->model()));
  TBE_ASSIGN_OR_RETURN(const auto context, engine->NewContext(scenario->context_options()));
  TBE_ASSIGN_OR_RETURN(const double seconds, gpu.TimeAndCheck(*scenario, *context));
  Report(state, *scenario, seconds, floor);
  return absl::OkStatus();
}

int Main() {
  const auto gpu = GpuHarness::Create();
  if (!gpu.ok()) {
    std::cerr << "no usable GPU: " << gpu.status().message() << "\n";
    return 1;
  }
  cudaDeviceProp properties = {};
  cudaGetDeviceProperties(&properties, 0);
  benchmark::AddCustomContext("gpu", properties.name);
  benchmark::AddCustomContext("copy",
                              absl::StrFormat("%.2f TB/s", (*gpu)->copy_bandwidth() / 1e12));
  for (const Workload& workload : Workloads()) {
    Register(workload.name,
             [&](benchmark::State& state) { return Measure(**gpu, workload, state); });
  }
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  return benchmark::ReportUnrecognizedArguments(argc, argv) ? 2 : tbe::bench::Main();
}
