#include "cpu/context.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cpu/remote_rows.h"
#include "cpu/schedule.h"
#include "cpu/worker.h"
#include "hwy/cache_control.h"
#include "quant/float_env.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe::cpu {
namespace {

// An output of this size pushes its own start, and the hot rows, out of the cache.
constexpr int64_t kStreamingBytes = 16 << 20;

// Where the parts of a context's scratch are, in bytes.
struct ScratchLayout {
  ScratchLayout(const EngineState& engine, const ContextOptions& options) {
    const int max_dim = engine.plan.max_dim();
    worker_floats = Worker::ScratchFloats(max_dim);
    workers = Add(engine.threads * worker_floats * SizeOf(FloatType::kF32));
    tails.assign(engine.plan.model().tables().size(), kNoTail);
    for (const PlannedFeature& feature : engine.plan.features()) {
      if (tails[feature.table] != kNoTail) continue;
      tails[feature.table] = Add(TableTail::Bytes(*engine.kernels, feature.layout));
    }
    sums = Add(Schedule::ScratchFloats(engine.threads, max_dim) * SizeOf(FloatType::kF32));
    offsets = Add((options.max_bags + 1) * int64_t{sizeof(int32_t)});
  }

  int64_t Add(int64_t size) { return std::exchange(bytes, bytes + RoundUp(size, kCacheLine)); }

  static constexpr int64_t kNoTail = -1;

  int64_t bytes = 0;
  int64_t worker_floats;
  int64_t workers;
  std::vector<int64_t> tails;  // by table
  int64_t sums;
  int64_t offsets;
};

// Both write offsets as the kernels take them, and return false for values that cannot be right.
bool Narrow(const int64_t* wide, int32_t bags, int32_t* offsets) {
  uint64_t all_bits = 0;
  for (int32_t i = 0; i <= bags; ++i) {
    all_bits |= wide[i];
    offsets[i] = static_cast<int32_t>(wide[i]);
  }
  return all_bits <= INT32_MAX;
}

template <typename Int>
bool AddUp(const Int* lengths, int32_t bags, int32_t* offsets) {
  uint64_t all_bits = 0;
  uint64_t sum = 0;
  offsets[0] = 0;
  for (int32_t i = 0; i < bags; ++i) {
    all_bits |= lengths[i];
    sum += lengths[i];
    offsets[i + 1] = static_cast<int32_t>(sum);
  }
  return (all_bits | sum) <= INT32_MAX;
}

class CpuContext final : public Context {
 public:
  CpuContext(std::shared_ptr<const EngineState> engine, const ContextOptions& options,
             ScratchLayout layout, Buffer scratch)
      : engine_(std::move(engine)),
        options_(options),
        layout_(std::move(layout)),
        scratch_(std::move(scratch)),
        schedule_(engine_->threads, plan().max_dim(), Scratch<float>(layout_.sums)),
        features_(plan().feature_count()),
        tallies_(engine_->threads),
        seat_(std::make_shared<Seat>(plan())),
        version_(engine_->store->current()->version) {
    tails_.reserve(layout_.tails.size());
    engine_->store->roster().Join(seat_);
  }

  ~CpuContext() override { engine_->store->roster().Leave(*seat_); }

  absl::Status Pooled(const Request& request, const Output& out, Stream /*stream*/) override {
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckPooled(plan(), options_, request, out));
    const int64_t stride = out.row_stride == 0 ? plan().width() : out.row_stride;
    return Serve(Operation::kPooled, request, shape,
                 {static_cast<uint8_t*>(out.data), stride * SizeOf(out.type), out.type}, out.size,
                 [&] { return PooledRegion(plan(), shape, out); });
  }

