// The plain way to keep a table in Valkey: a key for each row, read with MGET. It shares the
// client's connections and rounds, so that only the layout and the commands differ.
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

  // Asks for each distinct id once, in one pipelined round to all nodes. A cluster takes an MGET
  // only within one slot. Any number of threads may call it.
  absl::Status Gather(absl::Span<const int32_t> ids, uint8_t* out);

 private:
  valkey::Cluster cluster_;
  const bool is_cluster_;
  const TableLayout table_;
};

}  // namespace tbe::bench
