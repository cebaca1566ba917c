// What Engine::Stats returns. Counts run from the engine's creation, across swaps, and cover the
// engines made from it by WithFeatures, contexts that are gone, and the replays of graphs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tbe {

// Where an engine keeps a table's rows.
enum class Residence : uint8_t { kHost, kGpu, kRemote };

struct TableCounts {
  // On a GPU, a lookup with bad offsets or too short an output may add to these two.
  int64_t ids = 0;
  int64_t bad_ids = 0;

  // Where the rows are not on the engine's device, each distinct id of a lookup that has a row
  // counts as one of these: it came from the engine's cache on the GPU, or it was fetched.
  int64_t cache_hits = 0;
  int64_t fetched_rows = 0;
};

struct TableStats : TableCounts {
  std::string name;
  Residence residence = Residence::kHost;
  int64_t version = 0;  // the one that last changed it
  int64_t rows = 0;
  int64_t host_bytes = 0;  // rows, remap, and the index of free rows of a keyed table
  int64_t gpu_bytes = 0;

  // Of a keyed table, and 0 for others.
  int64_t keys = 0;
  int64_t capacity = 0;

  // Of the fetched rows, those that this version's RowSource had in its own cache.
  int64_t source_cache_hits = 0;
};

struct EngineStats {
  int64_t version = 0;
  int64_t swaps = 0;
  int64_t updates = 0;
  int64_t old_versions = 0;  // swapped out, but still held for a lookup or a replay's bracket

  int64_t requests = 0;  // Pooled, Sequence and GatherPacked that were not refused for their sizes
  int64_t ids = 0;
  int64_t bad_ids = 0;

  int64_t gpu_cache_bytes = 0;
  int64_t source_cache_bytes = 0;

  std::vector<TableStats> tables;  // those that the engine holds, in byte order of their names
};

}  // namespace tbe
