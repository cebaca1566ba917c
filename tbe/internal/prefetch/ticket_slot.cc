#include "tbe/internal/prefetch/ticket_slot.h"

#include <utility>

#include "tbe/cancel.h"
#include "tbe/internal/lookup/worst_error.h"
#include "tbe/internal/util/await.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/log.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A bad id leaves the rest of the result right.
bool HasResult(const absl::Status& status) { return status.ok() || absl::IsOutOfRange(status); }

std::vector<int64_t> Widened(const IndexSpan& values) {
  std::vector<int64_t> wide(values.size);
  for (int64_t i = 0; i < values.size; ++i) wide[i] = values[i];
  return wide;
}

}  // namespace

TicketSlot::TicketSlot(std::shared_ptr<TicketBackend> backend, ContextPool& contexts,
                       TaskPool& threads)
    : backend_(std::move(backend)), contexts_(contexts), threads_(threads) {}

TicketSlot::~TicketSlot() {
  AwaitPhase(Phase::kEnded);
  backend_->Close(backend_);
}

// A thread that slept through the fetch of a host table would wake too late, so it first polls.
void TicketSlot::AwaitPhase(Phase phase) const {
  Await([&] { return phase_ >= phase; }, kSpinTime);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return phase_ >= phase; });
}

// Waits until neither the lookup nor a copy uses the result.
absl::Status TicketSlot::Settle() const {
  AwaitPhase(Phase::kEnded);
  return backend_->WaitForCopies();
}

bool TicketSlot::is_idle() const {
  if (is_lent || backend_->in_graph()) return false;
  const std::lock_guard lock(mutex_);
  return phase_ == Phase::kEnded && uncollected_.ok();
}

// ---- Starting

void TicketSlot::Assign(std::shared_ptr<const EngineState> engine, Operation operation,
                        const PrefetchOptions& options) {
  KeepUnreported();
  was_in_graph_ = false;
  const std::lock_guard lock(mutex_);
  engine_.swap(engine);
  operation_ = operation;
  options_ = options;
  status_ = absl::OkStatus();  // The error of a ticket that was dropped concerns nobody.
  is_cancelled_ = false;
}

absl::Status TicketSlot::Start(const Request& request) {
  absl::Status status = Settle();
  const bool in_graph = backend_->in_graph();
  KeepUnreported();
  was_in_graph_ = in_graph;
  if (status.ok()) status = CatchExceptions([&] { return Prepare(request); });
  if (status.ok()) {
    backend_->OfferToReplays(written_ * SizeOf(options_.type));
    const std::lock_guard lock(mutex_);
    status = CatchExceptions([&] {
      threads_.Submit([this, in_graph] { Run(in_graph); });
      phase_ = Phase::kFetching;
      is_reported_ = false;
      return absl::OkStatus();
    });
  }
  if (!status.ok()) SetRefused(status);
  // The GPU must have all the lookup's work before the graph that waits for it is launched.
  if (in_graph) AwaitPhase(Phase::kQueued);
  return status;
}

absl::Status TicketSlot::Prepare(const Request& given) {
  const Plan& plan = engine_->plan;
  TBE_RETURN_IF_ERROR(engine_->branch->status());
  TBE_RETURN_IF_ERROR(CheckContextOptions({0, 0, options_.bad_ids}));
  TBE_ASSIGN_OR_RETURN(const OutputShape shape, operation_ == Operation::kPooled
                                                    ? plan.PooledOutputShape(given)
                                                    : plan.SequenceOutputShape(given));
  if (backend_->in_graph()) TBE_RETURN_IF_ERROR(CheckFitsGraph(given, shape));
  const int64_t bytes = shape.size() * SizeOf(options_.type);
  TBE_ASSIGN_OR_RETURN(void* const data, Within(backend_->ReserveResult(bytes), "the result"));
  result_ = {data, shape.size(), options_.type};
  shape_ = shape;
  expands_ = given.expand;
  batch_sizes_ = Widened(given.batch_sizes);
  TBE_RETURN_IF_ERROR(CheckLookup(plan, kLargestContext, operation_, given, result_).status());

  Request copy = given;
  TBE_RETURN_IF_ERROR(backend_->TakeRequest(copy));
  copy.batch_sizes = batch_sizes_;
  // Inverse indices for no samples are never read, but they are not the same as none.
  if (given.inverse_indices.size == 0) copy.inverse_indices = given.inverse_indices;
  TBE_ASSIGN_OR_RETURN(written_, CountWritten(given));
  request_ = copy;
  return absl::OkStatus();
}

absl::Status TicketSlot::CheckFitsGraph(const Request& given, OutputShape shape) const {
  if (shape.rows != shape_.rows || shape.columns != shape_.columns) {
    return InvalidArgument("the output would be [", shape.rows, ", ", shape.columns,
                           "], but the ticket is in a graph that takes [", shape_.rows, ", ",
                           shape_.columns, "]");
  }
  if (given.expand == expands_ && (expands_ || Widened(given.batch_sizes) == batch_sizes_)) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "the ticket is in a graph, whose output would get another layout from this request's "
      "`expand` or `batch_sizes`");
}

// This also checks the offsets, so that the lookup itself can have no fault but a bad id.
absl::StatusOr<int64_t> TicketSlot::CountWritten(const Request& given) const {
  const Plan& plan = engine_->plan;
  Request bags = given;
  bags.inverse_indices = {};
  TBE_ASSIGN_OR_RETURN(const auto sequences, plan.SequenceShapesByFeature(bags));
  int64_t count = 0;
  if (operation_ == Operation::kSequence) {
    for (const OutputShape& sequence : sequences) count += sequence.size();
    return count;
  }
  if (given.expand) return shape_.size();
  TBE_ASSIGN_OR_RETURN(const auto parts, plan.PooledPartsByFeature(given));
  for (const OutputPart& part : parts) count += part.size();
  return count;
}

