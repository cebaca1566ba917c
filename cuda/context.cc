#include "cuda/context.h"

#include <utility>

#include "cuda/follower.h"
#include "cuda/kernels.h"
#include "cuda/scratch.h"
#include "cuda/staging.h"
#include "cuda/verdicts.h"
#include "tbe/status_macros.h"
#include "tbe/validate.h"
#include "tbe/work.h"

namespace tbe::cuda {
namespace {

struct NamedBuffer {
  const char* name;
  const void* data;
  int64_t size;
};

class GpuContext final : public Context {
 public:
  GpuContext(std::shared_ptr<const EngineState> engine, const ContextOptions& options,
             Scratch scratch, std::unique_ptr<Follower> follower, std::unique_ptr<Staging> staging)
      : engine_(std::move(engine)),
        options_(options),
        scratch_(std::move(scratch)),
        staging_(std::move(staging)),
        follower_(std::move(follower)),
        verdicts_(scratch_.mailbox, engine_->plan, engine_->store->log()) {}

  ~GpuContext() override {
    follower_.reset();  // which waits for the lookups in flight
    verdicts_.LogUncollected();
  }

  absl::Status Pooled(const Request& request, const Output& out, Stream stream) override {
    const TraceRange range("tbe Pooled");
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckPooled(plan(), options_, request, out));
    PooledCall call = {NewCall(request, shape),
                       request.weights,
                       out,
                       scratch_.long_bags,
                       engine_->shapes.Pooled(shape, request.weights != nullptr),
                       Divisor(shape.batch)};
    if (out.row_stride == 0) call.out.row_stride = plan().width();
    return Lookup(request, call, {"the output", out.data, out.size}, stream,
                  [&](Queue queue) { return LaunchPooled(call, queue); });
  }

  absl::Status Sequence(const Request& request, const Output& out, Stream stream) override {
    const TraceRange range("tbe Sequence");
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSequence(plan(), options_, request, out));
    SequenceCall call = {NewCall(request, shape),
                         out.data,
                         out.size,
                         out.type,
                         engine_->shapes.dims_are_octets(),
                         CommonSize(plan().min_dim(), plan().max_dim()),
                         RowsPerBlock(shape)};
    return Lookup(request, call, {"the output", out.data, out.size}, stream,
                  [&](Queue queue) { return LaunchSequence(call, queue); });
  }

