// RowKeys keeps a table in Valkey in the plain way, with a key for each row, and reads it with
// MGET. It is the baseline of cluster_benchmark.cc. It uses tbe's own connections and pipelining,
// so that only the layout and the commands differ from tbe's.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/layout.h"
#include "valkey/client/cluster.h"

namespace tbe::bench {

class RowKeys {
 public:
  RowKeys(const valkey::Address& address, bool is_cluster, const TableLayout& table)
      : cluster_(address), is_cluster_(is_cluster), table_(table) {}

  absl::Status Store();

  // Copies the rows of `ids` to `out`. It asks for each distinct id once, in one pipelined round to
  // all nodes. The keys are grouped by slot, because a cluster refuses an MGET that spans slots.
  // Any number of threads may call it.
  absl::Status Gather(absl::Span<const int32_t> ids, uint8_t* out);

 private:
  valkey::Cluster cluster_;
  const bool is_cluster_;
  const TableLayout table_;
};

}  // namespace tbe::bench
