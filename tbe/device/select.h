// Picks an engine by the name of a device.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"

namespace tbe {

struct DeviceOptions : EngineOptions {
  // See CpuOptions.
  int threads = 0;
  std::shared_ptr<Executor> executor = nullptr;
  std::string target = {};
  std::shared_ptr<Allocator> cpu_allocator = nullptr;

  // See CudaOptions and PlacementOptions. The threads and the allocator above serve host tables
  // too.
  std::shared_ptr<Allocator> gpu_allocator = nullptr;
  std::vector<std::string> host_tables = {};
  std::optional<int64_t> gpu_budget_bytes = std::nullopt;
  int64_t gpu_cache_bytes = 0;
};

// `device` is "cpu", "cuda", "cuda:N" or "auto". "auto" takes the first GPU if it is usable and the
// model fits on it, and otherwise the CPU. It logs which it took, and why. Engine::gpu() then
// tells where the buffers of a lookup belong.
absl::StatusOr<std::unique_ptr<Engine>> CreateEngine(const Model& model, absl::string_view device,
                                                     const DeviceOptions& options = {});

// Whether CreateEngine knows the name. The device itself may still be missing.
bool IsDeviceName(absl::string_view device);

}  // namespace tbe
