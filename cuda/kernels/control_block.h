// The memory in which the kernels of one context count lookups and record faults. It is plain data,
// which the host shares with them.
#pragma once

#include <cstdint>

#include "tbe/internal/lookup/fault.h"

namespace tbe::cuda {

// A context has one for each feature, and a last one whose `ids` counts the requests.
struct FeatureCounters {
  using Count = unsigned long long;  // NOLINT(google-runtime-int): CUDA's atomic type

  Count ids;
  Count bad_ids;
  Count cache_hits;
};

// Where the host finds the verdicts. It is in pinned host memory, and only a lookup that meets bad
// input touches it.
struct FaultReport {
  // The GPU fills in the next three fields and then sets this. The host reads them and clears it.
  uint32_t full;
  Fault fault;
  RequestShape shape;
  uint64_t call;

  uint64_t failed_calls;  // all so far, whether they found the report empty or not
  uint64_t bad_ids;
};

// The progress of an update that runs between the replays of graphs. See refresh.cu.
struct UpdateProgress {
  using Count = unsigned long long;  // NOLINT(google-runtime-int): CUDA's atomic type

  Count blocks;  // that have started
  Count gates_are_closed;
  Count pieces_taken;
  Count pieces_written;
};

// What the blocks of a lookup have found so far. The block that posts the verdict clears it for the
// next lookup.
struct ControlBlock {
  static constexpr uint64_t kNoFault = ~uint64_t{0};

  uint32_t bad_ids = 0;
  unsigned long long first_fault = kNoFault;  // NOLINT(google-runtime-int): CUDA's atomic type

  // These three are never cleared.
  unsigned long long calls = 0;  // NOLINT(google-runtime-int)
  uint64_t failed_calls = 0;
  uint64_t all_bad_ids = 0;

  // See graph_gate.cuh. Every block uses it, so it has a cache line of its own.
  alignas(128) unsigned long long gate = 0;  // NOLINT(google-runtime-int)

  alignas(128) UpdateProgress update = {};
};

}  // namespace tbe::cuda
