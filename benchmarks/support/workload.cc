// This file parses workloads.json into the list of workloads that the C++ benchmarks share.
#include "benchmarks/support/workload.h"

#include <algorithm>
#include <stdexcept>

#include "nlohmann/json.hpp"

namespace tbe::bench {
namespace {

constexpr char kWorkloadsJson[] =
#include "benchmarks/workloads.inc"
    ;

const Workload* Find(const std::vector<Workload>& workloads, const std::string& name) {
  const auto found = std::find_if(workloads.begin(), workloads.end(),
                                  [&](const Workload& workload) { return workload.name == name; });
  return found == workloads.end() ? nullptr : &*found;
}

std::vector<TableGroup> ParseTables(const nlohmann::json& tables,
                                    const std::vector<Workload>& earlier) {
  if (tables.is_string()) {
    const Workload* same = Find(earlier, tables);
    if (same == nullptr) throw std::invalid_argument("no earlier workload " + tables.dump());
    return same->tables;
  }
  std::vector<TableGroup> groups;
  for (const nlohmann::json& group : tables) {
    const auto format = RowFormatNamed(group.at(3).get<std::string>());
    if (!format) throw std::invalid_argument("unknown format in " + group.dump());
    groups.push_back({group.at(0), group.at(1), group.at(2), *format, group.at(4),
                      group.at(5) == "lognormal", group.size() > 6 && group.at(6) == "user"});
  }
  return groups;
}

std::vector<Workload> Parse(const char* list) {
  const auto file = nlohmann::json::parse(kWorkloadsJson);
  std::vector<Workload> workloads;
  for (const nlohmann::json& entry : file.at(list)) {
    Workload workload{entry.at("name")};
    if (entry.at("op") == "sequence") workload.op = Op::kSequence;
    if (entry.at("op") == "dequantize") workload.op = Op::kDequantize;
    workload.batch = entry.value("batch", 0);
    workload.zipf = entry.value("ids", "uniform") == "zipf";
    workload.weighted = entry.value("weighted", false);
    workload.tables = ParseTables(entry.at("tables"), workloads);
    workloads.push_back(std::move(workload));
  }
  return workloads;
}

}  // namespace

const std::vector<Workload>& Workloads() {
  static const std::vector<Workload> workloads = Parse("workloads");
  return workloads;
}

const Workload& RankingWorkload() {
  static const Workload workload = Parse("ranking").front();
  return workload;
}

const Workload* FindWorkload(const std::string& name) { return Find(Workloads(), name); }

int64_t TableBytes(const Workload& workload) {
  int64_t bytes = 0;
  for (const TableGroup& group : workload.tables) {
    bytes += group.count * group.rows * RowBytes(group.format, group.dim);
  }
  return bytes;
}

Workload Shrink(Workload workload, int64_t max_bytes) {
  const double factor =
      std::min(1.0, static_cast<double>(max_bytes) / static_cast<double>(TableBytes(workload)));
  for (TableGroup& group : workload.tables) {
    group.rows =
        std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(group.rows) * factor));
  }
  return workload;
}

}  // namespace tbe::bench
