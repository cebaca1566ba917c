// A Workload describes the tables and the shape of the requests that a benchmark measures.
// workloads.json, which is compiled in, lists the workloads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tbe/quant/format.h"

namespace tbe::bench {

enum class Op : uint8_t { kSequence, kSum, kDequantize };

// A TableGroup is `count` tables of the same shape, each of which is one feature.
struct TableGroup {
  int count = 1;
  int64_t rows = 0;
  int dim = 0;
  RowFormat format = RowFormat::kInt4;
  int ids_per_bag = 1;
  // If this is set, the bags' lengths vary and `ids_per_bag` is their mean.
  bool lognormal = false;
  bool is_user = false;  // Each of these features has one bag, which all the samples share.
};

struct Workload {
  std::string name;
  Op op = Op::kSum;
  int batch = 0;
  bool zipf = false;
  bool weighted = false;
  std::vector<TableGroup> tables = {};  // In a sequence lookup, they all have the same dim.
  bool expand = true;                   // See Request::expand.
};

const std::vector<Workload>& Workloads();

// Returns the request of one user against many candidates, which is not one of Workloads().
const Workload& RankingWorkload();

// Returns null if no workload has that name.
const Workload* FindWorkload(const std::string& name);

int64_t TableBytes(const Workload& workload);

// Cuts the row counts by one factor, if need be, so that the tables take about `max_bytes`.
Workload Shrink(Workload workload, int64_t max_bytes);

}  // namespace tbe::bench
