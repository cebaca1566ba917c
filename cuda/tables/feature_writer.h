// A FeatureWriter writes the array of DeviceFeatures through which kernels find a plan's tables.
#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "absl/status/status.h"
#include "cuda/kernels/row_shape.h"
#include "tbe/plan.h"

namespace tbe::cuda {

// One thread at a time may use it.
class FeatureWriter {
 public:
  // The plan outlives it.
  explicit FeatureWriter(const Plan& plan) : plan_(plan), features_(plan.feature_count()) {}

  // Queues writes that point the features at `to`, in GPU memory, to the tables of `model`. It
  // allocates nothing.
  absl::Status Write(const Model& model, DeviceFeature* to, cudaStream_t stream);

  int count() const { return static_cast<int>(features_.size()); }

 private:
  const Plan& plan_;
  std::vector<DeviceFeature> features_;
};

}  // namespace tbe::cuda
