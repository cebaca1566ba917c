#include "cuda/context.h"

#include <chrono>
#include <new>
#include <thread>
#include <utility>

#include "cuda/fault_reader.h"
#include "cuda/kernels/kernels.h"
#include "cuda/lookup_queue.h"
#include "cuda/monitor.h"
#include "cuda/offload/row_fetcher.h"
#include "cuda/scratch.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

struct NamedBuffer {
  const char* name;
  const void* data;
  int64_t size;
};

// All that a context's lookups need, and so all that its graphs keep alive.
struct Resources {
  ~Resources() {
    follower.reset();  // which waits for the lookups in flight
    if (verdicts != nullptr) verdicts->LogUncollected();
  }

  std::shared_ptr<const EngineState> engine;
  Scratch scratch;
  std::unique_ptr<RowFetcher> staging;  // null if all the features' rows are on the GPU
  std::unique_ptr<LookupQueue> follower;
  std::shared_ptr<FaultReader> verdicts;
};

class GpuContext final : public Context {
 public:
  GpuContext(std::shared_ptr<Resources> resources, const ContextOptions& options)
      : resources_(std::move(resources)),
        engine_(resources_->engine.get()),
        options_(options),
        scratch_(resources_->scratch),
        staging_(resources_->staging.get()),
        follower_(resources_->follower.get()),
        verdicts_(*resources_->verdicts) {}

  ~GpuContext() override {
    if (!in_graph()) return;
    const ScopedSetup setup(gpu().device);
    follower_->AbandonReplay();
    follower_->WaitForQueued().IgnoreError();
    verdicts_.LogUncollected();
    if (engine_->tables->has_callbacks()) AwaitEndOfGraphs();
    if (!in_graph()) return;
    try {
      KeepForGraphs([kept = resources_] { return kept->follower->in_graph(); });
    } catch (const std::bad_alloc&) {
      // The graphs may still run, so the only safe thing left is to leak the resources.
      new (&resources_) std::shared_ptr<Resources>();
    }
  }

