// This file implements GpuHarness, which times work on GPU 0 by replaying CUDA graphs.
#include "benchmarks/support/gpu_harness.h"

#include <algorithm>
#include <iostream>
#include <limits>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "benchmarks/support/gpu_kernels.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

// Writing this many bytes flushes any L2 cache. It also takes long enough to hide the launch that
// follows.
constexpr int64_t kFlushBytes = int64_t{512} << 20;

class GpuAllocator final : public Allocator {
 public:
  void* Allocate(int64_t bytes) override {
    void* data = nullptr;
    if (cudaMalloc(&data, bytes) != cudaSuccess) cudaGetLastError();
    return data;
  }
  void Free(void* data, int64_t /*bytes*/) override { cudaFree(data); }
};

}  // namespace

absl::Status CudaStatus(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // so that the next workload does not inherit it
  return absl::InternalError(absl::StrCat("CUDA: ", cudaGetErrorString(error)));
}

absl::StatusOr<std::unique_ptr<GpuHarness>> GpuHarness::Create() {
  std::unique_ptr<GpuHarness> gpu(new GpuHarness);
  TBE_RETURN_IF_ERROR(CudaStatus(cudaStreamCreateWithFlags(&gpu->stream_, cudaStreamNonBlocking)));
  for (int i = 0; i < kReplays; ++i) {
    TBE_RETURN_IF_ERROR(CudaStatus(cudaEventCreate(&gpu->starts_[i])));
    TBE_RETURN_IF_ERROR(CudaStatus(cudaEventCreate(&gpu->stops_[i])));
  }
  TBE_ASSIGN_OR_RETURN(gpu->flush_, gpu->Allocate(kFlushBytes));
  TBE_RETURN_IF_ERROR(gpu->MeasureCopyBandwidth());
  return gpu;
}

std::unique_ptr<GpuHarness> GpuHarness::CreateOrSayWhyNot() {
  auto gpu = Create();
  if (gpu.ok()) return *std::move(gpu);
  std::cerr << "no usable GPU: " << gpu.status().message() << "\n";
  return nullptr;
}

GpuHarness::~GpuHarness() {
  for (const auto& events : {starts_, stops_}) {
    for (cudaEvent_t event : events) {
      if (event != nullptr) cudaEventDestroy(event);
    }
  }
  if (stream_ != nullptr) cudaStreamDestroy(stream_);
}

absl::Status GpuHarness::MeasureCopyBandwidth() {
  constexpr int64_t kBytes = int64_t{2} << 30;
  TBE_ASSIGN_OR_RETURN(const Buffer both, Allocate(2 * kBytes));
  const auto copy = [&] {
    return cudaMemcpyAsync(both.data(), both.data() + kBytes, kBytes, cudaMemcpyDeviceToDevice,
                           stream_);
  };
  for (int round = 0; round < 5; ++round) {  // an idle GPU raises its clocks meanwhile
    TBE_ASSIGN_OR_RETURN(const double seconds, MedianSeconds(copy));
    copy_bandwidth_ = std::max(copy_bandwidth_, 2 * kBytes / seconds);
  }
  return absl::OkStatus();
}

absl::StatusOr<double> GpuHarness::MedianSeconds(absl::FunctionRef<cudaError_t()> enqueue) {
  TBE_RETURN_IF_ERROR(CudaStatus(enqueue()));  // to warm up
  for (int i = 0; i < kReplays; ++i) {
    TBE_RETURN_IF_ERROR(CudaStatus(cudaMemsetAsync(flush_.data(), 0, flush_.size(), stream_)));
    TBE_RETURN_IF_ERROR(CudaStatus(cudaEventRecord(starts_[i], stream_)));
    TBE_RETURN_IF_ERROR(CudaStatus(enqueue()));
    TBE_RETURN_IF_ERROR(CudaStatus(cudaEventRecord(stops_[i], stream_)));
  }
  TBE_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(stream_)));
  std::array<float, kReplays> milliseconds = {};
  for (int i = 0; i < kReplays; ++i) {
    TBE_RETURN_IF_ERROR(CudaStatus(cudaEventElapsedTime(&milliseconds[i], starts_[i], stops_[i])));
  }
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[kReplays / 2] * 1e-3;
}

absl::StatusOr<double> GpuHarness::Time(int calls, Enqueue enqueue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  const absl::Cleanup destroy = [&] {
    if (replay != nullptr) cudaGraphExecDestroy(replay);
    if (graph != nullptr) cudaGraphDestroy(graph);
  };
  TBE_RETURN_IF_ERROR(CudaStatus(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal)));
  absl::Status status;
  for (int i = 0; i < calls && status.ok(); ++i) status = enqueue(i, stream_);
  status.Update(CudaStatus(cudaGetLastError()));
  status.Update(CudaStatus(cudaStreamEndCapture(stream_, &graph)));
  TBE_RETURN_IF_ERROR(status);
  TBE_RETURN_IF_ERROR(CudaStatus(cudaGraphInstantiate(&replay, graph, 0)));
  TBE_ASSIGN_OR_RETURN(const double seconds,
                       MedianSeconds([&] { return cudaGraphLaunch(replay, stream_); }));
  return seconds / calls;
}

absl::StatusOr<double> GpuHarness::TimeAndCheck(const Scenario& scenario, Context& context) {
  const auto run = [&](int i, cudaStream_t stream) { return scenario.Run(context, i, stream); };
  TBE_RETURN_IF_ERROR(scenario.SpoilOutputs());
  TBE_ASSIGN_OR_RETURN(const double seconds, Time(scenario.request_count(), run));
  TBE_RETURN_IF_ERROR(context.Wait(stream_));
  TBE_RETURN_IF_ERROR(scenario.Check(scenario.request_count() - 1));
  return seconds;
}

absl::StatusOr<double> GpuHarness::Floor(const Scenario& scenario) {
  const double writing = scenario.output_bytes() / copy_bandwidth_;
  if (scenario.workload().op == Op::kDequantize) {
    return writing + scenario.row_bytes() / copy_bandwidth_;
  }
  const int calls = scenario.request_count();
  std::vector<Buffer> storage(calls);
  std::vector<std::vector<Segment>> segments(calls);
  for (int i = 0; i < calls; ++i) {
    TBE_ASSIGN_OR_RETURN(segments[i], scenario.Segments(i, storage[i]));
  }
  double gathering = std::numeric_limits<double>::infinity();
  for (int variant = 0; variant < kGatherVariants; ++variant) {
    const auto gather = [&](int i, cudaStream_t stream) {
      LaunchGather(segments[i].data(), static_cast<int>(segments[i].size()), variant, stream);
      return absl::OkStatus();
    };
    TBE_ASSIGN_OR_RETURN(const double seconds, Time(calls, gather));
    gathering = std::min(gathering, seconds);
  }
  return gathering + writing;
}

absl::StatusOr<Buffer> GpuHarness::Allocate(int64_t bytes) {
  return Buffer::Allocate(bytes, std::make_shared<GpuAllocator>());
}

void GpuHarness::FillRows(const RandomRows& source, int64_t rows, uint8_t* to) {
  LaunchFillRows(source, rows, to);
}

void GpuHarness::FillIds(const IdSource& source, int64_t count, int32_t* to) {
  LaunchFillIds(source, count, to);
}

absl::Status GpuHarness::Copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return CudaStatus(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

absl::Status GpuHarness::Finish() {
  TBE_RETURN_IF_ERROR(CudaStatus(cudaGetLastError()));
  return CudaStatus(cudaDeviceSynchronize());
}

}  // namespace tbe::bench