  absl::Status GatherPacked(const Request& request, const PackedOutput& out,
                            Stream stream) override {
    const TraceRange range("tbe GatherPacked");
    TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                         CheckGatherPacked(plan(), options_, request, out));
    SequenceCall call = {NewCall(request, shape),
                         out.data,
                         out.bytes,
                         {},
                         false,
                         CommonSize(plan().min_row_bytes(), plan().max_row_bytes()),
                         RowsPerBlock(shape)};
    return Lookup(request, call, {"the output", out.data, out.bytes}, stream,
                  [&](Queue queue) { return LaunchGatherPacked(call, queue); });
  }

  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream stream) override {
    const TraceRange range("tbe Dequantize");
    TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
    if (rows.rows == 0) return absl::OkStatus();
    const TableLayout layout = {static_cast<const uint8_t*>(rows.data), rows.rows, rows.dim,
                                RowBytes(rows.format, rows.dim), rows.format};
    const DequantizeCall call = {scratch_.ledger, rows, RowShape::Of(layout), out,
                                 engine_->shapes.RowsPerBlock(rows.rows, rows.dim)};
    const ScopedDevice current(gpu().device);
    TBE_RETURN_IF_ERROR(current.status());
    TBE_RETURN_IF_ERROR(
        Admit({{"the packed rows", rows.data, rows.rows}, {"the output", out.data, out.size}}));
    return follower_->Append(stream,
                             [&] { return Launched(LaunchDequantize(call, QueueOn(stream))); });
  }

  absl::Status Wait(std::optional<Stream> replayed_on) override {
    const ScopedSetup setup(gpu().device);
    TBE_RETURN_IF_ERROR(setup.status());
    TBE_RETURN_IF_ERROR(follower_->Wait(replayed_on));
    return Poll();
  }

  absl::Status Poll() override { return verdicts_.Collect(); }

  absl::Status BeginReplay(Stream stream) override {
    const ScopedDevice current(gpu().device);
    TBE_RETURN_IF_ERROR(current.status());
    TBE_RETURN_IF_ERROR(Admit({}));
    return follower_->BeginReplay(stream);
  }

  absl::Status EndReplay(Stream stream) override {
    const ScopedDevice current(gpu().device);
    return follower_->EndReplay(stream);
  }

  int64_t version() const override { return follower_->version(); }
  int64_t bad_id_count() const override { return verdicts_.bad_ids(); }

  int64_t scratch_bytes() const override {
    return scratch_.on_gpu.size() + (staging_ != nullptr ? staging_->gpu_bytes() : 0);
  }

 private:
  using Launcher = absl::FunctionRef<cudaError_t(Queue)>;

  static int32_t CommonSize(int least, int most) { return least == most ? least : 0; }

  static absl::Status Launched(cudaError_t error) { return ToStatus(error, "launch the lookup"); }

  const Plan& plan() const { return engine_->plan; }
  const Gpu& gpu() const { return engine_->gpu(); }
  Queue QueueOn(Stream stream) const { return {stream, gpu().overlaps_launches}; }

  int32_t RowsPerBlock(const RequestShape& shape) const {
    return engine_->shapes.RowsPerBlock(shape.ids, engine_->shapes.mean_dim());
  }

  Call NewCall(const Request& request, const RequestShape& shape) const {
    const IndexSpan scanned(reinterpret_cast<const int32_t*>(scratch_.offsets), shape.bags + 1);
    return {scratch_.features,
            scratch_.ledger,
            scratch_.mailbox,
            scratch_.zero_row,
            plan().feature_count(),
            LaunchShapes::CheckBlocks(shape),
            options_.bad_ids == BadIds::kSkip,
            shape,
            request.indices,
            request.lengths.size != 0 ? scanned : request.offsets,
            request.lengths,
            scratch_.tallies};
  }

  absl::Status Admit(std::initializer_list<NamedBuffer> buffers) {
    if (follower_->in_replay()) return ReplayIsOpen();
    for (const NamedBuffer& buffer : buffers) {
      if (buffer.size != 0) TBE_RETURN_IF_ERROR(gpu().CheckReachable(buffer.data, buffer.name));
    }
    verdicts_.RemindIfOverdue();
    return absl::OkStatus();
  }

  absl::Status MakeOffsets(const Call& call, Stream stream) {
    if (call.lengths.size == 0) return absl::OkStatus();
    return Launched(ScanLengths(scratch_.scan_temp, scratch_.scan_temp_bytes, call.shape,
                                call.lengths, scratch_.offsets, stream));
  }

  // `launch` launches `call`.
  absl::Status Lookup(const Request& request, Call& call, NamedBuffer out, Stream stream,
                      Launcher launch) {
    // An empty batch with one offset still has that one to check.
    if (request.offsets.size == 0 && request.lengths.size == 0) return follower_->LookUpNothing();
    const ScopedDevice current(gpu().device);
    TBE_RETURN_IF_ERROR(current.status());
    const int64_t ids = call.shape.ids;
    TBE_RETURN_IF_ERROR(Admit({{"indices", request.indices.data, ids},
                               {"offsets", request.offsets.data, request.offsets.size},
                               {"lengths", request.lengths.data, request.lengths.size},
                               {"weights", request.weights, request.weights != nullptr ? ids : 0},
                               out}));
    if (staging_ != nullptr)
      return CatchExceptions([&] { return LookUpStaged(call, stream, launch); });
    return follower_->LookUp(stream, [&](const Snapshot& /*snapshot*/) {
      TBE_RETURN_IF_ERROR(MakeOffsets(call, stream));
      return Launched(launch(QueueOn(stream)));
    });
  }

  absl::Status LookUpStaged(Call& call, Stream stream, Launcher launch) {
    TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    if (capturing) {
      return absl::FailedPreconditionError(
          "a lookup in host or remote tables cannot be captured in a graph: the CPU takes part");
    }
    const ScopedSetup setup(gpu().device);
    // This wait may be long, so it comes before the lookup holds up any writer.
    TBE_RETURN_IF_ERROR(follower_->Append(stream, [&] {
      TBE_RETURN_IF_ERROR(MakeOffsets(call, stream));
      return staging_->AskForStarts(call, stream);
    }));
    TBE_RETURN_IF_ERROR(follower_->WaitForQueued());
    return follower_->LookUp(stream, [&](const Snapshot& snapshot) {
      TBE_RETURN_IF_ERROR(staging_->Stage(call, snapshot, follower_->seat(), stream));
      return Launched(launch(QueueOn(stream)));
    });
  }

  std::shared_ptr<const EngineState> engine_;
  ContextOptions options_;
  Scratch scratch_;
  std::unique_ptr<Staging> staging_;  // null if all the features' rows are on the GPU
  std::unique_ptr<Follower> follower_;
  Verdicts verdicts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> NewGpuContext(std::shared_ptr<const EngineState> engine,
                                                       const ContextOptions& options) {
  TBE_RETURN_IF_ERROR(CheckContextOptions(options));
  const ScopedSetup setup(engine->gpu().device);
  TBE_RETURN_IF_ERROR(setup.status());
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<Context>> {
    const Plan& plan = engine->plan;
    TBE_ASSIGN_OR_RETURN(Scratch scratch, Scratch::Create(engine->gpu(), plan, options));
    TBE_ASSIGN_OR_RETURN(auto staging, Staging::CreateIfNeeded(*engine->tables, plan));
    TBE_ASSIGN_OR_RETURN(auto follower,
                         Follower::Create(*engine->store, *engine->tables, plan, scratch));
    return std::make_unique<GpuContext>(engine, options, std::move(scratch), std::move(follower),
                                        std::move(staging));
  });
}

}  // namespace tbe::cuda
