// These are the C functions that read an engine's counters.
#include "tbe/stats.h"

#include "capi/boundary.h"

struct tbe_stats {
  tbe::EngineStats stats;
};

namespace tbe::capi {

static_assert(TBE_ON_GPU == static_cast<int>(Residence::kGpu) &&
              TBE_REMOTE == static_cast<int>(Residence::kRemote) &&
              TBE_ON_DISK == static_cast<int>(Residence::kDisk));

extern "C" {

tbe_status tbe_engine_stats(const tbe_engine* engine, tbe_stats** stats) {
  return Create(stats, [&]() -> absl::StatusOr<EngineStats> {
    TBE_REQUIRE(engine);
    return engine->engine->Stats();
  });
}

tbe_status tbe_stats_totals(const tbe_stats* stats, tbe_totals* totals) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(stats);
    const EngineStats& all = stats->stats;
    return WriteStruct({0, all.version, all.swaps, all.updates, all.old_versions, all.requests,
                        all.ids, all.bad_ids, all.gpu_cache_bytes, all.source_cache_bytes,
                        static_cast<int64_t>(all.tables.size()), all.previous_version,
                        all.missed_updates, static_cast<int64_t>(all.metadata.size())},
                       totals, "totals");
  });
}

tbe_status tbe_stats_table(const tbe_stats* stats, int32_t index, tbe_table_stats* table) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(stats);
    const std::vector<TableStats>& tables = stats->stats.tables;
    if (static_cast<size_t>(index) >= tables.size()) {
      return InvalidArgument("an engine of ", tables.size(), " tables has no table ", index);
    }
    const TableStats& one = tables[index];
    TBE_ASSIGN_OR_RETURN(const char* name, FromName(one.name));
    return WriteStruct(
        {0, name, static_cast<int64_t>(one.residence), one.version, one.rows, one.host_bytes,
         one.gpu_bytes, one.keys, one.capacity, one.ids, one.bad_ids, one.cache_hits,
         one.fetched_rows, one.source_cache_hits, one.missing_keys, one.generation,
         one.previous_generation, one.uses_io_uring ? 1 : 0, one.uses_direct_io ? 1 : 0},
        table, "table");
  });
}

tbe_status tbe_stats_metadata(const tbe_stats* stats, int32_t index, tbe_metadata_entry* entry) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(stats);
    return GiveEntry(stats->stats.metadata, index, entry);
  });
}

void tbe_stats_free(tbe_stats* stats) { delete stats; }

}  // extern "C"
}  // namespace tbe::capi
