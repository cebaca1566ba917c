#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cuda/launch_shape.h"
#include "cuda/runtime.h"
#include "tbe/engine.h"

namespace tbe::cuda {

// What an engine and its contexts share. The plan's tables are on the GPU.
struct EngineState {
  Gpu gpu;
  Plan plan;
  LaunchShapes shapes;
  LogSink log;
};

absl::StatusOr<std::unique_ptr<Context>> NewGpuContext(std::shared_ptr<const EngineState> engine,
                                                       const ContextOptions& options);

}  // namespace tbe::cuda
