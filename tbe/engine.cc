// An Engine hands its lookups to a ContextPool, its swaps and updates to a TableVersions, and what
// depends on the device to a Backend. This file also keeps their exceptions from the caller.
#include "tbe/engine.h"

#include <utility>

#include "tbe/internal/lookup/context_pool.h"
#include "tbe/internal/prefetch/ticket_pool.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status CheckNotStaged(const EngineState& state) {
  if (!state.branch->is_staged) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this call is for the engine that serves, and not for a staged version");
}

}  // namespace

absl::StatusOr<std::shared_ptr<const EngineState>> EngineState::Create(
    const Model& model, const EngineOptions& options, std::shared_ptr<Backend> backend) {
  TBE_ASSIGN_OR_RETURN(auto versions, TableVersions::Create(model, options, backend));
  std::shared_ptr<Branch> branch = versions->served_branch();
  TBE_ASSIGN_OR_RETURN(Plan plan, versions->NewPlan(*branch, options.features));
  return std::make_shared<const EngineState>(
      EngineState{std::move(backend), std::move(versions), std::move(branch), std::move(plan)});
}

// The engine that makes the pools has a null scope, which stands for all the engines that share
// them.
Engine::Engine(std::shared_ptr<const EngineState> state, const Engine* original)
    : state_(std::move(state)),
      scope_(original != nullptr ? state_.get() : nullptr),
      pool_(original != nullptr ? original->pool_
                                : std::make_shared<ContextPool>(state_->versions->log())),
      tickets_(original != nullptr ? original->tickets_ : std::make_shared<TicketPool>(pool_)) {}

Engine::~Engine() { pool_->RemoveEngine(*state_); }

absl::Status Engine::Pooled(const Request& request, const Output& out,
                            const LookupOptions& options) const {
  return pool_->LookUp(state_, Operation::kPooled, request, out, options);
}

absl::Status Engine::Sequence(const Request& request, const Output& out,
                              const LookupOptions& options) const {
  return pool_->LookUp(state_, Operation::kSequence, request, out, options);
}

absl::StatusOr<std::unique_ptr<Ticket>> Engine::PrefetchPooled(
    const Request& request, const PrefetchOptions& options) const {
  return CatchExceptions(
      [&] { return tickets_->Prefetch(state_, Operation::kPooled, request, options); });
}

absl::StatusOr<std::unique_ptr<Ticket>> Engine::PrefetchSequence(
    const Request& request, const PrefetchOptions& options) const {
  return CatchExceptions(
      [&] { return tickets_->Prefetch(state_, Operation::kSequence, request, options); });
}

absl::StatusOr<std::unique_ptr<Context>> Engine::NewContext(const ContextOptions& options) const {
  return CatchExceptions([&] { return ContextBackend::NewContext(state_, options); });
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::WithFeatures(
    absl::Span<const Feature> features) const {
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<Engine>> {
    TBE_ASSIGN_OR_RETURN(Plan plan, state_->versions->NewPlan(*state_->branch, features));
    EngineState state = {state_->backend, state_->versions, state_->branch, std::move(plan)};
    return std::unique_ptr<Engine>(
        new Engine(std::make_shared<EngineState>(std::move(state)), this));
  });
}

absl::Status Engine::Wait() const {
  return CatchExceptions([&] {
    absl::Status worst = pool_->Wait(scope_);
    tickets_->Wait(scope_, worst);
    return worst;
  });
}

int64_t Engine::bad_id_count() const { return pool_->bad_id_count(scope_); }

absl::StatusOr<Replay> Engine::BeginReplay(Stream stream, uint64_t graph) const {
  return CatchExceptions([&] { return pool_->BeginReplay(*state_, scope_, graph, stream); });
}

absl::StatusOr<int64_t> Engine::Swap(const Model& model, const SwapOptions& options) {
  return SwapFrom([&] { return model; }, options);
}

absl::StatusOr<int64_t> Engine::SwapFrom(absl::FunctionRef<absl::StatusOr<Model>()> open,
                                         const SwapOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<int64_t> {
    TBE_RETURN_IF_ERROR(CheckNotStaged(*state_));
    return state_->versions->Swap(open, options);
  });
}

