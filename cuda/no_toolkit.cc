// The GPU engine of a build without the CUDA Toolkit.
#include "tbe/cuda/engine.h"
#include "tbe/cuda/quantize.h"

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

absl::Status QuantizeRowsOnGpu(const FloatRows& /*floats*/, uint8_t* /*out*/,
                               const GpuQuantizeOptions& options) {
  return CudaEngine::CheckDevice(options.device);
}

absl::StatusOr<Table> QuantizeTableOnGpu(absl::string_view /*name*/, const FloatRows& /*floats*/,
                                         const GpuQuantizeOptions& options) {
  return CudaEngine::CheckDevice(options.device);
}

}  // namespace tbe
