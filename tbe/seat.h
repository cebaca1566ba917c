// What a store knows of a context: whether it is in a lookup, and its counts.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/gate.h"
#include "tbe/stats.h"

namespace tbe {

struct Counts {
  int64_t requests = 0;
  std::vector<TableCounts> tables;
};

// For one writer, which then needs no locked instruction, and any number of readers.
class Counter {
 public:
  void Add(int64_t count) { value_.store(value() + count, std::memory_order_relaxed); }
  int64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

// It may outlive its context for a moment.
class Seat : public Presence {
 public:
  struct OfTable {
    Counter ids;
    Counter fetched_rows;
    std::atomic<int64_t> bad_ids = 0;  // a lookup's workers add to it
  };

  explicit Seat(size_t table_count) : tables(table_count) {}
  virtual ~Seat() = default;

  // Any thread may call it, one at a time, until the context has left.
  virtual absl::Status AddCounts(Counts& counts) const {
    counts.requests += requests.value();
    for (size_t i = 0; i < tables.size(); ++i) {
      counts.tables[i].ids += tables[i].ids.value();
      counts.tables[i].bad_ids += tables[i].bad_ids;
      counts.tables[i].fetched_rows += tables[i].fetched_rows.value();
    }
    return absl::OkStatus();
  }

  Counter requests;
  std::vector<OfTable> tables;
};

using Seats = std::vector<std::shared_ptr<Seat>>;
using SeatSpan = absl::Span<const std::shared_ptr<Seat>>;

// What calls get that come out of turn.
inline absl::Status ReplayIsOpen() {
  return absl::FailedPreconditionError("the context is between BeginReplay and EndReplay");
}

inline absl::Status NoReplayIsOpen() {
  return absl::FailedPreconditionError("EndReplay has no BeginReplay before it");
}

}  // namespace tbe
