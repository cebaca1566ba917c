// A server with an Abseil and a CUDA runtime of its own, which it uses between calls of libtbe.so.
#include <iostream>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "tbe/capi/tbe.h"

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

int main() {
#ifdef WITH_CUDA
  int gpus = 0;
  const bool has_gpu = cudaGetDeviceCount(&gpus) == cudaSuccess;
  if (tbe_check_gpu(0) == TBE_OK && !has_gpu) return 1;
  if ((cudaGetDeviceCount(&gpus) == cudaSuccess) != has_gpu) return 1;
#endif
  constexpr char kPath[] = "missing.tbe";
  tbe_model* model = nullptr;
  const auto code = static_cast<absl::StatusCode>(tbe_model_load(kPath, nullptr, &model));
  if (!absl::StrContains(tbe_last_error(), kPath)) return 1;
  std::cout << absl::Status(code, kPath) << '\n';
  return 0;
}