  absl::Status Sequence(const Request& request, const Output& out, Stream /*stream*/) override {
    TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSequence(plan(), options_, request, out));
    return Serve(Operation::kSequence, request, shape,
                 {static_cast<uint8_t*>(out.data), 0, out.type}, out.size,
                 [&] { return SequenceRegion(plan(), shape, out); });
  }

  absl::Status GatherPacked(const Request& request, const PackedOutput& out,
                            Stream /*stream*/) override {
    TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                         CheckGatherPacked(plan(), options_, request, out));
    return Serve(Operation::kGatherPacked, request, shape,
                 {static_cast<uint8_t*>(out.data), 0, FloatType::kF32}, out.bytes,
                 [&] { return PackedRegion(plan(), shape, out); });
  }

  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream /*stream*/) override {
    TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
    if (in_replay_) return ReplayIsOpen();
    const TableLayout table = {static_cast<const uint8_t*>(rows.data), rows.rows, rows.dim,
                               RowBytes(rows.format, rows.dim), rows.format};
    const int64_t stride = int64_t{rows.dim} * SizeOf(out.type);
    const Destination to = {static_cast<uint8_t*>(out.data), stride, out.type,
                            rows.rows * stride >= kStreamingBytes};
    const int workers = WorkersFor(rows.rows * WriteCost(stride), engine_->threads);
    const int pieces = workers == 1 ? 1 : workers * Schedule::kPiecesPerWorker;
    Share(workers, pieces, [&](int /*worker*/, int piece) {
      ExpandRows(*engine_->kernels, table, rows.rows * piece / pieces,
                 rows.rows * (piece + 1) / pieces, to);
    });
    return absl::OkStatus();
  }

  absl::Status Wait(std::optional<Stream> /*replayed_on*/) override { return absl::OkStatus(); }
  absl::Status Poll() override { return absl::OkStatus(); }

  absl::Status BeginReplay(Stream /*stream*/) override {
    if (std::exchange(in_replay_, true)) return ReplayIsOpen();
    version_ = Store::Visit(*engine_->store, *seat_).snapshot().version;
    return absl::OkStatus();
  }

  absl::Status EndReplay(Stream /*stream*/) override {
    return std::exchange(in_replay_, false) ? absl::OkStatus() : NoReplayIsOpen();
  }

  int64_t version() const override { return version_; }
  int64_t bad_id_count() const override { return bad_id_count_; }
  int64_t scratch_bytes() const override { return scratch_.size(); }

 private:
  using RegionOf = absl::FunctionRef<OutputRegion()>;  // only a fault needs the region

  const Plan& plan() const { return engine_->plan; }

  template <typename T>
  T* Scratch(int64_t offset) const {
    return reinterpret_cast<T*>(scratch_.data() + offset);
  }

  Worker NewWorker(const Lookup& lookup, int number) const {
    return {lookup, Scratch<float>(layout_.workers) + number * layout_.worker_floats};
  }

  // Points the features at the tables of a snapshot. It allocates nothing.
  void Bind(const Snapshot& snapshot) {
    const absl::Span<const Table> tables = snapshot.model.tables();
    int64_t all_bytes = 0;
    for (const Table& table : tables) all_bytes += table.layout.bytes();
    tails_.clear();
    has_staged_features_ = false;
    for (size_t t = 0; t < tables.size(); ++t) {
      const TableLayout& table = tables[t].layout;
      const int64_t start = engine_->kernels->SafeRows(table) * table.stride;
      if (layout_.tails[t] == ScratchLayout::kNoTail || !tables[t].in_memory()) continue;
      if (start == table.bytes()) continue;
      auto* copy = Scratch<uint8_t>(layout_.tails[t]);
      std::memset(copy, 0, TableTail::Bytes(*engine_->kernels, table));
      tails_.push_back({copy, table.data + start, static_cast<int32_t>(table.bytes() - start)});
    }
    for (size_t f = 0; f < features_.size(); ++f) {
      const PlannedFeature& feature = plan().features()[f];
      const Table& table = tables[feature.table];
      features_[f] = {table.layout,
                      {engine_->kernels->SafeRows(table.layout),
                       Scratch<uint8_t>(layout_.tails[feature.table])},
                      feature.pooling == Pooling::kMean,
                      feature.column,
                      PrefetchingFor(table.layout, all_bytes),
                      !table.in_memory(),
                      &seat_->tables[feature.table].bad_ids};
      has_staged_features_ |= features_[f].is_remote;
    }
    bound_ = snapshot.first_version;
  }

  absl::Status Stage(Lookup& lookup, const Model& model) {
    return CatchExceptions([&] {
      TBE_RETURN_IF_ERROR(staging_.Fetch(lookup, plan(), model));
      lookup.remote_rows = staging_.rows();
      for (size_t t = 0; t < model.tables().size(); ++t) {
        seat_->tables[t].fetched_rows.Add(staging_.fetched_rows(static_cast<int>(t)));
      }
      return absl::OkStatus();
    });
  }

  // `room` is the size of the output in its own unit.
  absl::Status Serve(Operation operation, const Request& request, const RequestShape& shape,
                     const Destination& out, int64_t room, RegionOf region) {
    if (in_replay_) return ReplayIsOpen();
    seat_->requests.Add(1);
    const auto attempt = [&] { return Attempt(operation, request, shape, out, room, region); };
    Upkeep& upkeep = engine_->store->upkeep();
    return upkeep.is_started() ? upkeep.RetryOnNewVersion(attempt) : attempt();
  }

  absl::Status Attempt(Operation operation, const Request& request, const RequestShape& shape,
                       const Destination& out, int64_t room, RegionOf region) {
    const Store::Visit visit(*engine_->store, *seat_);
    if (visit.snapshot().first_version != bound_) Bind(visit.snapshot());
    version_ = visit.snapshot().version;
    const int32_t* offsets = ReadOffsets(request, shape);
    if (offsets == nullptr) {
      region().FillWithNan();
      const std::optional<Fault> fault = FindOffsetFault(shape, request);
      return fault ? FaultStatus(plan(), shape, *fault)
                   : InvalidArgument("the request changed during the lookup");
    }
    if (shape.bags == 0) return absl::OkStatus();
    Lookup lookup = {engine_->kernels,
                     operation,
                     features_.data(),
                     plan().feature_count(),
                     shape.map,
                     request.indices,
                     offsets,
                     request.weights,
                     out};
    const int64_t bytes = OutputBytes(lookup);
    const int64_t needed = operation == Operation::kGatherPacked ? bytes : bytes / SizeOf(out.type);
    if (needed > room) {
      region().FillWithNan();
      return FaultStatus(plan(), shape, {FaultKind::kShortOutput, 0, 0, needed});
    }
    lookup.out.streaming = bytes >= kStreamingBytes;

    if (has_staged_features_) TBE_RETURN_IF_ERROR(Stage(lookup, visit.snapshot().model));
    for (int32_t f = 0; f < lookup.feature_count; ++f) {
      seat_->tables[plan().features()[f].table].ids.Add(lookup.Start(f + 1) - lookup.Start(f));
    }
    const BadIdTally bad_ids = Run(lookup);
    bad_id_count_ += bad_ids.count;
    if (bad_ids.count == 0 || options_.bad_ids == BadIds::kSkip) return absl::OkStatus();
    const int32_t position = bad_ids.first_position;
    const int32_t feature = lookup.FeatureAt(position);
    return FaultStatus(
        plan(), shape,
        Fault::OfId(feature, features_[feature].table, position, request.indices[position]));
  }

  // Null if FindOffsetFault would find one. This is several times faster, and no other thread can
  // start before it has finished.
  const int32_t* ReadOffsets(const Request& request, const RequestShape& shape) const {
    const bool has_offsets = request.offsets.size != 0;
    const IndexSpan& given = has_offsets ? request.offsets : request.lengths;
    const auto* narrow = static_cast<const int32_t*>(given.data);
    const auto* wide = static_cast<const int64_t*>(given.data);
    auto* own = Scratch<int32_t>(layout_.offsets);
    const int32_t* offsets = has_offsets && !given.is_int64 ? narrow : own;
    const bool sound = has_offsets ? (!given.is_int64 || Narrow(wide, shape.bags, own)) &&
                                         offsets[0] == 0 &&
                                         engine_->kernels->never_fall(offsets, shape.bags)
                       : given.is_int64 ? AddUp(wide, shape.bags, own)
                                        : AddUp(narrow, shape.bags, own);
    return sound && IsIdCount(shape, offsets[shape.bags]) ? offsets : nullptr;
  }

  int64_t OutputBytes(const Lookup& lookup) const {
    if (lookup.operation == Operation::kPooled) {
      return lookup.bags.samples() * plan().width() * SizeOf(lookup.out.type);
    }
    int64_t bytes = 0;
    for (int32_t f = 0; f < lookup.feature_count; ++f) {
      bytes += (lookup.Start(f + 1) - lookup.Start(f)) * lookup.OutputRowBytes(features_[f]);
    }
    return bytes;
  }

  BadIdTally Run(const Lookup& lookup) {
    // Each time, since rows may change between lookups.
    for (const Write& tail : tails_) std::memcpy(tail.to, tail.from, tail.bytes);
    const int workers = schedule_.Cut(lookup);
    std::fill_n(tallies_.begin(), workers, BadIdTally{});
    Share(workers, schedule_.piece_count(), [&](int number, int piece) {
      Worker worker = NewWorker(lookup, number);
      schedule_.RunPiece(piece, worker);
      if (worker.bad_ids().count != 0) tallies_[number].Add(worker.bad_ids());
    });
    const ScopedIeeeFloats ieee;
    Worker worker = NewWorker(lookup, 0);
    schedule_.Finish(worker);
    for (int number = 1; number < workers; ++number) tallies_[0].Add(tallies_[number]);
    return tallies_[0];
  }

  // Calls `run(worker, piece)` once for each piece.
  template <typename RunPiece>
  void Share(int workers, int pieces, const RunPiece& run) const {
    if (workers == 1) {
      const ScopedIeeeFloats ieee;
      for (int piece = 0; piece < pieces; ++piece) run(0, piece);
      hwy::FlushStream();
      return;
    }
    alignas(kCacheLine) std::atomic<int> next = 0;
    engine_->executor->Run(workers, [&](int worker) {
      const ScopedIeeeFloats ieee;
      for (int piece = next++; piece < pieces; piece = next++) run(worker, piece);
      hwy::FlushStream();
    });
  }

  std::shared_ptr<const EngineState> engine_;
  ContextOptions options_;
  ScratchLayout layout_;
  Buffer scratch_;
  Schedule schedule_;
  std::vector<BoundFeature> features_;
  std::vector<Write> tails_;         // they fill the TableTails
  std::vector<BadIdTally> tallies_;  // by worker
  std::shared_ptr<Seat> seat_;
  RemoteRows staging_;
  int64_t bound_ = 0;  // Snapshot::first_version of the tables in `features_`
  int64_t version_;
  int64_t bad_id_count_ = 0;
  bool has_staged_features_ = false;
  bool in_replay_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> NewContext(std::shared_ptr<const EngineState> engine,
                                                    const ContextOptions& options) {
  TBE_RETURN_IF_ERROR(CheckContextOptions(options));
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<Context>> {
    ScratchLayout layout(*engine, options);
    TBE_ASSIGN_OR_RETURN(Buffer scratch, Buffer::Allocate(layout.bytes, engine->allocator));
    return std::make_unique<CpuContext>(std::move(engine), options, std::move(layout),
                                        std::move(scratch));
  });
}

}  // namespace tbe::cpu
