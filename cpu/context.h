// The CPU's Context: checks a request, and shares it among the threads.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cpu/kernels/kernels.h"
#include "tbe/engine.h"
#include "tbe/executor.h"
#include "tbe/internal/versions/table_versions.h"

namespace tbe::cpu {

// What an engine shares with its contexts, which may outlive it.
struct EngineState {
  std::shared_ptr<Store> store;
  Plan plan;
  const Kernels* kernels;
  std::shared_ptr<Executor> executor;
  int threads;
  std::shared_ptr<Allocator> allocator;
};

absl::StatusOr<std::unique_ptr<Context>> NewContext(std::shared_ptr<const EngineState> engine,
                                                    const ContextOptions& options);

}  // namespace tbe::cpu
