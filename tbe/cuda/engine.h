// A CudaEngine is an Engine (tbe/engine.h) that looks up on an NVIDIA GPU. This header needs no
// CUDA Toolkit. In a build without one, or a program that does not link //:cuda, each call here
// returns Unavailable.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tbe/cuda/options.h"
#include "tbe/engine.h"

namespace tbe {

class CudaEngine : public Engine {
 public:
  // The engine copies the tables that its features use to the GPU, and does not keep their host
  // memory alive. It makes no copy of a table that is on that GPU already, or that
  // `options.placement` leaves in host memory. Remote tables stay remote.
  static absl::StatusOr<std::unique_ptr<CudaEngine>> Create(const Model& model,
                                                            const CudaOptions& options = {});

  // Returns a copy of the model on the GPU, which several engines can then serve without copies of
  // their own. Of the options, it reads only `device` and `allocator`.
  static absl::StatusOr<Model> Upload(const Model& model, const CudaOptions& options = {});

  // Returns OK if the GPU can run lookups, and otherwise Unavailable with the reason.
  static absl::Status CheckDevice(int device = 0);

 private:
  using Engine::Engine;
};

}  // namespace tbe
