#include "tbe/internal/versions/source_poller.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/util/await.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/log.h"
#include "tbe/status_macros.h"

namespace tbe {

SourcePoller::SourcePoller(std::function<std::shared_ptr<const Snapshot>()> current,
                           std::function<absl::Status(const RowSource&, const Model&)> swap_in,
                           LogSink log)
    : current_(std::move(current)),
      swap_in_(std::move(swap_in)),
      log_(std::move(log)),
      thread_(std::chrono::milliseconds(kFollowMilliseconds), [this] { RunRound(); }) {}

void SourcePoller::Start() {
  thread_.Start();
  if (!is_started()) polling_depth_ = fork_depth;
}

void SourcePoller::RunRound() {
  ++rounds_begun_;
  const absl::Status status = CatchExceptions([&] { return PollSources(); });
  ++rounds_ended_;
  if (std::exchange(last_complaint_, status.code()) != status.code() && !status.ok()) {
    const ForkGuard no_fork;  // The sink may take a lock that a child would need.
    Log(log_, absl::StrCat("cannot follow the model's source: ", status.message()));
  }
}

absl::Status SourcePoller::PollSources() {
  std::set<std::shared_ptr<const RowSource>> sources;
  if (const std::shared_ptr<const Snapshot> now = current_()) sources = SourcesOf(now->model);
  absl::Status first;
  for (const auto& source : sources) {
    const absl::StatusOr<std::optional<Model>> successor = source->Successor();
    first.Update(successor.ok() && *successor ? Follow(*source, **successor) : successor.status());
  }
  return first;
}

// The engine follows even an older version, because the rows of its own are then gone.
absl::Status SourcePoller::Follow(const RowSource& source, const Model& successor) {
  TBE_RETURN_IF_ERROR(swap_in_(source, successor));
  const Publication before = source.publication();
  for (const auto& next : SourcesOf(successor)) {
    const Publication now = next->publication();
    if (now.order >= before.order) continue;
    const ForkGuard no_fork;  // The sink may take a lock that a child would need.
    Log(log_, absl::StrCat("the engine has gone back to an older model, ", now.name,
                           ", because its source has lost ", before.name,
                           ". A server may have restarted from an old snapshot, or failed over. "
                           "Publish the newest model again"));
  }
  return absl::OkStatus();
}

// The thread asks the sources, so that many failed lookups open the successor only once, and so
// that none of them waits past its deadline for a swap.
absl::StatusOr<bool> SourcePoller::AwaitSwapAfter(int64_t version) {
  std::chrono::milliseconds limit(0);
  for (const auto& source : SourcesOf(current_()->model)) {
    limit = std::max(limit, source->deadline());
  }
  const auto has_swapped = [&] { return current_()->first_version > version; };
  if (limit.count() == 0) return has_swapped();  // No served table is remote any more.
  const int64_t round = rounds_begun_ + 1;
  thread_.Wake();
  if (Await([&] { return rounds_ended_ >= round || has_swapped(); },
            LookupStart() + limit - Clock::now())) {
    return has_swapped();
  }
  return absl::DeadlineExceededError(
      "the rows of the engine's version are gone, and the version that is served now did not open "
      "within the deadline");
}

absl::Status SourcePoller::ResumeIfForked() {
  if (polling_depth_ == fork_depth) return absl::OkStatus();
  const LongMutexLock resuming(resume_mutex_);
  if (polling_depth_ == fork_depth) return absl::OkStatus();
  const absl::Status status = PollSources();
  rounds_ended_ = rounds_begun_.load();  // The parent's thread may have been in a round.
  thread_.Start();
  polling_depth_ = fork_depth;
  // The thread reports other errors. This one has used up the lookup's time.
  return absl::IsDeadlineExceeded(status) ? status : absl::OkStatus();
}

}  // namespace tbe
