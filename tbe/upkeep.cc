#include "tbe/upkeep.h"

#include <set>
#include <utility>

#include "tbe/log.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "tbe/store.h"
#include "tbe/work.h"

namespace tbe {

Upkeep::Upkeep(Store& store)
    : store_(store), chore_(std::chrono::milliseconds(kFollowMilliseconds), [this] { Work(); }) {}

void Upkeep::Retire(std::shared_ptr<const Snapshot> snapshot, std::shared_ptr<Seat> seat) {
  try {
    const std::lock_guard lock(retired_mutex_);
    retired_.reserve(retired_.size() + 1);
    retired_.push_back({std::move(snapshot), std::move(seat)});
    chore_.Wake();
  } catch (const std::bad_alloc&) {
    store_.device().Drain({&seat, 1});
  }
}

void Upkeep::FreeRetired() {
  const std::lock_guard freeing(freeing_mutex_);
  std::unique_lock lock(retired_mutex_);
  Seats holders;
  for (const Retired& one : retired_) holders.push_back(one.seat);
  const std::vector<Retired> retired = std::exchange(retired_, {});
  lock.unlock();
  store_.device().Drain(holders);
}

void Upkeep::Start() {
  chore_.Start();
  if (following_process_ == 0) following_process_ = getpid();
}

void Upkeep::Work() {
  const absl::Status status = CatchExceptions([&] {
    auto no_fork = HoldOffForks();
    FreeRetired();
    no_fork.unlock();
    return FollowSources();
  });
  if (std::exchange(last_complaint_, status.code()) != status.code() && !status.ok()) {
    const auto no_fork = HoldOffForks();
    Log(store_.log(), absl::StrCat("cannot follow the model's source: ", status.message()));
  }
}

absl::Status Upkeep::Resume() {
  return CatchExceptions([&] {
    const std::lock_guard resuming(resume_mutex_);
    if (following_process_ == getpid()) return absl::OkStatus();
    const absl::Status status = FollowSources();
    Start();
    following_process_ = getpid();
    // The thread reports other errors. This one has used up the lookup's time.
    return absl::IsDeadlineExceeded(status) ? status : absl::OkStatus();
  });
}

// No fork waits for a source to answer, which may take all of its deadline, time after time.
absl::Status Upkeep::FollowSources() {
  auto no_fork = HoldOffForks();
  std::set<std::shared_ptr<const RowSource>> sources;
  if (const std::shared_ptr<const Snapshot> now = store_.current()) sources = SourcesOf(now->model);
  no_fork.unlock();
  absl::Status first;
  for (const auto& source : sources) first.Update(Follow(*source));
  return first;
}

absl::Status Upkeep::Follow(const RowSource& source) {
  TBE_ASSIGN_OR_RETURN(const std::optional<Model> successor, source.Successor());
  if (!successor) return absl::OkStatus();
  const auto no_fork = HoldOffForks();
  return store_.SwapInSuccessor(source, *successor);
}

}  // namespace tbe
