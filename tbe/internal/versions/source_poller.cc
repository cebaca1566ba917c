#include "tbe/internal/versions/source_poller.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/log.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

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
  if (!is_started()) following_process_ = getpid();
}

void Upkeep::Work() {
  ++rounds_begun_;
  const absl::Status status = CatchExceptions([&] {
    auto no_fork = HoldOffForks();
    FreeRetired();
    no_fork.unlock();
    return FollowSources();
  });
  ++rounds_ended_;
  if (std::exchange(last_complaint_, status.code()) != status.code() && !status.ok()) {
    const auto no_fork = HoldOffForks();
    Log(store_.log(), absl::StrCat("cannot follow the model's source: ", status.message()));
  }
}

absl::Status Upkeep::RetryOnNewVersion(absl::FunctionRef<absl::Status()> lookup) {
  const ScopedLookupStart start;
  return CatchExceptions([&] {
    while (true) {
      TBE_RETURN_IF_ERROR(ResumeIfForked());
      const int64_t first_version = store_.published_first_version();
      absl::Status status = lookup();
      if (!absl::IsDataLoss(status)) return status;
      TBE_ASSIGN_OR_RETURN(const bool has_moved_on, AwaitVersionAfter(first_version));
      if (!has_moved_on) return status;
    }
  });
}

// The thread asks the sources, so that many failed lookups open the successor only once, and so
// that none of them waits past its deadline for a swap. Returns false if there is no newer version.
absl::StatusOr<bool> Upkeep::AwaitVersionAfter(int64_t first_version) {
  std::chrono::milliseconds limit(0);
  for (const auto& source : SourcesOf(store_.current()->model)) {
    limit = std::max(limit, source->deadline());
  }
  const int64_t round = rounds_begun_ + 1;
  chore_.Wake();
  while (true) {
    const bool has_asked = rounds_ended_ >= round;
    if (store_.published_first_version() != first_version) return true;
    if (has_asked) return false;
    if (std::chrono::steady_clock::now() - LookupStart() >= limit) break;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return absl::DeadlineExceededError(
      "the rows of the engine's version are gone, and the version that is served now did not open "
      "within the deadline");
}

// A forked child lacks the thread. Its first lookup catches up, as the version of the fork may be
// long gone, and starts the thread anew.
absl::Status Upkeep::ResumeIfForked() {
  if (!is_started() || following_process_ == getpid()) return absl::OkStatus();
  const std::lock_guard resuming(resume_mutex_);
  if (following_process_ == getpid()) return absl::OkStatus();
  const absl::Status status = FollowSources();
  rounds_ended_ = rounds_begun_.load();  // the parent's thread may have been in a round
  Start();
  following_process_ = getpid();
  // The thread reports other errors. This one has used up the lookup's time.
  return absl::IsDeadlineExceeded(status) ? status : absl::OkStatus();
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
