// This file declares the CPU's ContextBackend, which shares a lookup out among threads.
#pragma once

#include <memory>

#include "cpu/kernels/kernels.h"
#include "tbe/executor.h"
#include "tbe/internal/lookup/backend.h"

namespace tbe::cpu {

// All the contexts of an engine run with these.
struct Processors {
  const Kernels* kernels;
  std::shared_ptr<Executor> executor;
  int threads;
};

// `processors` belongs to the engine's backend, and so outlives the context.
absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
    std::shared_ptr<const EngineState> engine, const ContextOptions& options,
    const Processors& processors);

}  // namespace tbe::cpu
