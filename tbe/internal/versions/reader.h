// What a store knows of its contexts: whether each is in a lookup, and its counts.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/internal/versions/reader_gate.h"
#include "tbe/plan.h"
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

  explicit Seat(const Plan& plan);
  virtual ~Seat() = default;

  // Any thread may call it, one at a time, until the context has left.
  virtual absl::Status AddCounts(Counts& counts) const;

  Counter requests;
  std::vector<OfTable> tables;
};

using Seats = std::vector<std::shared_ptr<Seat>>;
using SeatSpan = absl::Span<const std::shared_ptr<Seat>>;

// Any number of threads may use it at once.
class Roster {
 public:
  explicit Roster(size_t table_count) : past_counts_{0, std::vector<TableCounts>(table_count)} {}

  // A context leaves when its work has ended.
  void Join(std::shared_ptr<Seat> seat);
  void Leave(Seat& seat);

  Seats seats() const;

  // Those that joined before `moment`, which it calls. If it throws, it has not called that.
  Seats SeatsAt(absl::FunctionRef<void()> moment) const;

  // Of all that have ever joined.
  absl::StatusOr<Counts> Count() const;

 private:
  mutable std::mutex counts_mutex_;  // so that a leaving seat counts once
  Counts past_counts_;
  mutable std::mutex seats_mutex_;  // never for long
  Seats seats_;
};

// What calls get that come out of turn.
inline absl::Status ReplayIsOpen() {
  return absl::FailedPreconditionError("the context is between BeginReplay and EndReplay");
}

inline absl::Status NoReplayIsOpen() {
  return absl::FailedPreconditionError("EndReplay has no BeginReplay before it");
}

}  // namespace tbe
