// The GPU engine of a build without the CUDA Toolkit.
#include "tbe/cuda/engine.h"

namespace tbe {

absl::Status CudaEngine::CheckDevice(int /*device*/) {
  return absl::UnavailableError("tbe was built without the CUDA Toolkit");
}

absl::StatusOr<std::unique_ptr<CudaEngine>> CudaEngine::Create(const Model& /*model*/,
                                                               const CudaOptions& options) {
  return CheckDevice(options.device);
}

absl::StatusOr<Model> CudaEngine::Upload(const Model& /*model*/, const CudaOptions& options) {
  return CheckDevice(options.device);
}

}  // namespace tbe
