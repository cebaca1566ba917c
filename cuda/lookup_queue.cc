#include "cuda/lookup_queue.h"

#include <utility>
#include <vector>

#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// Adds the counts that the kernels keep, which cover the replays of graphs too.
class TallyingSeat final : public GpuSeat {
 public:
  TallyingSeat(const GpuTables& tables, const Plan& plan, const Scratch& scratch, OwnedEvent event)
      : GpuSeat(plan, scratch, std::move(event)),
        tables_(tables),
        plan_(plan),
        tallies_(scratch.counters) {}

  absl::Status AddCounts(Counts& counts) const override {
    std::vector<FeatureCounters> counters(plan_.feature_count() + 1);
    TBE_RETURN_IF_ERROR(
        tables_.Download(counters.data(), tallies_,
                         static_cast<int64_t>(counters.size() * sizeof(FeatureCounters))));
    for (int f = 0; f < plan_.feature_count(); ++f) {
      TableCounts& table = counts.tables[plan_.features()[f].table];
      table.ids += static_cast<int64_t>(counters[f].ids);
      table.cache_hits += static_cast<int64_t>(counters[f].cache_hits);
      table.bad_ids += static_cast<int64_t>(counters[f].bad_ids);
    }
    counts.requests += static_cast<int64_t>(counters.back().ids);
    return Seat::AddCounts(counts);
  }

 private:
  const GpuTables& tables_;
  const Plan& plan_;
  const FeatureCounters* tallies_;
};

}  // namespace

LookupQueue::LookupQueue(Store& store, const GpuTables& tables, const Plan& plan,
                         const Scratch& scratch, std::shared_ptr<GpuSeat> seat, OwnedEvent replayed)
    : store_(store),
      tables_(tables),
      features_(scratch.features),
      seat_(std::move(seat)),
      writer_(plan),
      captures_(std::move(replayed)),
      version_(store.current()->version) {
  store_.roster().Join(seat_);
}

absl::StatusOr<std::unique_ptr<LookupQueue>> LookupQueue::Create(Store& store,
                                                                 const GpuTables& tables,
                                                                 const Plan& plan,
                                                                 const Scratch& scratch) {
  TBE_ASSIGN_OR_RETURN(OwnedEvent queued, NewEvent());
  TBE_ASSIGN_OR_RETURN(OwnedEvent replayed, NewEvent());
  auto seat = std::make_shared<TallyingSeat>(tables, plan, scratch, std::move(queued));
  return std::unique_ptr<LookupQueue>(
      new LookupQueue(store, tables, plan, scratch, std::move(seat), std::move(replayed)));
}

LookupQueue::~LookupQueue() {
  const ScopedSetup setup(tables_.gpu().device);
  WaitForQueued().IgnoreError();
  store_.roster().Leave(*seat_);
  if (seat_->graph_tables.is_bound()) tables_.CountCapturedContexts(-1);
  seat_->graph_tables.Release();
}

absl::Status LookupQueue::FollowUpdates(cudaStream_t stream) {
  if (!seat_->lags_updates) return absl::OkStatus();
  TBE_RETURN_IF_ERROR(tables_.FollowUpdates(stream));
  seat_->lags_updates = false;
  return absl::OkStatus();
}

// Call it when the timeline has the work that moves the graphs off `old`.
void LookupQueue::Retire(std::shared_ptr<const Snapshot> old) {
  if (old != nullptr) store_.upkeep().Retire(std::move(old), seat_);
}

absl::Status LookupQueue::LookUp(cudaStream_t stream,
                                 absl::FunctionRef<absl::Status(const Snapshot&)> queue) {
  const Store::Visit visit(store_, *seat_);
  const Snapshot& snapshot = visit.snapshot();
  return Append(stream, [&] {
    TBE_RETURN_IF_ERROR(FollowUpdates(stream));
    if (bound_ != snapshot.first_version) {
      TBE_RETURN_IF_ERROR(writer_.Write(snapshot.model, features_, stream));
      bound_ = snapshot.first_version;
    }
    version_ = snapshot.version;
    return queue(snapshot);
  });
}

