// The shapes that the benchmarks measure. workloads.json, which is compiled in, lists them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tbe/quant/format.h"

namespace tbe::bench {

enum class Op : uint8_t { kSequence, kSum, kDequantize };

// `count` tables of one shape, each of them one feature.
struct TableGroup {
  int count = 1;
  int64_t rows = 0;
  int dim = 0;
  RowFormat format = RowFormat::kInt4;
  int ids_per_bag = 1;
  bool lognormal = false;  // whether `ids_per_bag` is the bags' mean length, or the length of each
};

struct Workload {
  std::string name;
  Op op = Op::kSum;
  int batch = 0;
  bool zipf = false;
  bool weighted = false;
  std::vector<TableGroup> tables = {};  // of one dim in a sequence lookup
};

const std::vector<Workload>& Workloads();

// Null if there is none of that name.
const Workload* FindWorkload(const std::string& name);

int64_t TableBytes(const Workload& workload);

// Cuts the row counts by one factor, if need be, so that the tables take about `max_bytes`.
Workload Shrink(Workload workload, int64_t max_bytes);

}  // namespace tbe::bench
