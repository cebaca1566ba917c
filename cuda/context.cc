#include "cuda/context.h"

#include <utility>

#include "cuda/kernels.h"
#include "cuda/scratch.h"
#include "cuda/timeline.h"
#include "cuda/verdicts.h"
#include "tbe/status_macros.h"
#include "tbe/validate.h"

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
             Scratch scratch, Timeline timeline)
      : engine_(std::move(engine)),
        options_(options),
        scratch_(std::move(scratch)),
        timeline_(std::move(timeline)),
        verdicts_(scratch_.mailbox, engine_->plan, engine_->log) {}

  // The scratch and the tables must outlive the lookups in flight.
  ~GpuContext() override {
    const ScopedSetup setup(engine_->gpu.device);
    timeline_.WaitForQueued().IgnoreError();
    verdicts_.LogUncollected();
  }

  absl::Status Pooled(const Request& request, const Output& out, Stream stream) override {
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckPooled(plan(), options_, request, out));
    PooledCall call = {NewCall(request, shape),
                       request.weights,
                       out,
                       scratch_.long_bags,
                       engine_->shapes.Pooled(shape, request.weights != nullptr),
                       Divisor(shape.batch)};
    if (out.row_stride == 0) call.out.row_stride = plan().width();
    return Lookup(request, shape, {"the output", out.data, out.size}, stream,
                  [&](Queue queue) { return LaunchPooled(call, queue); });
  }

  absl::Status Sequence(const Request& request, const Output& out, Stream stream) override {
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSequence(plan(), options_, request, out));
    const SequenceCall call = {NewCall(request, shape),
                               out.data,
                               out.size,
                               out.type,
                               engine_->shapes.dims_are_octets(),
                               CommonSize(plan().min_dim(), plan().max_dim()),
                               RowsPerBlock(shape)};
    return Lookup(request, shape, {"the output", out.data, out.size}, stream,
                  [&](Queue queue) { return LaunchSequence(call, queue); });
  }

  absl::Status GatherPacked(const Request& request, const PackedOutput& out,
                            Stream stream) override {
    TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                         CheckGatherPacked(plan(), options_, request, out));
    const SequenceCall call = {NewCall(request, shape),
                               out.data,
                               out.bytes,
                               {},
                               false,
                               CommonSize(plan().min_row_bytes(), plan().max_row_bytes()),
                               RowsPerBlock(shape)};
    return Lookup(request, shape, {"the output", out.data, out.bytes}, stream,
                  [&](Queue queue) { return LaunchGatherPacked(call, queue); });
  }

  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream stream) override {
    TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
    if (rows.rows == 0) return absl::OkStatus();
    const TableLayout layout = {static_cast<const uint8_t*>(rows.data), rows.rows, rows.dim,
                                RowBytes(rows.format, rows.dim), rows.format};
    const DequantizeCall call = {scratch_.ledger, rows, RowShape::Of(layout), out,
                                 engine_->shapes.RowsPerBlock(rows.rows, rows.dim)};
    return Enqueue({{"the packed rows", rows.data, rows.rows}, {"the output", out.data, out.size}},
                   stream, [&](Queue queue) { return LaunchDequantize(call, queue); });
  }

  absl::Status Wait(std::optional<Stream> replayed_on) override {
    const ScopedSetup setup(engine_->gpu.device);
    TBE_RETURN_IF_ERROR(setup.status());
    TBE_RETURN_IF_ERROR(timeline_.Wait(replayed_on));
    return Poll();
  }

  absl::Status Poll() override { return verdicts_.Collect(); }
  int64_t bad_id_count() const override { return verdicts_.bad_ids(); }
  int64_t scratch_bytes() const override { return scratch_.on_gpu.size(); }

 private:
  using Launcher = absl::FunctionRef<cudaError_t(Queue)>;

  static int32_t CommonSize(int least, int most) { return least == most ? least : 0; }

  const Plan& plan() const { return engine_->plan; }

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
            request.lengths};
  }

  absl::Status Lookup(const Request& request, const RequestShape& shape, NamedBuffer out,
                      Stream stream, Launcher launch) {
    // An empty batch with one offset still has that one to check.
    if (request.offsets.size == 0 && request.lengths.size == 0) return absl::OkStatus();
    return Enqueue({{"indices", request.indices.data, shape.ids},
                    {"offsets", request.offsets.data, request.offsets.size},
                    {"lengths", request.lengths.data, request.lengths.size},
                    {"weights", request.weights, request.weights != nullptr ? shape.ids : 0},
                    out},
                   stream, [&](Queue queue) {
                     if (request.lengths.size != 0) {
                       const cudaError_t error =
                           ScanLengths(scratch_.scan_temp, scratch_.scan_temp_bytes, shape,
                                       request.lengths, scratch_.offsets, stream);
                       if (error != cudaSuccess) return error;
                     }
                     return launch(queue);
                   });
  }

  absl::Status Enqueue(std::initializer_list<NamedBuffer> buffers, Stream stream, Launcher launch) {
    const Gpu& gpu = engine_->gpu;
    const ScopedDevice current(gpu.device);
    TBE_RETURN_IF_ERROR(current.status());
    for (const NamedBuffer& buffer : buffers) {
      if (buffer.size != 0) TBE_RETURN_IF_ERROR(gpu.CheckReachable(buffer.data, buffer.name));
    }
    verdicts_.RemindIfOverdue();
    return timeline_.Append(stream, [&] { return launch({stream, gpu.overlaps_launches}); });
  }

  std::shared_ptr<const EngineState> engine_;
  ContextOptions options_;
  Scratch scratch_;
  Timeline timeline_;
  Verdicts verdicts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> NewGpuContext(std::shared_ptr<const EngineState> engine,
                                                       const ContextOptions& options) {
  TBE_RETURN_IF_ERROR(CheckContextOptions(options));
  const ScopedSetup setup(engine->gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_ASSIGN_OR_RETURN(Scratch scratch, Scratch::Create(engine->gpu, engine->plan, options));
  TBE_ASSIGN_OR_RETURN(Timeline timeline, Timeline::Create());
  return std::make_unique<GpuContext>(std::move(engine), options, std::move(scratch),
                                      std::move(timeline));
}

}  // namespace tbe::cuda
