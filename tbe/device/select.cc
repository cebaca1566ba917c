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
  CpuOptions cpu = {options};
  cpu.threads = options.threads;
  cpu.executor = options.executor;
  cpu.target = options.target;
  cpu.allocator = options.cpu_allocator;
  return CpuEngine::Create(model, cpu);
}

EngineOr CreateOnGpu(const Model& model, int gpu, const DeviceOptions& options) {
  CudaOptions cuda = {options, gpu, options.gpu_allocator};
  cuda.placement.host_tables = options.host_tables;
  cuda.placement.gpu_budget_bytes = options.gpu_budget_bytes;
  cuda.placement.cache_bytes = options.gpu_cache_bytes;
  cuda.placement.threads = options.threads;
  cuda.placement.executor = options.executor;
  cuda.placement.host_allocator = options.cpu_allocator;
  return CudaEngine::Create(model, cuda);
}

EngineOr CreateOnEither(const Model& model, const DeviceOptions& options) {
  EngineOr engine = CreateOnGpu(model, 0, options);
  std::string why = "it is usable and holds the model";
  if (absl::IsUnavailable(engine.status()) || absl::IsResourceExhausted(engine.status())) {
    why = std::string(engine.status().message());
    engine = CreateOnCpu(model, options);
  }
  if (engine.ok()) {
    Log(options.log_device ? options.log_device : options.log,
        absl::StrCat("device auto picked ", (*engine)->description(), ": ", why));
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

EngineOr CopyEngine(const Engine& engine, absl::string_view device, const DeviceOptions& options) {
  TBE_ASSIGN_OR_RETURN(const UpdatePause pause, engine.PauseUpdates());
  TBE_ASSIGN_OR_RETURN(const Model model, engine.StreamModel());
  return CreateEngine(model, device, options);
}

}  // namespace tbe
