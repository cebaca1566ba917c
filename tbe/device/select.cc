#include "tbe/device/select.h"

#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/log.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

using EngineOr = absl::StatusOr<std::unique_ptr<Engine>>;

std::optional<int> GpuNamed(absl::string_view device) {
  if (device == "cuda") return 0;
  int gpu = 0;
  if (absl::ConsumePrefix(&device, "cuda:") && absl::SimpleAtoi(device, &gpu) && gpu >= 0)
    return gpu;
  return std::nullopt;
}

EngineOr CreateOnCpu(const Model& model, const DeviceOptions& options) {
  return CpuEngine::Create(
      model, {options, options.threads, options.executor, options.target, options.cpu_allocator});
}

EngineOr CreateOnGpu(const Model& model, int gpu, const DeviceOptions& options) {
  const PlacementOptions placement = {options.host_tables,     options.gpu_budget_bytes,
                                      options.gpu_cache_bytes, options.threads,
                                      options.executor,        options.cpu_allocator};
  return CudaEngine::Create(model, {options, gpu, options.gpu_allocator, placement});
}

EngineOr CreateOnEither(const Model& model, const DeviceOptions& options) {
  EngineOr engine = CreateOnGpu(model, 0, options);
  std::string why = "it is usable and holds the model";
  if (absl::IsUnavailable(engine.status()) || absl::IsResourceExhausted(engine.status())) {
    why = std::string(engine.status().message());
    engine = CreateOnCpu(model, options);
  }
  if (engine.ok()) {
    Log(options.log, absl::StrCat("device auto picked ", (*engine)->description(), ": ", why));
  }
  return engine;
}

}  // namespace

bool IsDeviceName(absl::string_view device) {
  return device == "cpu" || device == "auto" || GpuNamed(device).has_value();
}

EngineOr CreateEngine(const Model& model, absl::string_view device, const DeviceOptions& options) {
  return CatchExceptions([&]() -> EngineOr {
    if (device == "cpu") return CreateOnCpu(model, options);
    if (device == "auto") return CreateOnEither(model, options);
    if (const std::optional<int> gpu = GpuNamed(device)) return CreateOnGpu(model, *gpu, options);
    return InvalidArgument("unknown device ", Quoted(device), ": use cpu, cuda, cuda:N or auto");
  });
}

}  // namespace tbe
