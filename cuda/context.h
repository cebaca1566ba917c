// This file declares the GPU's ContextBackend, which turns each lookup into the launch of a kernel.
#pragma once

#include <memory>

#include "cuda/tables/gpu_tables.h"

namespace tbe::cuda {

// `tables` is the engine's backend, and so outlives the context.
absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
    std::shared_ptr<const EngineState> engine, const ContextOptions& options, GpuTables& tables);

}  // namespace tbe::cuda
