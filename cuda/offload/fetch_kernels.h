// This file has the GPU's part in fetching rows from tables that are not on it. The GPU keeps a
// cache of such rows, and finds out which rows the host has to send. A lookup takes these steps:
//
// 1. Starts tells the host where each feature's ids begin.
// 2. Classify and Probe find the distinct ids and look for them in the cache. Report lists the
//    misses, which are those that the cache lacks, for the host.
// 3. The host gathers the missing rows and sends them. Meanwhile CopyHits copies the others out of
//    the cache, and Link gives each position of the request the place of its row.
// 4. While the lookup runs, Admit puts the new rows into the cache.
//
// The usual lookup kernel then reads only the context's own copies of the rows. So the cache may
// drop a row at any time, even while a lookup uses it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/kernels.h"

namespace tbe::cuda {

// A CacheTag says which row one way of the cache holds. The cache is set-associative: an id can be
// in any of the kCacheWays ways of one set. A set drops the least recently used of its rows that
// have had no hit, so that ids which come only once push out only one another.
// tuning::kProtectedWays limits that protection.
struct alignas(16) CacheTag {
  static constexpr uint32_t kWasHit = 1;

  int64_t id;
  // This is the generation of the row's table, or 0 if the way is free. A table that is swapped in
  // has a new generation, so a swap need not empty the cache.
  uint32_t generation;
  // This is the cache's clock at the row's latest use, plus kWasHit if the row has had a hit.
  uint32_t used;
};

inline constexpr int kCacheWays = 8;  // The tags of one set fill a 128-byte cache line.

// A CachePool is the part of the cache that holds rows of one stride. Only one stream at a time may
// use the cache.
struct CachePool {
  CacheTag* tags = nullptr;
  uint8_t* rows = nullptr;
  uint32_t sets = 0;
};

// A FetchedFeature describes one feature of one lookup to the kernels of this file.
struct FetchedFeature {
  CachePool pool;
  uint64_t id_limit;  // 0 if its rows are on the GPU
  IdRule rule;
  uint32_t tag;  // see FetchedPlace
  uint32_t generation;
  int32_t stride;
  int32_t start;  // Its ids are at the positions from `start` up to `end`.
  int32_t end;
  // The copies of its hits begin at this byte of FetchParams::rows, where there is room for a row
  // for each of its positions.
  int64_t hit_offset;

  // Probe counts the misses here. An id that several features of one table share counts for only
  // one of them.
  uint32_t misses;

  // The rows of its misses begin at this byte of FetchParams::rows. The host sets it before Link.
  int64_t miss_offset;
  bool remapped;  // The table has a remap, so FetchParams::miss_slots applies.
};

// FetchParams holds the parameters of every FetchStep. Its arrays are in GPU memory, unless a
// comment says otherwise.
struct FetchParams {
  FetchedFeature* features;
  int32_t feature_count;
  int32_t count;   // of ids
  uint32_t clock;  // This is even, and has a new value for each use of the cache.

  // These arrays have an entry for each position of the request. Of all the positions that have the
  // same table and id, one is chosen as the first, and only its row is fetched.
  int64_t* ids;  // -1 if no row is to be fetched
  uint16_t* feature_of;
  uint32_t* firsts;  // the first position for this one's table and id
  uint32_t* slots;   // for a first position that missed, its number among the feature's misses
  int64_t* ways;     // for a first position, the way of the cache that holds its row, or -1
  FetchedPlace* places;

  uint32_t* seen;  // a hash set of `2 * count` positions

  // A feature's misses are listed from its `start` on.
  int64_t* misses;
  uint32_t* miss_slots;  // the number of each miss's row among those sent, or kNoRow if it has none

  // Report writes to these three, which are in pinned host memory. The ids of a table without a
  // remap go as 32-bit row numbers, which halves their size.
  FetchedFeature* host_features;
  int64_t* missed_ids;
  uint32_t* missed_rows;

  FeatureCounters* counters;
  uint8_t* rows;  // the context's copies of the fetched rows
};

// Writes the position at which each feature's ids begin, and then the end of the last. These are
// `call.feature_count + 1` offsets of the request, which the caller must check.
cudaError_t LaunchStarts(const LookupParams& call, int64_t* starts, cudaStream_t stream);

cudaError_t LaunchClassify(const FetchParams& call, const LookupParams& lookup,
                           cudaStream_t stream);

enum class FetchStep : uint8_t { kProbe, kReport, kCopyHits, kLink, kAdmit };
cudaError_t LaunchStep(FetchStep step, const FetchParams& call, cudaStream_t stream);

// Drops rows of the table with this generation from the cache. It drops those of `count` ids, or
// all of them if `ids` is null.
cudaError_t LaunchForget(const CachePool& pool, uint32_t generation, const int64_t* ids,
                         int64_t count, cudaStream_t stream);

cudaError_t LoadFetchKernels();

}  // namespace tbe::cuda
