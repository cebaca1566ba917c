// This file has the memory in which the kernels of one context count lookups and record faults. It
// is plain data, so the host code can include it too.
#pragma once

#include <cstdint>

#include "tbe/internal/lookup/fault.h"

namespace tbe::cuda {

// CUDA's 64-bit atomics take this type, which is not the same as uint64_t.
using AtomicWord = unsigned long long;  // NOLINT(google-runtime-int)

// FeatureCounters holds the statistics of one feature. A context has one for each feature, and an
// extra one at the end whose `ids` counts the requests.
struct FeatureCounters {
  AtomicWord ids;
  AtomicWord bad_ids;
  AtomicWord missing_keys;
  AtomicWord cache_hits;
};

// A FaultReport is how the kernels tell the host about bad input. It is in pinned host memory, and
// only a lookup that meets bad input touches it.
struct FaultReport {
  // The GPU fills in the next three fields and then sets this. The host reads them and clears it.
  uint32_t full;
  Fault fault;
  RequestShape shape;
  uint64_t call;

  // These two are totals over the life of the context. They include the lookups that found the
  // report full.
  uint64_t failed_calls;
  uint64_t bad_ids;
};

// UpdateProgress coordinates the blocks of an update that runs between the replays of graphs. See
// ScatterBetweenReplays in refresh.cu.
struct UpdateProgress {
  AtomicWord blocks;  // that have started
  AtomicWord gates_are_closed;
  AtomicWord pieces_taken;
  AtomicWord pieces_written;
};

// A ControlBlock is the GPU memory that all the blocks of a context's lookups share.
struct ControlBlock {
  static constexpr uint64_t kNoFault = ~uint64_t{0};

  // These two hold what the current lookup has found. The block that writes the report clears them.
  // See FaultKey in checks.cuh.
  uint32_t bad_ids = 0;
  AtomicWord first_fault = kNoFault;

  // These three are never cleared.
  AtomicWord calls = 0;
  uint64_t failed_calls = 0;
  uint64_t all_bad_ids = 0;

  // This repeats the generation that the gate has, where reading it takes no wait.
  int32_t plan_generation = 0;

  // See graph_gate.cuh. Every block uses this word, so it has a cache line of its own.
  alignas(128) AtomicWord gate = 0;

  alignas(128) UpdateProgress update = {};
};

}  // namespace tbe::cuda