absl::StatusOr<std::unique_ptr<StagedVersion>> Engine::Stage(const Model& model,
                                                             const SwapOptions& options) {
  return StageFrom([&] { return model; }, options);
}

// The result is made first, so that nothing can fail once an earlier staged version has been ended.
absl::StatusOr<std::unique_ptr<StagedVersion>> Engine::StageFrom(
    absl::FunctionRef<absl::StatusOr<Model>()> open, const SwapOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<StagedVersion>> {
    TBE_RETURN_IF_ERROR(CheckNotStaged(*state_));
    const auto branch = std::make_shared<Branch>(/*is_staged=*/true);
    std::unique_ptr<StagedVersion> staged(new StagedVersion(std::make_shared<EngineState>(
        EngineState{state_->backend, state_->versions, branch, state_->plan})));
    TBE_RETURN_IF_ERROR(state_->versions->Stage(open, options, branch));
    return staged;
  });
}

absl::StatusOr<int64_t> Engine::Rollback(const RollbackOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<int64_t> {
    TBE_RETURN_IF_ERROR(CheckNotStaged(*state_));
    return state_->versions->Rollback(options);
  });
}

absl::Status Engine::DropPrevious() {
  return CatchExceptions([&] {
    TBE_RETURN_IF_ERROR(CheckNotStaged(*state_));
    return state_->versions->DropPrevious();
  });
}

absl::StatusOr<int64_t> Engine::Update(absl::Span<const RowChange> batch) {
  return CatchExceptions([&] { return state_->versions->Update(*state_->branch, batch); });
}

absl::StatusOr<int64_t> Engine::Save(const std::string& path, const SaveOptions& options) const {
  return CatchExceptions([&] { return state_->versions->Save(*state_->branch, path, options); });
}

absl::StatusOr<Model> Engine::StreamModel() const {
  return CatchExceptions([&] { return state_->versions->StreamModel(*state_->branch); });
}

absl::StatusOr<UpdatePause> Engine::PauseUpdates() const {
  return CatchExceptions([&] { return state_->versions->PauseUpdates(); });
}

absl::StatusOr<EngineStats> Engine::Stats() const {
  return CatchExceptions([&] { return state_->versions->Stats(*state_->branch); });
}

Model Engine::model() const { return state_->versions->ServedModel(*state_->branch); }
const Plan& Engine::plan() const { return state_->plan; }
int64_t Engine::version() const { return state_->versions->current(*state_->branch)->version; }
std::optional<int> Engine::gpu() const { return state_->backend->gpu(); }
std::string Engine::description() const { return state_->backend->description(); }

absl::StatusOr<Buffer> Engine::Allocate(int64_t bytes) const {
  return CatchExceptions([&] { return state_->backend->Allocate(bytes); });
}

absl::Status Engine::Copy(void* to, const void* from, int64_t bytes) const {
  if (bytes == 0) return absl::OkStatus();
  if (bytes < 0) return InvalidArgument("cannot copy ", bytes, " bytes");
  if (to == nullptr || from == nullptr) return InvalidArgument("cannot copy to or from null");
  return state_->backend->Copy(to, from, bytes);
}

StagedVersion::StagedVersion(std::shared_ptr<const EngineState> state) : Engine(std::move(state)) {}

// If there is no memory for the discard, the tables stay until the engine stages others or ends.
StagedVersion::~StagedVersion() { Discard().IgnoreError(); }

absl::StatusOr<int64_t> StagedVersion::CatchUp(absl::Span<const RowChange> batch) {
  return CatchExceptions(
      [&] { return state_->versions->Update(*state_->branch, batch, /*is_older=*/true); });
}

absl::StatusOr<int64_t> StagedVersion::Commit(const CommitOptions& options) {
  return CatchExceptions([&] { return state_->versions->Commit(*state_->branch, options); });
}

absl::Status StagedVersion::Discard() {
  return CatchExceptions([&] { return state_->versions->Discard(*state_->branch); });
}

}  // namespace tbe