void TicketSlot::Run(bool in_graph) {
  const CancelCheck is_cancelled = [this] { return is_cancelled_.load(); };
  const ScopedCancellation scope(&is_cancelled);
  int64_t version = 0;
  const auto look_up = [&](Stream stream) {
    const LookupOptions how = {options_.bad_ids, &version, stream};
    return contexts_.LookUp(engine_, operation_, request_.value(), result_, how);
  };
  const auto on_queued = [this] {
    const std::lock_guard lock(mutex_);
    phase_ = Phase::kQueued;
    changed_.notify_all();
  };
  absl::Status status = CatchExceptions([&] {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    return backend_->Run(look_up, in_graph ? std::function<void()>(on_queued) : nullptr);
  });
  if (!HasResult(status)) backend_->OfferToReplays(TicketBackend::kNoResult);

  // The slot may be destroyed as soon as this lock is released.
  const std::lock_guard lock(mutex_);
  status_ = std::move(status);
  version_ = version;
  phase_ = Phase::kEnded;
  changed_.notify_all();
}

void TicketSlot::SetRefused(const absl::Status& why) {
  request_.reset();
  backend_->OfferToReplays(TicketBackend::kNoResult);
  const std::lock_guard lock(mutex_);
  status_ = why;
  is_reported_ = true;
}

// ---- Finishing

absl::Status TicketSlot::Finish(const Output& out, const FinishOptions& options) {
  // A capture waits too, because only a later Restart prepares a lookup for a graph to wait for.
  AwaitPhase(Phase::kEnded);
  if (!request_) return status_;
  if (out.type != options_.type && TraitsOf(out.type).bytes != 0) {
    return InvalidArgument("the output is ", TraitsOf(out.type).name,
                           ", but the lookup was started for ", TraitsOf(options_.type).name);
  }
  TBE_ASSIGN_OR_RETURN(const CheckedLookup lookup,
                       CheckLookup(engine_->plan, kLargestContext, operation_, *request_, out));
  bool capturing = false;
  if (options.stream) {
    TBE_ASSIGN_OR_RETURN(capturing, engine_->backend->IsCapturing(*options.stream));
  }
  // Later requests of a graph may fill all of the shape.
  if (const int64_t needed = capturing ? shape_.size() : written_; out.size < needed) {
    return FaultStatus(engine_->plan, lookup.shape, {FaultKind::kShortOutput, 0, 0, needed});
  }
  if (capturing) {
    if (options.version != nullptr) {
      return InvalidArgument("a captured finish has no one version: each replay has its own");
    }
    was_in_graph_ = true;
    return backend_->Capture(lookup.region, *options.stream);
  }

  OutputRegion region = lookup.region;
  if (region.stride == 0) region.columns = written_;
  if (HasResult(status_) && written_ != 0) TBE_RETURN_IF_ERROR(backend_->Copy(region, options));
  if (options.version != nullptr) *options.version = version_;
  const std::lock_guard lock(mutex_);
  is_reported_ = true;
  return status_;
}

absl::StatusOr<int64_t> TicketSlot::Wait() {
  TBE_RETURN_IF_ERROR(Settle());
  const std::lock_guard lock(mutex_);
  TakeUnreported().IgnoreError();
  TBE_RETURN_IF_ERROR(status_);
  return version_;
}

// ---- The errors of lookups in graphs

// Returns the error if no call has returned it yet, or if a replay has run into it since. The
// caller holds `mutex_`.
absl::Status TicketSlot::TakeUnreported() {
  const bool is_news = !std::exchange(is_reported_, true);
  return backend_->TakeEmptyReplay() || is_news ? status_ : absl::OkStatus();
}

// Keeps such an error for Engine::Wait, before another status takes its place.
void TicketSlot::KeepUnreported() {
  if (!was_in_graph_) return;
  std::unique_lock lock(mutex_);
  const absl::Status error = TakeUnreported();
  KeepWorse(uncollected_, error).IgnoreError();
  lock.unlock();
  if (error.ok()) return;
  Log(engine_->versions->log(),
      absl::StrCat("a lookup in a graph failed, and was not waited for: ", error.message()));
}

void TicketSlot::CollectForGraphs(const EngineState* scope, absl::Status& worst) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const EngineState> engine = engine_;
  if (engine == nullptr || (scope != nullptr && engine.get() != scope)) return;
  lock.unlock();
  absl::Status latest = was_in_graph_ ? Settle() : absl::OkStatus();
  lock.lock();
  const absl::Status earlier = std::exchange(uncollected_, {});
  if (latest.ok() && was_in_graph_ && phase_ == Phase::kEnded) latest = TakeUnreported();
  lock.unlock();
  for (const absl::Status& error : {earlier, latest}) {
    KeepWorseAndLogOther(worst, error, engine->versions->log());
  }
}

// ---- Ending

void TicketSlot::Clear(const absl::Status& why) {
  Settle().IgnoreError();
  backend_->OfferToReplays(TicketBackend::kNoResult);  // The next step may throw.
  KeepUnreported();
  SetRefused(why);
}

void TicketSlot::GiveBack() {
  if (was_in_graph_) {
    CatchExceptions([&] {
      Clear(absl::FailedPreconditionError(
          "a graph was replayed after its ticket had been destroyed. Keep the ticket that the "
          "graph was captured with, and restart it for each request"));
      return absl::OkStatus();
    }).IgnoreError();
  }
  is_cancelled_ = true;
  given_back_at = std::time(nullptr);
  is_lent = false;
}

}  // namespace tbe
