// EngineStats has the counters of an engine and of each of its tables, for a server's monitoring.
// Engine::Stats (tbe/engine.h) returns a copy of them, which the caller owns.
//
// The counts begin when the engine is created, and a swap does not reset them. They cover all
// lookups in its tables: those of engines from Engine::WithFeatures, those of contexts that have
// since been destroyed, and those in replayed CUDA graphs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tbe/model.h"

namespace tbe {

// This says where an engine keeps a table's rows: in host memory, in GPU memory, in a RowSource
// (tbe/row_source.h) such as a cluster, or in the model file (DiskOptions in tbe/engine.h).
enum class Residence : uint8_t { kHost, kGpu, kRemote, kDisk };

// TableCounts counts the lookups in one table.
struct TableCounts {
  // These count the ids that were looked up, and those of them that were outside the table. The
  // first includes ids that a feature's options leave out, and the second includes bad inverse
  // indices. On a GPU they may include the ids of a lookup that failed because of bad offsets or a
  // short output.
  int64_t ids = 0;
  int64_t bad_ids = 0;

  // This counts the ids that a keyed table had no row for, whether or not it has a default row.
  int64_t missing_keys = 0;

  // These two apply to a table whose rows are not on the engine's device. In each lookup, every
  // distinct id adds 1 to one of the two, unless the id is bad or pruned. An id is a hit if its row
  // was in the engine's cache on the GPU, and otherwise the row was fetched from host memory, from
  // the disk, or from the table's source.
  int64_t cache_hits = 0;
  int64_t fetched_rows = 0;
};

// TableStats adds the present state of a table to its counts.
struct TableStats : TableCounts {
  std::string name;
  Residence residence = Residence::kHost;
  int64_t version = 0;  // This is the version that last changed the table.
  int64_t rows = 0;

  // These two are the memory of the rows and the remap. The host's also includes what the engine
  // keeps there to update a keyed table (tbe/remap.h).
  int64_t host_bytes = 0;
  int64_t gpu_bytes = 0;

  // A keyed table has this many keys, and has room for `capacity`. Both are 0 for other tables.
  int64_t keys = 0;
  int64_t capacity = 0;

  // This many of the fetched rows came from the cache in host memory of a disk or remote table.
  // This count begins again when a swap gives the table another source.
  int64_t source_cache_hits = 0;

  // The engine numbers all the tables that it loads, from 1 up. The first of these is the number of
  // the table that is served, which a swap changes and an update does not. The second is that of
  // the table which Engine::Rollback would put in its place, or 0 if there is none.
  int64_t generation = 0;
  int64_t previous_generation = 0;

  // These say how a disk table is read. Without io_uring, a pool of threads makes the reads.
  // Without O_DIRECT, they go through the page cache.
  bool uses_io_uring = false;
  bool uses_direct_io = false;
};

// EngineStats has the totals of an engine, and the statistics of each table.
struct EngineStats {
  int64_t version = 0;
  int64_t swaps = 0;  // This counts commits and rollbacks too.
  int64_t updates = 0;

  // This many versions have been swapped out but are still in memory, because a lookup, a replay
  // scope or a save is using them.
  int64_t old_versions = 0;

  // This counts the calls of Pooled, Sequence and GatherPacked, except those that were refused for
  // their sizes or pointers. The next two are sums over the tables.
  int64_t requests = 0;
  int64_t ids = 0;
  int64_t bad_ids = 0;

  // These are the sizes of the engine's cache of rows on the GPU, and of the caches in host memory
  // of its disk and remote tables.
  int64_t gpu_cache_bytes = 0;
  int64_t source_cache_bytes = 0;

  // These are the tables that the engine holds, in byte order of their names.
  std::vector<TableStats> tables;

  // This is the metadata of the version that is served.
  Metadata metadata;

  // If tables are kept for Engine::Rollback, this is the version that last served them, and
  // otherwise it is 0.
  int64_t previous_version = 0;

  // The tables that are kept for Engine::Rollback could not take this many updates. In the counters
  // of a StagedVersion, it is the count that the staged tables could not take.
  int64_t missed_updates = 0;
};

}  // namespace tbe
