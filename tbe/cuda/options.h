// These are the options of the GPU engine (tbe/cuda/engine.h).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tbe/engine.h"
#include "tbe/executor.h"

namespace tbe {

// By default all tables are on the GPU. These options leave some in host memory, for models that
// are too large. For each lookup in such a host table, the CPU gathers the packed rows and sends
// them to the GPU, which decodes or pools them.
struct PlacementOptions {
  // The tables of these names stay in host memory.
  std::vector<std::string> host_tables = {};

  // With a budget, the engine also leaves its largest tables on the host, until the other tables
  // and the cache fit in this many bytes. It logs that choice, and later swaps keep to it. The
  // budget does not cover scratch memory, or the second copy of a table that exists during a swap,
  // while it is staged, or while it is kept for a rollback.
  std::optional<int64_t> gpu_budget_bytes = std::nullopt;

  // This much GPU memory caches the most used rows of host, disk and remote tables. 0 means no
  // cache.
  int64_t cache_bytes = 0;

  // These two choose the threads that gather rows, as in CpuOptions.
  int threads = 0;
  std::shared_ptr<Executor> executor = nullptr;

  // This supplies the memory of host tables that the engine reads from a file itself.
  std::shared_ptr<Allocator> host_allocator = nullptr;
};

struct CudaOptions : EngineOptions {
  int device = 0;  // This is CUDA's number for the GPU.

  // This supplies all GPU memory, and is called with `device` current. Null means cudaMalloc.
  std::shared_ptr<Allocator> allocator = nullptr;

  PlacementOptions placement = {};
};

}  // namespace tbe
