// This file writes version 0.0.4 of Prometheus's text format. All the samples of a metric must
// stand together there, below its one HELP line and its one TYPE line.
#include "tbe/prometheus.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tbe/internal/util/escape.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"
#include "tbe/version.h"

namespace tbe {
namespace {

// A Metric exports one field of `Stats`. A metric whose name ends in "_total" is a counter, and any
// other is a gauge.
template <typename Stats>
struct Metric {
  const char* name;
  int64_t Stats::* field;
  const char* help;
};

constexpr Metric<EngineStats> kEngineMetrics[] = {
    {"tbe_version", &EngineStats::version, "The version of the tables that is served."},
    {"tbe_previous_version", &EngineStats::previous_version,
     "The version that is kept for a rollback, or 0 if there is none."},
    {"tbe_missed_updates", &EngineStats::missed_updates,
     "Updates that the staged tables, or those kept for a rollback, could not take."},
    {"tbe_old_versions", &EngineStats::old_versions,
     "Versions that have been swapped out but are still in memory."},
    {"tbe_swaps_total", &EngineStats::swaps, "Swaps, commits and rollbacks."},
    {"tbe_updates_total", &EngineStats::updates, "Batches of updates."},
    {"tbe_requests_total", &EngineStats::requests, "Requests that were looked up."},
    {"tbe_ids_total", &EngineStats::ids, "Ids that were looked up, in all tables."},
    {"tbe_bad_ids_total", &EngineStats::bad_ids, "Ids that were outside their tables."},
    {"tbe_gpu_cache_bytes", &EngineStats::gpu_cache_bytes, "The size of the GPU's cache of rows."},
    {"tbe_source_cache_bytes", &EngineStats::source_cache_bytes,
     "The size of the caches of disk and remote rows in host memory."},
};

constexpr Metric<TableStats> kTableMetrics[] = {
    {"tbe_table_version", &TableStats::version, "The version that last changed the table."},
    {"tbe_table_generation", &TableStats::generation,
     "A number for the load that the table's rows came from."},
    {"tbe_table_previous_generation", &TableStats::previous_generation,
     "That number for the rows that are kept for a rollback, or 0 if there are none."},
    {"tbe_table_rows", &TableStats::rows, "The rows of the table."},
    {"tbe_table_keys", &TableStats::keys, "The keys of a keyed table."},
    {"tbe_table_capacity", &TableStats::capacity, "The most keys that a keyed table can hold."},
    {"tbe_table_host_bytes", &TableStats::host_bytes, "The host memory that the table takes."},
    {"tbe_table_gpu_bytes", &TableStats::gpu_bytes, "The GPU memory that the table takes."},
    {"tbe_table_ids_total", &TableStats::ids, "Ids that were looked up in the table."},
    {"tbe_table_bad_ids_total", &TableStats::bad_ids, "Ids that were outside the table."},
    {"tbe_table_missing_keys_total", &TableStats::missing_keys,
     "Ids that a keyed table had no row for."},
    {"tbe_table_cache_hits_total", &TableStats::cache_hits, "Rows that came from the GPU's cache."},
    {"tbe_table_fetched_rows_total", &TableStats::fetched_rows,
     "Rows that were fetched from host memory, a disk or a remote source."},
    {"tbe_table_source_cache_hits_total", &TableStats::source_cache_hits,
     "Fetched rows that came from the cache of a disk or a remote source."},
};

constexpr absl::string_view kOwnLabels[] = {"table", "residence", "key", "value", "version"};

// This has the name of each Residence, in the order of their values.
constexpr const char* kResidenceNames[] = {"host", "gpu", "remote", "disk"};

absl::Status CheckLabelName(absl::string_view name) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (name.empty() || absl::ascii_isdigit(name.front()) || absl::StartsWith(name, "__") ||
      !std::all_of(name.begin(), name.end(), is_allowed)) {
    return InvalidArgument("a label cannot be named ", Quoted(name),
                           ": Prometheus takes ASCII letters, digits and underscores, with neither "
                           "a digit nor two underscores at the start");
  }
  if (std::find(std::begin(kOwnLabels), std::end(kOwnLabels), name) != std::end(kOwnLabels)) {
    return InvalidArgument("a label cannot be named ", Quoted(name), ", which tbe uses itself");
  }
  return absl::OkStatus();
}

// Returns `labels`, which is a list such as `a="x",b="y"` or is empty, with one more label.
std::string WithLabel(std::string labels, absl::string_view name, absl::string_view value) {
  constexpr uint32_t kReplacementCharacter = 0xFFFD;
  absl::StrAppend(&labels, labels.empty() ? "" : ",", name, "=\"");
  while (!value.empty()) {
    const Character character = FirstCharacter(value);
    const bool is_kept = character.bytes != 0 && character.code != kReplacementCharacter;
    const absl::string_view bytes = value.substr(0, is_kept ? character.bytes : 1);
    if (!is_kept) {
      absl::StrAppend(&labels, "\xEF\xBF\xBD",
                      absl::Hex(static_cast<uint8_t>(bytes[0]), absl::kZeroPad2));
    } else if (bytes == "\n") {
      labels += "\\n";
    } else {
      absl::StrAppend(&labels, bytes == "\\" || bytes == "\"" ? "\\" : "", bytes);
    }
    value.remove_prefix(bytes.size());
  }
  return labels + '"';
}

// A Page collects the samples of each metric, whichever engine they come from.
class Page {
 public:
  void Add(absl::string_view name, const char* help, const std::string& labels, int64_t value) {
    std::string& text = metrics_[name];
    if (text.empty()) {
      absl::StrAppend(&text, "# HELP ", name, " ", help, "\n# TYPE ", name,
                      absl::EndsWith(name, "_total") ? " counter\n" : " gauge\n");
    }
    absl::StrAppend(&text, name, labels.empty() ? "" : "{" + labels + "}", " ", value, "\n");
  }

