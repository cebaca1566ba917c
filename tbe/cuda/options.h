// The options of the GPU engine (tbe/cuda/engine.h).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tbe/engine.h"
#include "tbe/executor.h"

namespace tbe {

// Tables too large for the GPU stay in host memory. For each lookup the CPU gathers their packed
// rows, which travel in bulk, and the GPU expands or pools them. By default all are on the GPU.
struct PlacementOptions {
  std::vector<std::string> host_tables = {};

  // Allows the engine to leave further tables on the host, so that one version of the rest and the
  // cache take at most so much GPU memory. Contexts, and the second copy during a swap, come on
  // top. The engine logs its choice, which Engine::Stats has too, and swaps keep to that.
  std::optional<int64_t> gpu_budget_bytes = std::nullopt;

  // GPU memory for the hot rows of the tables that are not on the GPU. 0: no cache.
  int64_t cache_bytes = 0;

  // Who gathers, as in CpuOptions, and the memory of host tables that the engine reads itself.
  int threads = 0;
  std::shared_ptr<Executor> executor = nullptr;
  std::shared_ptr<Allocator> host_allocator = nullptr;
};

struct CudaOptions : EngineOptions {
  int device = 0;

  // Supplies all GPU memory, and is called with `device` current. Null: cudaMalloc.
  std::shared_ptr<Allocator> allocator = nullptr;

  PlacementOptions placement = {};
};

}  // namespace tbe
