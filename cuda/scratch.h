// Scratch is all the memory that a context needs for lookups in tables on the GPU. It is allocated
// once, so that a lookup allocates nothing.
#pragma once

#include "absl/status/statusor.h"
#include "cuda/kernels/kernels.h"
#include "cuda/runtime.h"
#include "tbe/engine.h"

namespace tbe::cuda {

struct Scratch {
  // The result is ready for a lookup on any stream, once its features have been written. It is
  // tuned for the formats of the `served` tables.
  static absl::StatusOr<Scratch> Create(const Gpu& gpu, const Plan& plan, const Model& served,
                                        const ContextOptions& options);

  Buffer on_host;
  FaultReport* report = nullptr;

  Buffer on_gpu;
  ControlBlock* control = nullptr;
  DeviceFeature* features = nullptr;
  DeviceFeature* graph_features = nullptr;  // GraphTables describes these two.
  DeviceFeature* next_graph_features = nullptr;
  FeatureShape* shapes = nullptr;
  TilePlan tile_plan = {};

  // A lookup writes these two if it has more than LookupParams::kMaxInlineFeatures.
  int32_t* first_bags = nullptr;
  int64_t* compact_offsets = nullptr;

  const uint8_t* zero_row = nullptr;
  FeatureCounters* counters = nullptr;
  LongBagScratch long_bags = {};
  uint32_t* offsets = nullptr;     // These are made from a request's lengths.
  uint32_t* chunk_sums = nullptr;  // The scan that makes them uses these.
};

}  // namespace tbe::cuda
