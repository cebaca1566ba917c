#include "cuda/context.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cuda/fault_reader.h"
#include "cuda/host_staging.h"
#include "cuda/kernels/launch_shape.h"
#include "cuda/lookup_queue.h"
#include "cuda/monitor.h"
#include "cuda/offload/row_fetcher.h"
#include "tbe/internal/versions/table_versions.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

struct NamedBuffer {
  const char* name;
  const void* data;
  int64_t size;
};

absl::Status Launched(cudaError_t error) { return ToStatus(error, "launch the lookup"); }

// This has all that a context's lookups need, and so all that its graphs keep alive.
class GpuContext final : public ContextBackend {
 public:
  GpuContext(std::shared_ptr<const EngineState> state, const ContextOptions& limits,
             GpuTables& tables, std::shared_ptr<GpuReaderState> shared,
             std::unique_ptr<RowFetcher> fetcher, OwnedEvent replayed)
      : ContextBackend(std::move(state), limits, std::move(shared)),
        tables_(tables),
        gpu_(tables.device()),
        scratch_(reader->gpu->scratch),
        shapes_(plan(), gpu_.occupancy),
        faults_(FaultReader::Create(scratch_.on_host, plan(), engine->versions->log())),
        fetcher_(std::move(fetcher)),
        compact_offsets_(plan().feature_count()),
        staging_(fetcher_ != nullptr ? &tables.executor() : nullptr),
        queue_(*reader, tables, plan(), std::move(replayed)) {}

  ~GpuContext() override { Settle(); }

  void Close(const std::shared_ptr<ContextBackend>& self) override {
    if (reader->in_replay()) {
      queue_.AbandonReplay();
      reader->EndReplay();
    }
    if (!in_graph()) return;
    Settle();
    KeepWhileInGraph(self, [this] { return in_graph(); }, tables_.has_callbacks(), leaked_);
  }

  absl::Status Run(const CheckedLookup& lookup, Stream stream) override {
    const Request& request = lookup.request;
    // A request with no bags needs no kernel, unless it has an offset or inverse indices to check.
    if (request.offsets.size == 0 && request.lengths.size == 0 &&
        request.inverse_indices.size == 0) {
      reader->requests.Add(1);
      return reader->Read([](const Snapshot&) { return absl::OkStatus(); });
    }
    switch (lookup.operation) {
      case Operation::kPooled: {
        const TraceRange range("tbe Pooled");
        const PooledShape tiling = shapes_.Pooled(lookup.shape, request.weights != nullptr);
        PooledParams call = {ParamsOf(lookup),
                             scratch_.shapes,
                             request.weights,
                             lookup.out,
                             scratch_.tile_plan.Number(tiling.plan_number, plan().feature_count()),
                             tiling,
                             scratch_.long_bags,
                             plan().has(Pooling::kNone),
                             scratch_.compact_offsets};
        return Queue(lookup, call, stream, [&] {
          const cudaError_t error =
              lookup.shape.expands ? cudaSuccess : LayOutCompact(lookup.shape, call, stream);
          return error != cudaSuccess ? error : LaunchPooled(call, TargetOf(stream));
        });
      }
      case Operation::kSequence: {
        const TraceRange range("tbe Sequence");
        SequenceParams call = SequenceParamsOf(lookup, plan().min_dim(), plan().max_dim());
        call.dims_are_octets = shapes_.dims_are_octets();
        return Queue(lookup, call, stream, [&] { return LaunchSequence(call, TargetOf(stream)); });
      }
      case Operation::kGatherPacked:
        break;
    }
    const TraceRange range("tbe GatherPacked");
    SequenceParams call = SequenceParamsOf(lookup, plan().min_row_bytes(), plan().max_row_bytes());
    return Queue(lookup, call, stream, [&] { return LaunchGatherPacked(call, TargetOf(stream)); });
  }