  absl::Status Pooled(const Request& request, const Output& out, Stream stream) override {
    const TraceRange range("tbe Pooled");
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckPooled(plan(), options_, request, out));
    PooledParams call = {NewCall(request, shape, PooledRegion(plan(), shape, out)), request.weights,
                         out, scratch_.long_bags,
                         engine_->shapes.Pooled(shape, request.weights != nullptr)};
    if (out.row_stride == 0) call.out.row_stride = plan().width();
    return Lookup(request, call, {"the output", out.data, out.size}, stream,
                  [&](LaunchTarget queue) { return LaunchPooled(call, queue); });
  }

  absl::Status Sequence(const Request& request, const Output& out, Stream stream) override {
    const TraceRange range("tbe Sequence");
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSequence(plan(), options_, request, out));
    SequenceParams call = {NewCall(request, shape, SequenceRegion(plan(), shape, out)),
                           out.data,
                           out.size,
                           out.type,
                           engine_->shapes.dims_are_octets(),
                           CommonSize(plan().min_dim(), plan().max_dim()),
                           RowsPerBlock(shape)};
    return Lookup(request, call, {"the output", out.data, out.size}, stream,
                  [&](LaunchTarget queue) { return LaunchSequence(call, queue); });
  }

  absl::Status GatherPacked(const Request& request, const PackedOutput& out,
                            Stream stream) override {
    const TraceRange range("tbe GatherPacked");
    TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                         CheckGatherPacked(plan(), options_, request, out));
    SequenceParams call = {NewCall(request, shape, PackedRegion(plan(), shape, out)),
                           out.data,
                           out.bytes,
                           {},
                           false,
                           CommonSize(plan().min_row_bytes(), plan().max_row_bytes()),
                           RowsPerBlock(shape)};
    return Lookup(request, call, {"the output", out.data, out.bytes}, stream,
                  [&](LaunchTarget queue) { return LaunchGatherPacked(call, queue); });
  }

  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream stream) override {
    const TraceRange range("tbe Dequantize");
    TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
    if (rows.rows == 0) return absl::OkStatus();
    const TableLayout layout = {static_cast<const uint8_t*>(rows.data), rows.rows, rows.dim,
                                RowBytes(rows.format, rows.dim), rows.format};
    const DequantizeParams call = {scratch_.control, rows, RowShape::Of(layout), out,
                                   engine_->shapes.RowsPerBlock(rows.rows, rows.dim)};
    const ScopedDevice current(gpu().device);
    TBE_RETURN_IF_ERROR(current.status());
    TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    TBE_RETURN_IF_ERROR(
        Admit({{"the packed rows", rows.data, rows.rows}, {"the output", out.data, out.size}},
              capturing));
    const auto queue = [&] { return Launched(LaunchDequantize(call, QueueOn(stream))); };
    return capturing ? follower_->Capture(stream, queue) : follower_->Append(stream, queue);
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
    if (follower_->in_replay()) return ReplayIsOpen();
    return follower_->BeginReplay(stream);
  }

  absl::Status EndReplay(Stream stream) override {
    const ScopedDevice current(gpu().device);
    return follower_->EndReplay(stream);
  }

  int64_t version() const override { return follower_->version(); }
  bool in_graph() const override { return follower_->in_graph(); }
  int64_t bad_id_count() const override { return verdicts_.bad_ids(); }

  int64_t scratch_bytes() const override {
    return scratch_.on_gpu.size() + (staging_ != nullptr ? staging_->gpu_bytes() : 0);
  }

 private:
  using Launcher = absl::FunctionRef<cudaError_t(LaunchTarget)>;

  static int32_t CommonSize(int least, int most) { return least == most ? least : 0; }

  static absl::Status Launched(cudaError_t error) { return ToStatus(error, "launch the lookup"); }

  const Plan& plan() const { return engine_->plan; }
  const Gpu& gpu() const { return engine_->gpu(); }
  LaunchTarget QueueOn(Stream stream) const { return {stream, gpu().overlaps_launches}; }

  int32_t RowsPerBlock(const RequestShape& shape) const {
    return engine_->shapes.RowsPerBlock(shape.ids, engine_->shapes.mean_dim());
  }

  // CUDA reports the end of a graph some 100 microseconds late. A caller who has destroyed the
  // graphs and then the context expects no further call of their allocator or log sink, which they
  // may free next.
  void AwaitEndOfGraphs() const {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
    while (in_graph() && std::chrono::steady_clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  LookupParams NewCall(const Request& request, const RequestShape& shape,
                       const OutputRegion& region) const {
    const IndexSpan scanned(reinterpret_cast<const int32_t*>(scratch_.offsets), shape.bags + 1);
    return {scratch_.features,
            scratch_.control,
            scratch_.report,
            scratch_.zero_row,
            plan().feature_count(),
            LaunchShapes::CheckBlocks(shape),
            options_.bad_ids == BadIds::kSkip,
            false,
            shape,
            request.indices,
            request.lengths.size != 0 ? scanned : request.offsets,
            request.lengths,
            scratch_.counters,
            region};
  }

  absl::Status Admit(std::initializer_list<NamedBuffer> buffers, bool capturing) const {
    if (follower_->in_replay()) return ReplayIsOpen();
    for (const NamedBuffer& buffer : buffers) {
      if (buffer.size == 0) continue;
      TBE_RETURN_IF_ERROR(gpu().CheckReachable(buffer.data, buffer.name, capturing));
    }
    return absl::OkStatus();
  }

  absl::Status MakeOffsets(const LookupParams& call, Stream stream) {
    if (call.lengths.size == 0) return absl::OkStatus();
    return Launched(
        ScanLengths(call.shape, call.lengths, scratch_.chunk_sums, scratch_.offsets, stream));
  }

  // `launch` launches `call`.
  absl::Status Lookup(const Request& request, LookupParams& call, NamedBuffer out, Stream stream,
                      Launcher launch) {
    // An empty batch with one offset still has that one to check.
    if (request.offsets.size == 0 && request.lengths.size == 0) return follower_->LookUpNothing();
    const ScopedDevice current(gpu().device);
    TBE_RETURN_IF_ERROR(current.status());
    TBE_ASSIGN_OR_RETURN(call.in_graph, IsCapturing(stream));
    const int64_t ids = call.shape.ids;
    TBE_RETURN_IF_ERROR(Admit({{"indices", request.indices.data, ids},
                               {"offsets", request.offsets.data, request.offsets.size},
                               {"lengths", request.lengths.data, request.lengths.size},
                               {"weights", request.weights, request.weights != nullptr ? ids : 0},
                               out},
                              call.in_graph));
    if (staging_ != nullptr)
      return CatchExceptions([&] { return LookUpStaged(call, stream, launch); });
    const auto queue = [&] {
      TBE_RETURN_IF_ERROR(MakeOffsets(call, stream));
      return Launched(launch(QueueOn(stream)));
    };
    if (!call.in_graph) return follower_->LookUp(stream, [&](const Snapshot&) { return queue(); });
    call.features = scratch_.graph_features;
    return follower_->CaptureLookup(stream, queue);
  }

  absl::Status LookUpStaged(LookupParams& call, Stream stream, Launcher launch) {
    if (call.in_graph) {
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
    return engine_->store->upkeep().RetryOnNewVersion([&] {
      return follower_->LookUp(stream, [&](const Snapshot& snapshot) {
        TBE_RETURN_IF_ERROR(staging_->Stage(call, snapshot, follower_->seat(), stream));
        return Launched(launch(QueueOn(stream)));
      });
    });
  }

  std::shared_ptr<Resources> resources_;  // the pointers and references below lead into it
  const EngineState* const engine_;
  const ContextOptions options_;
  const Scratch& scratch_;
  RowFetcher* const staging_;
  LookupQueue* const follower_;
  FaultReader& verdicts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> NewGpuContext(std::shared_ptr<const EngineState> engine,
                                                       const ContextOptions& options) {
  TBE_RETURN_IF_ERROR(CheckContextOptions(options));
  const ScopedSetup setup(engine->gpu().device);
  TBE_RETURN_IF_ERROR(setup.status());
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<Context>> {
    const Plan& plan = engine->plan;
    auto own = std::make_shared<Resources>();
    own->engine = engine;
    TBE_ASSIGN_OR_RETURN(own->scratch, Scratch::Create(engine->gpu(), plan, options));
    TBE_ASSIGN_OR_RETURN(own->staging, RowFetcher::CreateIfNeeded(*engine->tables, plan));
    TBE_ASSIGN_OR_RETURN(own->follower,
                         LookupQueue::Create(*engine->store, *engine->tables, plan, own->scratch));
    own->verdicts = FaultReader::Create(own->scratch.on_host, plan, engine->store->log());
    return std::make_unique<GpuContext>(std::move(own), options);
  });
}

}  // namespace tbe::cuda
