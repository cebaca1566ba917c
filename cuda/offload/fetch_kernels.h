// The GPU's part in a lookup of rows that are not on it. In this order:
//
// 1. Starts tells the host where each feature's ids begin.
// 2. Classify and Probe find the distinct ids, and Report lists those that the cache lacks.
// 3. The host gathers those and sends them. Meanwhile CopyHits takes the others from the cache, and
//    Link gives each position the place of its row.
// 4. Beside the lookup, Admit enters the new rows in the cache.
//
// The usual lookup kernel then reads only the context's own copies, so the cache needs no pins.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/kernels.h"

namespace tbe::cuda {

// The cache is set-associative. A set drops the least recently used of its rows that have had no
// hit, so that ids that come once push out only one another; but see tuning::kProtectedWays.
struct alignas(16) CacheTag {
  static constexpr uint32_t kWasHit = 1;

  int64_t id;
  uint32_t
      generation;  // of the table (Snapshot::table_generations), so a swap needs no flush. 0: free
  uint32_t used;   // the cache's clock at the latest use, and kWasHit
};

inline constexpr int kCacheWays = 8;  // whose tags fill one line

// The part of the cache for rows of one stride. One stream at a time may use the cache.
struct CachePool {
  CacheTag* tags = nullptr;
  uint8_t* rows = nullptr;
  uint32_t sets = 0;
};

struct FetchedFeature {
  CachePool pool;
  uint64_t id_limit;  // 0 if its rows are on the GPU
  uint32_t tag;       // see FetchedPlace
  uint32_t generation;
  int32_t stride;
  int32_t start;  // of its positions
  int32_t end;
  int64_t hit_offset;  // among the staged rows, of room for a row at each of its positions

  // Set by Probe. An id that features share counts for one of them.
  uint32_t misses;

  // Set by the host for Link.
  int64_t miss_offset;
  bool remapped;  // its misses' rows are where `miss_slots` says
};

struct FetchParams {
  FetchedFeature* features;
  int32_t feature_count;
  int32_t count;  // of ids
  IndexSpan indices;
  uint32_t clock;  // even, and new for each use of the cache

  // By position.
  int64_t* ids;  // -1 if nothing is to be staged for it
  uint16_t* feature_of;
  uint32_t* firsts;  // the position that stands for all with the same table and id
  uint32_t* slots;   // of such a position, among its feature's misses
  int64_t* ways;     // of such a position in the cache, or -1
  FetchedPlace* places;

  uint32_t* seen;  // a hash set of `2 * count` positions

  // A feature's misses are listed from its `start` on.
  int64_t* misses;
  uint32_t* miss_slots;  // kNoRow for an id that has no row

  // In pinned memory, for Report. Without a remap the ids go as row numbers, which halves them.
  FetchedFeature* host_features;
  int64_t* missed_ids;
  uint32_t* missed_rows;

  FeatureCounters* counters;
  uint8_t* rows;
};

// Writes `call.feature_count + 1` positions, unchecked.
cudaError_t LaunchStarts(const LookupParams& call, int64_t* starts, cudaStream_t stream);

enum class FetchStep : uint8_t { kClassify, kProbe, kReport, kCopyHits, kLink, kAdmit };
cudaError_t LaunchStep(FetchStep step, const FetchParams& call, cudaStream_t stream);

// Drops a table's rows from the cache: those of `count` ids, or all if `ids` is null.
cudaError_t LaunchForget(const CachePool& pool, uint32_t generation, const int64_t* ids,
                         int64_t count, cudaStream_t stream);

cudaError_t LoadFetchKernels();

}  // namespace tbe::cuda
