// CreateEngine makes an engine on a device that is chosen by its name, so that one program can
// serve on the CPU or on a GPU. A program that links only //:cpu finds every GPU Unavailable.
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

// These are the options of both devices together. An engine ignores the options that it has no use
// for.
struct DeviceOptions : EngineOptions {
  // CpuOptions (tbe/cpu/engine.h) describes these. On a GPU, all but `target` apply to the tables
  // that stay in host memory.
  int threads = 0;
  std::shared_ptr<Executor> executor = nullptr;
  std::string target = {};
  std::shared_ptr<Allocator> cpu_allocator = nullptr;

  // CudaOptions and PlacementOptions (tbe/cuda/options.h) describe these.
  std::shared_ptr<Allocator> gpu_allocator = nullptr;
  std::vector<std::string> host_tables = {};
  std::optional<int64_t> gpu_budget_bytes = std::nullopt;
  int64_t gpu_cache_bytes = 0;

  // If this is set, it takes the line that says which device "auto" picked, in place of `log`. It
  // is called only on the thread that creates the engine.
  LogSink log_device = nullptr;
};

// `device` is "cpu", "cuda", "cuda:N" or "auto", and any other name is InvalidArgument. "auto"
// takes the first GPU if it is usable and the model fits on it, and otherwise the CPU. It logs
// which it took, and why. The engine keeps alive what it needs of the model.
absl::StatusOr<std::unique_ptr<Engine>> CreateEngine(const Model& model, absl::string_view device,
                                                     const DeviceOptions& options = {});

// Makes an independent engine with a copy of one whole version of `engine`'s tables. The copy
// starts at version 1, and has the features and settings of `options`. It keeps the model's stored
// features, which apply if `options` has none. The updates of `engine` wait during the call, while
// its lookups and swaps go on. So keep any borrowed rows alive until this call has returned, even
// if a swap has replaced them. Remote tables stay remote. A disk table is read from its
// file, unless `options` leave it on disk too.
absl::StatusOr<std::unique_ptr<Engine>> CopyEngine(const Engine& engine, absl::string_view device,
                                                   const DeviceOptions& options = {});

// Tells whether CreateEngine knows the name. The device itself may still be missing.
bool IsDeviceName(absl::string_view device);

}  // namespace tbe
