#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cuda/kernels/launch_shape.h"
#include "cuda/runtime.h"
#include "cuda/tables/gpu_tables.h"
#include "tbe/engine.h"
#include "tbe/internal/versions/table_versions.h"

namespace tbe::cuda {

// What an engine and its contexts share.
struct EngineState {
  std::shared_ptr<GpuTables> tables;  // the store's device
  std::shared_ptr<Store> store;
  Plan plan;
  LaunchShapes shapes;

  const Gpu& gpu() const { return tables->gpu(); }
};

absl::StatusOr<std::unique_ptr<Context>> NewGpuContext(std::shared_ptr<const EngineState> engine,
                                                       const ContextOptions& options);

}  // namespace tbe::cuda
