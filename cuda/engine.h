// The GPU engine. See tbe/engine.h for the calls. This header needs no CUDA Toolkit, and in a
// build without one, everything here returns Unavailable.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/engine.h"

namespace tbe {

struct CudaOptions : EngineOptions {
  int device = 0;

  // Supplies all GPU memory, and is called with `device` current. Null: cudaMalloc.
  std::shared_ptr<Allocator> allocator = nullptr;
};

class CudaEngine : public Engine {
 public:
  // Copies the tables that the features use to the GPU, and keeps no hold on their host memory.
  // Tables that are on that GPU already (Table::gpu) are served in place.
  static absl::StatusOr<std::unique_ptr<CudaEngine>> Create(const Model& model,
                                                            const CudaOptions& options = {});

  // The same model on the GPU, so that engines with different features can share one copy of it.
  // `options.features` is ignored.
  static absl::StatusOr<Model> Upload(const Model& model, const CudaOptions& options = {});

  // OK if the GPU can run lookups, or else Unavailable with the reason.
  static absl::Status CheckDevice(int device = 0);
};

}  // namespace tbe
