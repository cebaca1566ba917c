#include "tbe/internal/versions/reader.h"

#include <algorithm>
#include <utility>

#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {

Seat::Seat(const Plan& plan) : Presence(plan.tables()), tables(plan.model().tables().size()) {}

absl::Status Seat::AddCounts(Counts& counts) const {
  counts.requests += requests.value();
  for (size_t i = 0; i < tables.size(); ++i) {
    counts.tables[i].ids += tables[i].ids.value();
    counts.tables[i].bad_ids += tables[i].bad_ids;
    counts.tables[i].fetched_rows += tables[i].fetched_rows.value();
  }
  return absl::OkStatus();
}

void Roster::Join(std::shared_ptr<Seat> seat) {
  const std::lock_guard lock(seats_mutex_);
  seats_.push_back(std::move(seat));
}

void Roster::Leave(Seat& seat) {
  seat.Set(Presence::kIdle);
  const std::lock_guard counting(counts_mutex_);
  CatchExceptions([&] { return seat.AddCounts(past_counts_); }).IgnoreError();
  const std::lock_guard lock(seats_mutex_);
  const auto is_it = [&](const std::shared_ptr<Seat>& other) { return other.get() == &seat; };
  seats_.erase(std::remove_if(seats_.begin(), seats_.end(), is_it), seats_.end());
}

Seats Roster::seats() const {
  const std::lock_guard lock(seats_mutex_);
  return seats_;
}

Seats Roster::SeatsAt(absl::FunctionRef<void()> moment) const {
  const std::lock_guard lock(seats_mutex_);
  Seats present = seats_;
  moment();
  return present;
}

absl::StatusOr<Counts> Roster::Count() const {
  const std::lock_guard counting(counts_mutex_);
  Counts counts = past_counts_;
  for (const std::shared_ptr<Seat>& seat : seats()) TBE_RETURN_IF_ERROR(seat->AddCounts(counts));
  return counts;
}

}  // namespace tbe
