// The GPU engine and the client of a cluster are optional parts of a program. This file gives their
// entry points weak definitions, which say that the part is missing. A program that links //:cuda
// or //:valkey gets the real definitions instead, because those targets are always linked whole.
#include "tbe/cuda/engine.h"
#include "tbe/cuda/quantize.h"
#include "tbe/internal/file/address.h"
#include "tbe/valkey/publish.h"

namespace tbe {
namespace {

// The message leaves out the address, which might hold a password.
absl::Status NoClient() {
  return absl::UnimplementedError(
      "an address needs the client of a cluster, and this program has no client: "
      "link //:valkey, or libtbe_valkey.so");
}

}  // namespace

[[gnu::weak]] absl::Status CudaEngine::CheckDevice(int /*device*/) {
  return absl::UnavailableError(
      "tbe was built without the CUDA Toolkit, or the program does not link //:cuda");
}

[[gnu::weak]] absl::StatusOr<std::unique_ptr<CudaEngine>> CudaEngine::Create(const Model&,
                                                                             const CudaOptions&) {
  return CheckDevice();
}

[[gnu::weak]] absl::StatusOr<Model> CudaEngine::Upload(const Model&, const CudaOptions&) {
  return CheckDevice();
}

[[gnu::weak]] absl::Status QuantizeRowsOnGpu(const FloatRows&, uint8_t*,
                                             const GpuQuantizeOptions&) {
  return CudaEngine::CheckDevice();
}

[[gnu::weak]] absl::StatusOr<Table> QuantizeTableOnGpu(absl::string_view, const FloatRows&,
                                                       const GpuQuantizeOptions&) {
  return CudaEngine::CheckDevice();
}

[[gnu::weak]] absl::StatusOr<Model> OpenAddress(const std::string&, const LoadOptions&) {
  return NoClient();
}

[[gnu::weak]] absl::StatusOr<PublishReport> Publish(const Model&, const std::string&,
                                                    const PublishOptions&) {
  return NoClient();
}

[[gnu::weak]] absl::Status Unpublish(const std::string&, const PublishOptions&) {
  return NoClient();
}

}  // namespace tbe
