// This program keeps its request and its output in GPU memory, and looks up on a CUDA stream of its
// own, as a server does whose next layers run on the GPU.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <iostream>
#include <vector>

#include "tbe/status_macros.h"
#include "tbe/tbe.h"

namespace {

absl::Status Cuda(cudaError_t error) {
  return error == cudaSuccess ? absl::OkStatus() : absl::InternalError(cudaGetErrorString(error));
}

absl::Status Run() {
  const std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};
  TBE_ASSIGN_OR_RETURN(auto table, tbe::QuantizeTable("items", {floats.data(), 3, 4}));
  TBE_ASSIGN_OR_RETURN(auto model, tbe::Model::FromTables({table}));
  TBE_ASSIGN_OR_RETURN(auto engine, tbe::CreateEngine(model, "cuda"));

  // A server makes these once for each of its threads. Memory from cudaMalloc would do as well.
  cudaStream_t stream = nullptr;
  TBE_RETURN_IF_ERROR(Cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  TBE_ASSIGN_OR_RETURN(auto context, engine->NewContext());
  TBE_ASSIGN_OR_RETURN(tbe::Buffer input, engine->Allocate(6 * sizeof(int32_t)));
  TBE_ASSIGN_OR_RETURN(tbe::Buffer output, engine->Allocate(8 * sizeof(float)));

  // The three ids and the three offsets travel to the GPU in one copy.
  const std::vector<int32_t> message = {0, 1, 2, 0, 2, 3};
  TBE_RETURN_IF_ERROR(
      Cuda(cudaMemcpyAsync(input.data(), message.data(), input.size(), cudaMemcpyDefault, stream)));
  const auto* sent = reinterpret_cast<const int32_t*>(input.data());
  const tbe::Request request = {{sent, 3}, {sent + 3, 3}};

  // This only queues the lookup. Later work on the stream can read its output.
  TBE_RETURN_IF_ERROR(context->Pooled(request, {output.data(), 8, tbe::FloatType::kF32}, stream));
  std::vector<float> sums(8);
  TBE_RETURN_IF_ERROR(
      Cuda(cudaMemcpyAsync(sums.data(), output.data(), output.size(), cudaMemcpyDefault, stream)));

  // The GPU checks the ids and offsets, so it is Wait that reports a bad one.
  TBE_RETURN_IF_ERROR(context->Wait(stream));
  for (float sum : sums) std::cout << sum << ' ';  // 15 1 5 19 5 15 0 6
  std::cout << '\n';
  return Cuda(cudaStreamDestroy(stream));
}

}  // namespace

int main() {
  const absl::Status status = Run();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
