// GpuHarness times lookups and kernels on GPU 0, all by the same method. Set a workload up once,
// and then time any number of engines or kernels on it:
//
//   auto gpu = GpuHarness::Create();
//   auto scenario = Scenario::Create(*FindWorkload("pool-int4"), **gpu);
//   auto engine = CudaEngine::Create((*scenario)->model());
//   auto context = (*engine)->NewContext((*scenario)->context_options());
//   absl::StatusOr<double> seconds = (*gpu)->TimeAndCheck(**scenario, **context);
//   absl::StatusOr<double> floor = (*gpu)->Floor(**scenario);
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "benchmarks/support/device.h"
#include "benchmarks/support/scenario.h"

namespace tbe::bench {

absl::Status CudaStatus(cudaError_t error);

class GpuHarness final : public Device {
 public:
  using Enqueue = absl::FunctionRef<absl::Status(int call, cudaStream_t stream)>;

  static absl::StatusOr<std::unique_ptr<GpuHarness>> Create();

  // Returns null if there is no usable GPU, after printing the reason to standard error.
  static std::unique_ptr<GpuHarness> CreateOrSayWhyNot();

  ~GpuHarness() override;

  // Returns the seconds that one call takes. Calls 0 to `calls - 1` are captured in one graph, and
  // the figure comes from the median of nine replays, with the L2 cache flushed before each.
  absl::StatusOr<double> Time(int calls, Enqueue enqueue);

  // Times the scenario's lookups. Fails if they report a fault, or write other bits than the
  // reference.
  absl::StatusOr<double> TimeAndCheck(const Scenario& scenario, Context& context);

  // Returns the floor of the scenario's lookups, in seconds. That is the time of a kernel that only
  // reads the same rows, plus the time to write the output at copy bandwidth. Rows to dequantize
  // are consecutive, so they count at copy bandwidth too.
  absl::StatusOr<double> Floor(const Scenario& scenario);

  // Returns the bytes a second that a copy within the GPU moves, counting both reads and writes.
  double copy_bandwidth() const { return copy_bandwidth_; }

  std::optional<int> gpu() const override { return 0; }
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override;
  void FillRows(const RandomRows& source, int64_t rows, uint8_t* to) override;
  void FillIds(const IdSource& source, int64_t count, int32_t* to) override;
  absl::Status Copy(void* to, const void* from, int64_t bytes) override;
  absl::Status Finish() override;

 private:
  static constexpr int kReplays = 9;

  GpuHarness() = default;
  absl::Status MeasureCopyBandwidth();
  absl::StatusOr<double> MedianSeconds(absl::FunctionRef<cudaError_t()> enqueue);

  cudaStream_t stream_ = nullptr;
  std::array<cudaEvent_t, kReplays> starts_ = {};
  std::array<cudaEvent_t, kReplays> stops_ = {};
  Buffer flush_;
  double copy_bandwidth_ = 0;
};

}  // namespace tbe::bench
