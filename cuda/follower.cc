#include "cuda/follower.h"

#include <algorithm>
#include <utility>

#include "cuda/launch_shape.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// Adds the counts that the kernels keep, which cover the replays of graphs too.
class TallyingSeat final : public GpuSeat {
 public:
  TallyingSeat(const GpuTables& tables, const Plan& plan, const Tally* tallies, OwnedEvent event)
      : GpuSeat(plan, std::move(event)), tables_(tables), plan_(plan), tallies_(tallies) {}

  absl::Status AddCounts(Counts& counts) const override {
    std::vector<Tally> tallies(plan_.feature_count() + 1);
    TBE_RETURN_IF_ERROR(tables_.Download(tallies.data(), tallies_,
                                         static_cast<int64_t>(tallies.size() * sizeof(Tally))));
    for (int f = 0; f < plan_.feature_count(); ++f) {
      TableCounts& table = counts.tables[plan_.features()[f].table];
      table.ids += static_cast<int64_t>(tallies[f].ids);
      table.cache_hits += static_cast<int64_t>(tallies[f].cache_hits);
      table.bad_ids += static_cast<int64_t>(tallies[f].bad_ids);
    }
    counts.requests += static_cast<int64_t>(tallies.back().ids);
    return Seat::AddCounts(counts);
  }

 private:
  const GpuTables& tables_;
  const Plan& plan_;
  const Tally* tallies_;
};

void Describe(const Plan& plan, const Model& model, std::vector<DeviceFeature>& features) {
  int32_t span = 0;
  for (int f = 0; f < plan.feature_count(); ++f) {
    const PlannedFeature& feature = plan.features()[f];
    const bool staged = !model.tables()[feature.table].gpu;
    TableLayout table = model.tables()[feature.table].layout;
    if (staged) {
      table.data = nullptr;
      table.stride = StagedStride(table);
    }
    const RowShape shape = RowShape::Of(table);
    if (f != 0 && !features[f - 1].shape.Covers(shape)) ++span;
    const int64_t plain_rows = !staged && table.remap.kind == Remap::Kind::kNone ? table.rows : 0;
    features[f] = {shape,
                   GroupShapeOf(table.format, table.dim, shape.whole_octets, false),
                   GroupShapeOf(table.format, table.dim, shape.whole_octets, true),
                   table,
                   static_cast<uint32_t>(std::min<int64_t>(plain_rows, INT32_MAX)),
                   feature.column,
                   span,
                   staged ? StagedPlace::TagOf(feature.table) : 0,
                   feature.pooling == Pooling::kMean};
  }
}

absl::Status Nothing() { return absl::OkStatus(); }

}  // namespace

Follower::Follower(Store& store, const GpuTables& tables, const Plan& plan, const Scratch& scratch,
                   std::shared_ptr<GpuSeat> seat)
    : store_(store),
      tables_(tables),
      plan_(plan),
      features_(scratch.features),
      seat_(std::move(seat)),
      described_(plan.feature_count()) {
  store_.roster().Join(seat_);
}

absl::StatusOr<std::unique_ptr<Follower>> Follower::Create(Store& store, const GpuTables& tables,
                                                           const Plan& plan,
                                                           const Scratch& scratch) {
  TBE_ASSIGN_OR_RETURN(OwnedEvent event, NewEvent());
  std::unique_ptr<Follower> follower(new Follower(
      store, tables, plan, scratch,
      std::make_shared<TallyingSeat>(tables, plan, scratch.tallies, std::move(event))));
  const Store::Visit visit(store, *follower->seat_);
  TBE_RETURN_IF_ERROR(follower->BindNow(visit.snapshot()));
  follower->version_ = visit.snapshot().version;
  return follower;
}

Follower::~Follower() {
  const ScopedSetup setup(tables_.gpu().device);
  WaitForQueued().IgnoreError();
  store_.roster().Leave(*seat_);
}

// It rewrites the features and no more, so that it waits for no update.
absl::Status Follower::BindNow(const Snapshot& snapshot) {
  const ScopedSetup setup(tables_.gpu().device);
  TBE_ASSIGN_OR_RETURN(const OwnedStream stream, NewStream());
  TBE_RETURN_IF_ERROR(
      seat_->timeline.Append(stream.get(), [&] { return Bind(snapshot, stream.get()); }));
  return WaitForQueued();
}

