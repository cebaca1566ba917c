// These test how names are written for Prometheus and for a terminal.
#include "absl/strings/match.h"
#include "tbe/internal/util/escape.h"
#include "tbe/prometheus.h"
#include "tbe/status_macros.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

EngineStats StatsOf(const std::string& table) {
  EngineStats stats;
  stats.tables.emplace_back().name = table;
  return stats;
}

TEST(Prometheus, GivesEachCounterItsOwnMetric) {
  EngineStats stats = StatsOf("t");
  TableStats& table = stats.tables[0];
  table.residence = Residence::kRemote;
  const std::pair<const char*, int64_t*> metrics[] = {
      {"version", &stats.version},
      {"previous_version", &stats.previous_version},
      {"missed_updates", &stats.missed_updates},
      {"old_versions", &stats.old_versions},
      {"swaps_total", &stats.swaps},
      {"updates_total", &stats.updates},
      {"requests_total", &stats.requests},
      {"ids_total", &stats.ids},
      {"bad_ids_total", &stats.bad_ids},
      {"gpu_cache_bytes", &stats.gpu_cache_bytes},
      {"source_cache_bytes", &stats.source_cache_bytes},
      {"table_version", &table.version},
      {"table_rows", &table.rows},
      {"table_keys", &table.keys},
      {"table_capacity", &table.capacity},
      {"table_host_bytes", &table.host_bytes},
      {"table_gpu_bytes", &table.gpu_bytes},
      {"table_ids_total", &table.ids},
      {"table_bad_ids_total", &table.bad_ids},
      {"table_missing_keys_total", &table.missing_keys},
      {"table_cache_hits_total", &table.cache_hits},
      {"table_fetched_rows_total", &table.fetched_rows},
      {"table_source_cache_hits_total", &table.source_cache_hits},
  };
  int64_t next = INT64_MAX;
  for (const auto& metric : metrics) *metric.second = next--;
  const std::string page = Must(ToPrometheus({{stats}}));
  for (const auto& [name, value] : metrics) {
    const char* labels = absl::StartsWith(name, "table_") ? R"({table="t"})" : "";
    EXPECT_TRUE(absl::StrContains(page, absl::StrCat("\ntbe_", name, labels, " ", *value, "\n")))
        << name;
  }
  EXPECT_TRUE(absl::StrContains(page, R"(tbe_table_info{table="t",residence="remote"} 1)"));
}

TEST(Prometheus, KeepsNamesApartThatAreNotUtf8) {
  const auto has_label = [](const std::string& name, const std::string& label) {
    return absl::StrContains(Must(ToPrometheus({{StatsOf(name)}})), "{table=\"" + label + "\"}");
  };
  EXPECT_TRUE(has_label("\xFF", "\uFFFDff"));
  EXPECT_TRUE(has_label("\uFFFDff", "\uFFFDef\uFFFDbf\uFFFDbdff"));
  EXPECT_TRUE(has_label("\xED\xA0\x80", "\uFFFDed\uFFFDa0\uFFFD80"));  // This is a surrogate.
  EXPECT_TRUE(has_label("\xC0\x80", "\uFFFDc0\uFFFD80"));              // This is too long for a 0.
  EXPECT_TRUE(has_label("x\xE2\x82", "x\uFFFDe2\uFFFD82"));            // This is cut short.
}

TEST(Prometheus, RefusesLabelsThatWouldSpoilThePage) {
  const EngineStats stats = StatsOf("t");
  for (const char* name : {"", "1a", "__name__", "a-b", "a\"", "é", "table", "version"}) {
    EXPECT_TRUE(IsInvalid(ToPrometheus({{stats, {{name, "x"}}}}).status(), "cannot be named"));
  }
  EXPECT_TRUE(IsInvalid(ToPrometheus({{stats}, {stats, {{"a", ""}}}}).status(), "same labels"));
}

TEST(Escaping, LeavesOnlyWhatATerminalShowsAsItIs) {
  const std::string hostile = "\x1B[2J\r\x7F\u009B\u2028\u200B\xFF";
  const std::string escaped = R"(\033[2J\r\177\302\233\342\200\250\342\200\213\377)";
  EXPECT_EQ(Quoted(hostile + "\"\\\n é語"), '"' + escaped + R"(\"\\\n é語")");
  EXPECT_EQ(SafeForTerminal(hostile + "\"\\\n é語"), escaped + "\"\\\n é語");
  EXPECT_EQ(SafeForTerminal(Quoted(hostile)), Quoted(hostile));
}

}  // namespace
}  // namespace tbe::test
