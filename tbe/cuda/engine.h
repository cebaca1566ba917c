// The GPU engine. See tbe/engine.h for the calls. This header needs no CUDA Toolkit, and in a
// build without one, everything here returns Unavailable.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/cuda/options.h"
#include "tbe/engine.h"

namespace tbe {

class CudaEngine : public Engine {
 public:
  // Copies the tables that the features use to the GPU, and keeps no hold on their host memory.
  // Tables that are on that GPU already (Table::gpu) are served in place, and so are those that
  // `options.placement` leaves on the host. Remote tables stay remote.
  static absl::StatusOr<std::unique_ptr<CudaEngine>> Create(const Model& model,
                                                            const CudaOptions& options = {});

  // The same model on the GPU, so that engines with different features can share one copy of it.
  // Only `options.device` and `options.allocator` count.
  static absl::StatusOr<Model> Upload(const Model& model, const CudaOptions& options = {});

  // OK if the GPU can run lookups, or else Unavailable with the reason.
  static absl::Status CheckDevice(int device = 0);
};

}  // namespace tbe