  std::string Text() const {
    std::string text;
    for (const auto& metric : metrics_) text += metric.second;
    return text;
  }

 private:
  std::map<absl::string_view, std::string> metrics_;  // The keys point to string literals.
};

void AddEngine(const EngineStats& stats, const std::string& labels, Page& page) {
  page.Add("tbe_build_info", "The release of the tbe library.",
           WithLabel(labels, "version", LibraryVersion()), 1);
  for (const auto& [key, value] : stats.metadata) {
    page.Add("tbe_metadata_info", "An entry of the metadata of the version that is served.",
             WithLabel(WithLabel(labels, "key", key), "value", value), 1);
  }
  for (const auto& metric : kEngineMetrics) {
    page.Add(metric.name, metric.help, labels, stats.*metric.field);
  }
  for (const TableStats& table : stats.tables) {
    const std::string of_table = WithLabel(labels, "table", table.name);
    page.Add("tbe_table_info", "Where the rows of the table are.",
             WithLabel(of_table, "residence", kResidenceNames[static_cast<int>(table.residence)]),
             1);
    for (const auto& metric : kTableMetrics) {
      page.Add(metric.name, metric.help, of_table, table.*metric.field);
    }
    page.Add("tbe_table_uses_io_uring", "Whether a disk table is read with io_uring.", of_table,
             table.uses_io_uring ? 1 : 0);
    page.Add("tbe_table_uses_direct_io", "Whether a disk table is read with O_DIRECT.", of_table,
             table.uses_direct_io ? 1 : 0);
  }
}

}  // namespace

absl::StatusOr<std::string> ToPrometheus(absl::Span<const LabeledStats> engines) {
  return CatchExceptions([&]() -> absl::StatusOr<std::string> {
    Page page;
    std::set<std::string> seen;
    for (const LabeledStats& engine : engines) {
      std::string labels;
      for (const auto& [name, value] : engine.labels) {
        TBE_RETURN_IF_ERROR(CheckLabelName(name));
        // Prometheus takes a label with an empty value for a missing one.
        if (!value.empty()) labels = WithLabel(labels, name, value);
      }
      if (!seen.insert(labels).second) {
        return InvalidArgument(
            "two engines have the same labels, so Prometheus could not tell "
            "their samples apart");
      }
      AddEngine(engine.stats, labels, page);
    }
    return page.Text();
  });
}

}  // namespace tbe