absl::Status LookupQueue::Append(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
  TBE_RETURN_IF_ERROR(captures_.FollowReplays(stream));
  return seat_->timeline.Append(stream, queue);
}

absl::Status LookupQueue::CaptureLookup(cudaStream_t stream,
                                        absl::FunctionRef<absl::Status()> queue) {
  const Store::Visit visit(store_, *seat_);
  if (!seat_->graph_tables.is_bound()) {
    // An update that is queued already will not close this context's gate, so it must end first.
    const ScopedSetup setup(tables_.gpu().device);
    TBE_RETURN_IF_ERROR(tables_.WaitForUpdates());
    TBE_ASSIGN_OR_RETURN(const OwnedStream own, NewStream());
    TBE_RETURN_IF_ERROR(seat_->graph_tables.MoveTo(visit.snapshot(), own.get()).status());
    tables_.CountCapturedContexts(1);
    TBE_RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(own.get()), "describe the tables"));
  }
  version_ = visit.snapshot().version;
  return Capture(stream, queue);
}

absl::Status LookupQueue::Capture(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
  return captures_.Capture(stream, queue);
}

absl::Status LookupQueue::LookUpNothing() {
  if (in_replay()) return ReplayIsOpen();
  version_ = Store::Visit(store_, *seat_).snapshot().version;
  seat_->requests.Add(1);
  return absl::OkStatus();
}

absl::Status LookupQueue::BeginReplay(cudaStream_t stream) {
  TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
  if (capturing) {
    return absl::FailedPreconditionError(
        "BeginReplay goes before a graph's launch, not into its capture");
  }
  const Store::Visit visit(store_, *seat_);
  TBE_RETURN_IF_ERROR(seat_->timeline.Begin(stream));
  TBE_RETURN_IF_ERROR(FollowUpdates(stream));
  if (seat_->graph_tables.is_bound()) {  // a swap under way may not have reached it yet
    TBE_ASSIGN_OR_RETURN(auto old, seat_->graph_tables.MoveTo(visit.snapshot(), stream));
    if (old != nullptr) TBE_RETURN_IF_ERROR(seat_->timeline.End(stream));
    Retire(std::move(old));
  }
  version_ = visit.snapshot().version;
  seat_->graph_tables.BeginBracket();
  Gate::ContinueAsReplay(seat_);  // which updates wait for
  return absl::OkStatus();
}

absl::Status LookupQueue::CloseBracket(cudaStream_t stream) {
  auto old =
      seat_->graph_tables.EndBracket(store_, stream, [&] { return seat_->timeline.End(stream); });
  seat_->Set(Presence::kIdle);
  TBE_RETURN_IF_ERROR(old.status());
  Retire(*std::move(old));
  return absl::OkStatus();
}

absl::Status LookupQueue::EndReplay(cudaStream_t stream) {
  if (!in_replay()) return NoReplayIsOpen();
  if (seat_->timeline.IsOn(stream)) return CloseBracket(stream);
  AbandonReplay();
  return absl::FailedPreconditionError("EndReplay has another stream than BeginReplay had");
}

// The bracket's own stream may be gone. The gate on the GPU keeps its replays whole all the same.
void LookupQueue::AbandonReplay() {
  if (!in_replay()) return;
  const ScopedSetup setup(tables_.gpu().device);
  const absl::StatusOr<OwnedStream> own = NewStream();
  cudaStream_t stream = own.ok() ? own->get() : cudaStreamPerThread;
  seat_->timeline.Begin(stream).IgnoreError();
  seat_->lags_updates = true;  // the timeline may lack the bracket's wait for them
  CloseBracket(stream).IgnoreError();
}

absl::Status LookupQueue::Wait(std::optional<cudaStream_t> replayed_on) const {
  TBE_RETURN_IF_ERROR(WaitForQueued());
  TBE_RETURN_IF_ERROR(captures_.WaitForReplays());
  if (!replayed_on) return absl::OkStatus();
  return ToStatus(cudaStreamSynchronize(*replayed_on), "wait for the stream");
}

}  // namespace tbe::cuda
