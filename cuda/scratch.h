// All the memory that a context needs for tables on the GPU.
#pragma once

#include "absl/status/statusor.h"
#include "cuda/kernels/kernels.h"
#include "cuda/runtime.h"
#include "tbe/engine.h"

namespace tbe::cuda {

struct Scratch {
  // Ready for the first lookup, on any stream, but for the features.
  static absl::StatusOr<Scratch> Create(const Gpu& gpu, const Plan& plan,
                                        const ContextOptions& options);

  Buffer on_host;
  FaultReport* report = nullptr;

  Buffer on_gpu;
  ControlBlock* control = nullptr;
  DeviceFeature* features = nullptr;
  DeviceFeature* graph_features = nullptr;  // see GraphTables for these two
  DeviceFeature* next_graph_features = nullptr;
  const uint8_t* zero_row = nullptr;
  FeatureCounters* counters = nullptr;
  LongBagScratch long_bags = {};
  uint32_t* offsets = nullptr;     // made from a request's lengths
  uint32_t* chunk_sums = nullptr;  // for that scan
};

}  // namespace tbe::cuda
