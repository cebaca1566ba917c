// This file has the steps of a lookup that are the same on every device.
#include "tbe/context.h"

#include <utility>

#include "tbe/internal/lookup/backend.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status CheckNotInReplay(const Reader& reader) {
  if (!reader.in_replay()) return absl::OkStatus();
  return absl::FailedPreconditionError("the context is between BeginReplay and EndReplay");
}

}  // namespace

ContextBackend::ContextBackend(std::shared_ptr<const EngineState> state,
                               const ContextOptions& limits, std::shared_ptr<GpuReaderState> gpu)
    : engine(std::move(state)),
      options(limits),
      reader(engine->versions->Join(*engine->branch, plan(), std::move(gpu))),
      first_bags_(plan().feature_count() + 1) {}

absl::StatusOr<std::unique_ptr<Context>> ContextBackend::NewContext(
    const std::shared_ptr<const EngineState>& engine, const ContextOptions& options) {
  TBE_RETURN_IF_ERROR(CheckContextOptions(options));
  TBE_RETURN_IF_ERROR(engine->branch->status());
  TBE_ASSIGN_OR_RETURN(auto backend, engine->backend->NewContext(engine, options));
  return std::unique_ptr<Context>(new Context(std::move(backend)));
}

absl::Status ContextBackend::LookUp(Operation operation, const Request& request, const Output& out,
                                    std::optional<Stream> stream) {
  return CatchExceptions([&] {
    TBE_ASSIGN_OR_RETURN(const CheckedLookup lookup,
                         CheckLookup(plan(), options, operation, request, out));
    TBE_RETURN_IF_ERROR(CheckNotInReplay(*reader));
    return Start(lookup, stream);
  });
}

absl::Status ContextBackend::Start(CheckedLookup lookup, std::optional<Stream> stream,
                                   bool request_on_host) {
  lookup.shape.map.Number(lookup.request.batch_sizes, first_bags_.data());
  return stream && !request_on_host ? Run(lookup, *stream) : RunFromHost(lookup, stream);
}

Context::Context(std::shared_ptr<ContextBackend> backend) : backend_(std::move(backend)) {}
Context::~Context() { backend_->Close(backend_); }

absl::Status Context::Pooled(const Request& request, const Output& out, Stream stream) {
  return backend_->LookUp(Operation::kPooled, request, out, stream);
}

absl::Status Context::Sequence(const Request& request, const Output& out, Stream stream) {
  return backend_->LookUp(Operation::kSequence, request, out, stream);
}

absl::Status Context::GatherPacked(const Request& request, const PackedOutput& out, Stream stream) {
  return backend_->LookUp(Operation::kGatherPacked, request, AsOutput(out), stream);
}

absl::Status Context::Dequantize(const PackedRows& rows, const Output& out, Stream stream) {
  TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
  TBE_RETURN_IF_ERROR(CheckNotInReplay(*backend_->reader));
  return CatchExceptions([&] { return backend_->Dequantize(rows, out, stream); });
}

absl::Status Context::Wait(std::optional<Stream> replayed_on) {
  TBE_RETURN_IF_ERROR(backend_->Wait(replayed_on));
  return Poll();
}

absl::Status Context::Poll() {
  return CatchExceptions([&] { return backend_->Poll(/*numbered=*/true); });
}

absl::Status Context::BeginReplay(Stream stream) {
  TBE_RETURN_IF_ERROR(CheckNotInReplay(*backend_->reader));
  const auto prepare = [&](const Snapshot& now) { return backend_->BeginReplay(now, stream); };
  return CatchExceptions([&] { return backend_->reader->BeginReplay(prepare); });
}

absl::Status Context::EndReplay(Stream stream) {
  if (!backend_->reader->in_replay()) {
    return absl::FailedPreconditionError("EndReplay has no BeginReplay before it");
  }
  absl::Status status = backend_->EndReplay(stream);
  backend_->reader->EndReplay();
  return status;
}

int64_t Context::version() const { return backend_->reader->version(); }
bool Context::in_graph() const { return backend_->in_graph(); }
int64_t Context::bad_id_count() const { return backend_->bad_id_count(); }
int64_t Context::scratch_bytes() const { return backend_->scratch_bytes(); }

// A swap may fall between two contexts. All of them then end, and begin again on the new version.
// An update that falls between two needs no such care, as it waits for the contexts that read its
// tables.
absl::StatusOr<Replay> Replay::Begin(absl::Span<Context* const> contexts, Stream stream) {
  if (contexts.empty()) return InvalidArgument("a replay needs at least one context");
  for (Context* context : contexts) {
    if (context == nullptr || ContextBackend::Of(*context).engine->branch !=
                                  ContextBackend::Of(*contexts[0]).engine->branch) {
      return InvalidArgument("a context of the replay is null, or has other tables than the first");
    }
  }
  return CatchExceptions([&]() -> absl::StatusOr<Replay> {
    Replay replay(stream);
    replay.begun_.reserve(contexts.size());
    while (replay.begun_.size() < contexts.size()) {
      Context* next = contexts[replay.begun_.size()];
      TBE_RETURN_IF_ERROR(next->BeginReplay(stream));
      replay.begun_.push_back(next);
      replay.version_ = next->version();
      const int64_t first = contexts[0]->version();
      const EngineState& engine = *ContextBackend::Of(*next).engine;
      if (replay.version_ != first &&
          engine.versions->current(*engine.branch)->first_version > first) {
        TBE_RETURN_IF_ERROR(replay.End());
      }
    }
    return replay;
  });
}

absl::Status Replay::End() {
  absl::Status status;
  for (Context* context : begun_) status.Update(context->EndReplay(stream_));
  begun_.clear();
  lease_ = nullptr;
  return status;
}

}  // namespace tbe
