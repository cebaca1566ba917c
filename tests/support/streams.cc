#include "tests/support/streams.h"

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdlib>

#include "tests/support/expect_cuda.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

// Streams share eight queues by default, so one that is held up could hold up another.
[[maybe_unused]] const int kMoreQueues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

void Hold(void* data) {
  const std::unique_ptr<std::future<void>> over(static_cast<std::future<void>*>(data));
  if (over->wait_for(std::chrono::seconds(5)) != std::future_status::ready) {
    ADD_FAILURE() << "the host waited for a stream that it should not wait for";
  }
}

}  // namespace

OwnStream::OwnStream(Device device, bool blocking) {
  if (device == Device::kCpu) return;
  cudaStream_t stream = nullptr;
  EXPECT_CUDA(
      cudaStreamCreateWithFlags(&stream, blocking ? cudaStreamDefault : cudaStreamNonBlocking));
  stream_.reset(stream, [](cudaStream_t own) { EXPECT_CUDA(cudaStreamDestroy(own)); });
}

Graph::Graph(Stream stream, absl::FunctionRef<absl::Status()> work) {
  EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  const absl::Status status = work();
  cudaGraph_t captured = nullptr;
  EXPECT_CUDA(cudaStreamEndCapture(stream, &captured));
  Must(status);
  cudaGraphExec_t graph = nullptr;
  EXPECT_CUDA(cudaGraphInstantiateWithFlags(&graph, captured, 0));
  EXPECT_CUDA(cudaGraphDestroy(captured));
  graph_.reset(graph, [](cudaGraphExec_t own) { EXPECT_CUDA(cudaGraphExecDestroy(own)); });
}

void Graph::Replay(Stream stream) const {
  EXPECT_CUDA(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph_.get()), stream));
}

StreamHold::StreamHold(Stream stream) {
  EXPECT_CUDA(cudaLaunchHostFunc(stream, Hold, new std::future<void>(over_.get_future())));
}

void Synchronize(Stream stream) { EXPECT_CUDA(cudaStreamSynchronize(stream)); }

int64_t GpuBytesInUse() {
  size_t free = 0;
  size_t total = 0;
  EXPECT_CUDA(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(total - free);
}

}  // namespace tbe::test