  absl::Status RunFromHost(const CheckedLookup& lookup, std::optional<Stream> stream) override {
    const auto run = [&](const CheckedLookup& on_gpu, Stream on) { return Run(on_gpu, on); };
    const ScopedSetup setup(gpu_.device);
    TBE_RETURN_IF_ERROR(setup.status());
    // The staging buffers may still hold the request of a lookup that did not wait.
    TBE_RETURN_IF_ERROR(queue_.WaitForQueued());
    if (stream) return staging_.Send(gpu_, lookup, *stream, run);
    const bool may_write_part =
        lookup.operation == Operation::kPooled
            ? plan().has(Pooling::kNone)
            : lookup.shape.ids_are_capacity || plan().min_dim() != plan().max_dim();
    TBE_RETURN_IF_ERROR(staging_.SendAndFetch(gpu_, lookup, may_write_part, run));
    return Poll(/*numbered=*/false);
  }

  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream stream) override {
    const TraceRange range("tbe Dequantize");
    if (rows.rows == 0) return absl::OkStatus();
    const TableLayout layout = {static_cast<const uint8_t*>(rows.data), rows.rows, rows.dim,
                                RowBytes(rows.format, rows.dim), rows.format};
    const DequantizeParams call = {scratch_.control, rows, RowShape::Of(layout), out,
                                   shapes_.RowsPerBlock(rows.rows, rows.dim, SizeOf(out.type))};
    const ScopedDevice current(gpu_.device);
    TBE_RETURN_IF_ERROR(current.status());
    TBE_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    TBE_RETURN_IF_ERROR(CheckReachable(
        {{"the packed rows", rows.data, rows.rows}, {"the output", out.data, out.size}},
        capturing));
    const auto queue = [&] { return Launched(LaunchDequantize(call, TargetOf(stream))); };
    return capturing ? queue_.Capture(stream, queue) : queue_.Append(stream, queue);
  }

  absl::Status BeginReplay(const Snapshot& now, Stream stream) override {
    const ScopedDevice current(gpu_.device);
    TBE_RETURN_IF_ERROR(current.status());
    return queue_.BeginReplay(now, stream);
  }

  absl::Status EndReplay(Stream stream) override {
    const ScopedDevice current(gpu_.device);
    return queue_.EndReplay(stream);
  }

  absl::Status Wait(std::optional<Stream> replayed_on) override {
    const ScopedSetup setup(gpu_.device);
    TBE_RETURN_IF_ERROR(setup.status());
    return queue_.Wait(replayed_on);
  }

  absl::Status Poll(bool numbered) override { return faults_->Collect(numbered); }
  bool in_graph() const override { return queue_.in_graph(); }
  int64_t bad_id_count() const override { return faults_->bad_ids(); }

  int64_t scratch_bytes() const override {
    return scratch_.on_gpu.size() + staging_.bytes() +
           (fetcher_ != nullptr ? fetcher_->gpu_bytes() : 0);
  }

 private:
  LaunchTarget TargetOf(Stream stream) const { return {stream, gpu_.overlaps_launches}; }

  // Waits for the queued lookups, and logs the faults that nobody has collected.
  void Settle() {
    const ScopedSetup setup(gpu_.device);
    queue_.WaitForQueued().IgnoreError();
    faults_->LogUncollected();
  }

  LookupParams ParamsOf(const CheckedLookup& lookup) const {
    const Request& request = lookup.request;
    const IndexSpan scanned(reinterpret_cast<const int32_t*>(scratch_.offsets),
                            lookup.shape.bags + 1);
    return {scratch_.features,
            scratch_.control,
            scratch_.report,
            scratch_.zero_row,
            plan().feature_count(),
            LaunchShapes::CheckBlocks(lookup.shape, request.inverse_indices.size),
            options.bad_ids == BadIds::kSkip,
            false,
            lookup.shape,
            request.indices,
            request.offsets.size != 0 ? request.offsets : scanned,
            request.lengths,
            scratch_.counters,
            lookup.region,
            request.inverse_indices};
  }

  // The features' rows take from `least` to `most` units of the output.
  SequenceParams SequenceParamsOf(const CheckedLookup& lookup, int least, int most) const {
    return {ParamsOf(lookup),
            lookup.out.data,
            lookup.out.size,
            lookup.out.type,
            false,
            least == most ? least : 0,
            shapes_.RowsPerBlock(lookup.shape.ids, shapes_.mean_dim(), SizeOf(lookup.out.type))};
  }

  absl::Status CheckReachable(std::initializer_list<NamedBuffer> buffers, bool capturing) const {
    for (const NamedBuffer& buffer : buffers) {
      if (buffer.size == 0) continue;
      TBE_RETURN_IF_ERROR(gpu_.CheckReachable(buffer.data, buffer.name, capturing));
    }
    return absl::OkStatus();
  }

  // Queues what the kernels need to find the bags: their numbers, and offsets if there are none.
  absl::Status DescribeBags(const CheckedLookup& lookup, LookupParams& call, Stream stream) {
    if (const int32_t* first_bags = lookup.shape.map.first_bags()) {
      const int count = call.feature_count + 1;
      call.shape.map.MoveTo(scratch_.first_bags);
      call.has_inline_first_bags = call.feature_count <= LookupParams::kMaxInlineFeatures;
      if (call.has_inline_first_bags) {
        std::copy_n(first_bags, count, call.inline_first_bags);
      } else {
        TBE_RETURN_IF_ERROR(Launched(LaunchWriteWords(scratch_.first_bags, first_bags,
                                                      count * int64_t{sizeof(int32_t)}, stream)));
      }
    }
    if (lookup.request.offsets.size != 0) return absl::OkStatus();
    return Launched(
        ScanLengths(call.shape, call.lengths, scratch_.chunk_sums, scratch_.offsets, stream));
  }

  // Gives the kernel the places of the matrices in an output that is not expanded.
  cudaError_t LayOutCompact(const RequestShape& shape, PooledParams& call, Stream stream) {
    const bool is_inline = call.feature_count <= LookupParams::kMaxInlineFeatures;
    int64_t* offsets = is_inline ? call.inline_compact_offsets : compact_offsets_.data();
    int64_t offset = 0;
    for (int f = 0; f < call.feature_count; ++f) {
      const PlannedFeature& feature = plan().features()[f];
      offsets[f] = offset;
      if (feature.pooling != Pooling::kNone)
        offset += int64_t{shape.map.BagsOf(f)} * feature.columns();
    }
    if (is_inline) return cudaSuccess;
    return LaunchWriteWords(scratch_.compact_offsets, offsets,
                            call.feature_count * int64_t{sizeof(int64_t)}, stream);
  }

  // Completes `call`, and has `launch` launch the kernel that takes it.
  absl::Status Queue(const CheckedLookup& lookup, LookupParams& call, Stream stream,
                     absl::FunctionRef<cudaError_t()> launch) {
    const ScopedDevice current(gpu_.device);
    TBE_RETURN_IF_ERROR(current.status());
    TBE_ASSIGN_OR_RETURN(call.in_graph, IsCapturing(stream));
    const Request& request = lookup.request;
    const int64_t ids = call.shape.ids;
    TBE_RETURN_IF_ERROR(CheckReachable(
        {{"indices", request.indices.data, ids},
         {"offsets", request.offsets.data, request.offsets.size},
         {"lengths", request.lengths.data, request.lengths.size},
         {"weights", request.weights, request.weights != nullptr ? ids : 0},
         {"inverse_indices", request.inverse_indices.data, request.inverse_indices.size},
         {"the output", lookup.out.data, lookup.out.size}},
        call.in_graph));
    if (fetcher_ != nullptr) return FetchAndQueue(lookup, call, stream, launch);
    const auto queue = [&] {
      TBE_RETURN_IF_ERROR(DescribeBags(lookup, call, stream));
      return Launched(launch());
    };
    if (!call.in_graph) return queue_.LookUp(stream, [&](const Snapshot&) { return queue(); });
    call.features = scratch_.graph_features;
    return queue_.CaptureLookup(stream, queue);
  }

  absl::Status FetchAndQueue(const CheckedLookup& lookup, LookupParams& call, Stream stream,
                             absl::FunctionRef<cudaError_t()> launch) {
    if (call.in_graph) {
      return absl::FailedPreconditionError(
          "a lookup in host, disk or remote tables cannot be captured in a graph: the CPU takes "
          "part. Start it with a prefetch, and capture the finish of its ticket");
    }
    const ScopedSetup setup(gpu_.device);
    // This wait may be long, so it comes before the lookup holds up any writer.
    TBE_RETURN_IF_ERROR(queue_.Append(stream, [&] {
      TBE_RETURN_IF_ERROR(DescribeBags(lookup, call, stream));
      return fetcher_->AskForStarts(call, stream);
    }));
    TBE_RETURN_IF_ERROR(queue_.WaitForQueued());
    return queue_.LookUp(stream, [&](const Snapshot& now) {
      return fetcher_->Fetch(call, now, *reader, stream, [&] { return Launched(launch()); });
    });
  }

  const GpuTables& tables_;
  const Gpu& gpu_;
  const Scratch& scratch_;
  const LaunchShapes shapes_;
  const std::shared_ptr<FaultReader> faults_;
  const std::unique_ptr<RowFetcher>
      fetcher_;                           // It is null if all the features' rows are on the GPU.
  std::vector<int64_t> compact_offsets_;  // It has one for each feature.
  HostStaging staging_;
  LookupQueue queue_;
  std::shared_ptr<void> leaked_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
    std::shared_ptr<const EngineState> engine, const ContextOptions& options, GpuTables& tables) {
  const ScopedSetup setup(tables.device().device);
  TBE_RETURN_IF_ERROR(setup.status());
  const Plan& plan = engine->plan;
  const Model served = engine->versions->current(*engine->branch)->model;
  TBE_ASSIGN_OR_RETURN(const Scratch scratch,
                       Scratch::Create(tables.device(), plan, served, options));
  TBE_ASSIGN_OR_RETURN(auto fetcher, RowFetcher::CreateIfNeeded(tables, plan, served));
  TBE_ASSIGN_OR_RETURN(OwnedEvent queued, NewEvent());
  TBE_ASSIGN_OR_RETURN(OwnedEvent replayed, NewEvent());
  auto shared = std::make_shared<GpuReaderState>(plan, scratch, std::move(queued));
  return std::make_shared<GpuContext>(std::move(engine), options, tables, std::move(shared),
                                      std::move(fetcher), std::move(replayed));
}

}  // namespace tbe::cuda