absl::Status Follower::Bind(const Snapshot& snapshot, cudaStream_t stream) {
  Describe(plan_, snapshot.model, described_);
  TBE_RETURN_IF_ERROR(
      ToStatus(LaunchWriteFeatures(features_, described_.data(), plan_.feature_count(), stream),
               "switch to the new tables"));
  bound_ = snapshot.born;
  return absl::OkStatus();
}

// Call it when the features point to `snapshot`, and the timeline has the work that made them.
void Follower::Hold(const Snapshot& snapshot) {
  if (held_.get() == &snapshot) return;
  std::shared_ptr<const Snapshot> old = std::exchange(held_, snapshot.shared_from_this());
  if (old != nullptr) store_.upkeep().Retire(std::move(old), seat_);
}

absl::Status Follower::Advance(const Snapshot& snapshot, cudaStream_t stream,
                               absl::FunctionRef<absl::Status()> then) {
  absl::Status status = seat_->timeline.Append(stream, [&] {
    if (seat_->lags_updates) {
      TBE_RETURN_IF_ERROR(tables_.FollowUpdates(stream));
      seat_->lags_updates = false;
    }
    if (bound_ != snapshot.born) TBE_RETURN_IF_ERROR(Bind(snapshot, stream));
    version_ = snapshot.version;
    return then();
  });
  if (held_ != nullptr && bound_ == snapshot.born) Hold(snapshot);
  return status;
}

absl::Status Follower::LookUp(cudaStream_t stream,
                              absl::FunctionRef<absl::Status(const Snapshot&)> queue) {
  TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
  const Store::Visit visit(store_, *seat_);
  const Snapshot& snapshot = visit.snapshot();
  if (!capturing) return Advance(snapshot, stream, [&] { return queue(snapshot); });
  was_captured_ = true;
  if (held_ == nullptr) {
    // The features may point to tables that are gone, and the graph must not rewrite them.
    if (bound_ != snapshot.born) TBE_RETURN_IF_ERROR(BindNow(snapshot));
    Hold(snapshot);
    version_ = snapshot.version;
  }
  return queue(*held_);
}

absl::Status Follower::Append(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue) {
  TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
  was_captured_ |= capturing;
  return capturing ? queue() : seat_->timeline.Append(stream, queue);
}

absl::Status Follower::LookUpNothing() {
  if (in_replay()) return ReplayIsOpen();
  version_ = Store::Visit(store_, *seat_).snapshot().version;
  seat_->requests.Add(1);
  return absl::OkStatus();
}

absl::Status Follower::BeginReplay(cudaStream_t stream) {
  TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
  if (capturing) {
    return absl::FailedPreconditionError(
        "BeginReplay goes before a graph's launch, not into its capture");
  }
  const Store::Visit visit(store_, *seat_);
  const Snapshot& snapshot = visit.snapshot();
  if (!seat_->lags_updates && bound_ == snapshot.born) {
    TBE_RETURN_IF_ERROR(seat_->timeline.Begin(stream));
    version_ = snapshot.version;
  } else {
    TBE_RETURN_IF_ERROR(Advance(snapshot, stream, Nothing));
  }
  Gate::ContinueAsReplay(seat_);  // which updates wait for. Swaps need not: see `held_`
  return absl::OkStatus();
}

absl::Status Follower::EndReplay(cudaStream_t stream) {
  if (!in_replay()) return NoReplayIsOpen();
  absl::Status status =
      seat_->timeline.IsOn(stream)
          ? seat_->timeline.End(stream)
          : absl::FailedPreconditionError("EndReplay has another stream than BeginReplay had");
  seat_->Set(Presence::kIdle);
  return status;
}

absl::Status Follower::Wait(std::optional<cudaStream_t> replayed_on) const {
  TBE_RETURN_IF_ERROR(WaitForQueued());
  constexpr const char* kAction = "wait for the replays";
  if (replayed_on) return ToStatus(cudaStreamSynchronize(*replayed_on), kAction);
  return was_captured_ ? ToStatus(cudaDeviceSynchronize(), kAction) : absl::OkStatus();
}

}  // namespace tbe::cuda
