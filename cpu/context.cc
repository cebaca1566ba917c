#include "cpu/context.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/output_map.h"
#include "cpu/remote_rows.h"
#include "cpu/schedule.h"
#include "cpu/worker.h"
#include "hwy/cache_control.h"
#include "quant/float_env.h"
#include "tbe/status_macros.h"

namespace tbe::cpu {
namespace {

// An output of this size bypasses the cache, where it would only push out the most used rows.
constexpr int64_t kStreamingBytes = 16 << 20;

// Returns whether a pooled lookup drops some ids of the feature's bags.
bool Truncates(const PlannedFeature& feature) {
  return feature.max_length != 0 && feature.pooling != Pooling::kNone;
}

// This says where the parts of a context's scratch begin, in bytes.
struct ScratchLayout {
  ScratchLayout(const Plan& plan, const Processors& cpu, const ContextOptions& options) {
    worker_floats = Worker::ScratchFloats(plan.max_dim());
    workers = Add(cpu.threads * worker_floats * SizeOf(FloatType::kF32));
    for (const int table : plan.tables()) {
      tails[table] = Add(TableTail::Bytes(*cpu.kernels, plan.model().tables()[table].layout));
    }
    sums = Add(Schedule::ScratchFloats(cpu.threads, plan.max_dim()) * SizeOf(FloatType::kF32));
    const int64_t bag_bytes = (options.max_bags + 1) * int64_t{sizeof(int32_t)};
    offsets = Add(bag_bytes);
    bag_rows = Add(bag_bytes);
    if (std::any_of(plan.features().begin(), plan.features().end(), Truncates)) {
      kept_offsets = Add(bag_bytes);
    }
  }

  int64_t Add(int64_t size) { return std::exchange(bytes, bytes + RoundUp(size, kCacheLine)); }

  int64_t bytes = 0;
  int64_t worker_floats;
  int64_t workers;
  std::map<int, int64_t> tails;  // Each table that a feature reads has a TableTail.
  int64_t sums;
  int64_t offsets;
  int64_t bag_rows;
  std::optional<int64_t> kept_offsets;
};

// These two write offsets as the kernels take them, and return false for values that cannot be
// right.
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

class CpuContext final : public ContextBackend {
 public:
  CpuContext(std::shared_ptr<const EngineState> state, const ContextOptions& limits,
             const Processors& cpu, ScratchLayout layout, Buffer scratch)
      : ContextBackend(std::move(state), limits),
        cpu_(cpu),
        layout_(std::move(layout)),
        scratch_(std::move(scratch)),
        schedule_(cpu.threads, plan().max_dim(), Scratch<float>(layout_.sums)),
        outputs_(plan(), Scratch<int32_t>(layout_.bag_rows)),
        features_(plan().feature_count()),
        bad_ids_(cpu.threads) {
    tails_.reserve(layout_.tails.size());
  }

  absl::Status Run(const CheckedLookup& call, Stream /*stream*/) override {
    reader->requests.Add(1);
    return reader->Read([&](const Snapshot& now) {
      TBE_RETURN_IF_ERROR(reader->BindIfSwapped(now, [&] { return Bind(now); }));
      return RunOn(now.model, call);
    });
  }

  absl::Status Dequantize(const PackedRows& rows, const Output& out, Stream /*stream*/) override {
    const TableLayout table = {static_cast<const uint8_t*>(rows.data), rows.rows, rows.dim,
                               RowBytes(rows.format, rows.dim), rows.format};
    const int64_t stride = int64_t{rows.dim} * SizeOf(out.type);
    const Destination to = {static_cast<uint8_t*>(out.data), stride, out.type,
                            rows.rows * stride >= kStreamingBytes};
    const int workers = WorkersFor(rows.rows * WriteCost(stride), cpu_.threads);
    const int pieces = workers == 1 ? 1 : workers * Schedule::kPiecesPerWorker;
    Share(workers, pieces, [&](int /*worker*/, int piece) {
      ExpandRows(*cpu_.kernels, table, rows.rows * piece / pieces, rows.rows * (piece + 1) / pieces,
                 to);
    });
    return absl::OkStatus();
  }

  int64_t bad_id_count() const override { return bad_id_count_.value(); }
  int64_t scratch_bytes() const override { return scratch_.size() + remote_rows_.bytes(); }

 private:
  template <typename T>
  T* Scratch(int64_t offset) const {
    return reinterpret_cast<T*>(scratch_.data() + offset);
  }

  Worker NewWorker(const Lookup& lookup, int number) const {
    return {lookup, Scratch<float>(layout_.workers) + number * layout_.worker_floats};
  }

  // Points the features at the tables of a snapshot. It allocates nothing.
  absl::Status Bind(const Snapshot& snapshot) {
    const auto table_of = [&](int index) -> const Table& {
      return TableIn(snapshot.model, plan(), index);
    };
    tails_.clear();
    has_remote_features_ = false;
    reformatted_feature_ = std::nullopt;
    for (const auto& [index, offset] : layout_.tails) {
      const TableLayout& table = table_of(index).layout;
      const int64_t start = cpu_.kernels->SafeRows(table) * table.stride;
      has_remote_features_ |= !table_of(index).in_memory();
      if (!table_of(index).in_memory() || start == table.bytes()) continue;
      auto* copy = Scratch<uint8_t>(offset);
      std::memset(copy, 0, TableTail::Bytes(*cpu_.kernels, table));
      tails_.push_back({copy, table.data + start, static_cast<int32_t>(table.bytes() - start)});
    }
    for (size_t f = 0; f < features_.size(); ++f) {
      const PlannedFeature& feature = plan().features()[f];
      const Table& table = table_of(feature.table);
      if (table.layout.format != feature.layout.format && !reformatted_feature_) {
        reformatted_feature_ = static_cast<int32_t>(f);
      }
      features_[f] = {
          table.layout,
          {cpu_.kernels->SafeRows(table.layout), Scratch<uint8_t>(layout_.tails.at(feature.table))},
          feature.pooling,
          PrefetchingFor(table.layout, snapshot.row_bytes),
          IdRule(feature.max_length, feature.padding_id, feature.modulo, table.layout),
          std::nullopt,
          !table.in_memory(),
          &reader->features[f].bad_ids,
          &reader->features[f].missing_keys};
      if (feature.position_weights) {
        features_[f].position_weights = table_of(*feature.position_weights).layout;
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunOn(const Model& model, const CheckedLookup& call) {
    const Request& request = call.request;
    const RequestShape& shape = call.shape;
    const int32_t* offsets = ReadOffsets(request, shape);
    if (offsets == nullptr) {
      call.region.FillWithNan();
      TBE_RETURN_IF_ERROR(CheckOffsets(plan(), shape, request));
      return InvalidArgument("the request changed during the lookup");
    }
    if (shape.bags == 0 && !shape.has_inverse) return absl::OkStatus();
    if (call.operation == Operation::kGatherPacked && reformatted_feature_) {
      call.region.FillWithNan();
      return FaultStatus(plan(), shape, {FaultKind::kFormat, *reformatted_feature_, 0, 0});
    }
    const bool is_pooled = call.operation == Operation::kPooled;
    const int unit = call.region.element_bytes;
    Lookup lookup = {cpu_.kernels,
                     call.operation,
                     features_.data(),
                     plan().feature_count(),
                     shape.map,
                     request.indices,
                     offsets,
                     is_pooled && layout_.kept_offsets ? Truncate(shape.map, offsets) : offsets,
                     request.weights,
                     {static_cast<uint8_t*>(call.out.data), 0, call.out.type}};
    const int64_t bytes = is_pooled ? outputs_.LayOut(call, lookup) : SequenceBytes(lookup);
    if (bytes > call.out.size * unit) {
      call.region.FillWithNan();
      return FaultStatus(plan(), shape, {FaultKind::kShortOutput, 0, 0, bytes / unit});
    }
    lookup.out.streaming = bytes >= kStreamingBytes;

    if (has_remote_features_) {
      TBE_RETURN_IF_ERROR(
          remote_rows_.FetchPositionWeights(lookup, plan(), model, features_.data()));
      TBE_RETURN_IF_ERROR(remote_rows_.Fetch(lookup, plan(), model, *reader));
    }
    for (int32_t f = 0; f < lookup.feature_count; ++f) {
      reader->features[f].ids.Add(offsets[shape.map.FirstBag(f + 1)] -
                                  offsets[shape.map.FirstBag(f)]);
    }
    int64_t bad_indices = 0;
    std::optional<Fault> fault;
    if (is_pooled) fault = outputs_.ChooseRows(call, lookup, bad_indices);
    const BadIdCount bad_ids = RunWorkers(lookup);
    if (is_pooled && outputs_.spread_bytes() != 0) Spread(call);
    bad_id_count_.Add(bad_ids.count + bad_indices);
    if (bad_ids.count != 0) fault = FaultAt(lookup, bad_ids.first_position);
    if (!fault || options.bad_ids == BadIds::kSkip) return absl::OkStatus();
    return FaultStatus(plan(), shape, *fault);
  }

  static Fault FaultAt(const Lookup& lookup, int32_t position) {
    const int32_t number = lookup.FeatureAt(position);
    const BoundFeature& feature = lookup.features[number];
    Stretch at = {};
    lookup.ForEachStretch(number, position, position + 1, [&](const Stretch& one) { at = one; });
    const int64_t id = lookup.indices[at.given];
    if (!feature.position_weights || IsBadId(feature.table, feature.rule.Apply(id))) {
      return Fault::OfId(number, feature.table, at.given, id);
    }
    return Fault::OfPosition(number, feature.position_weights->id_limit(), at.given, at.place);
  }

  // Returns the offsets that the bags have without the ids that max_length drops.
  const int32_t* Truncate(const BagMap& bags, const int32_t* offsets) const {
    auto* kept = Scratch<int32_t>(layout_.kept_offsets.value_or(0));
    kept[0] = 0;
    for (int f = 0; f < plan().feature_count(); ++f) {
      const PlannedFeature& feature = plan().features()[f];
      const int32_t most = Truncates(feature) ? feature.max_length : INT32_MAX;
      for (int32_t bag = bags.FirstBag(f), end = bags.FirstBag(f + 1); bag < end; ++bag) {
        kept[bag + 1] = kept[bag] + std::min(offsets[bag + 1] - offsets[bag], most);
      }
    }
    return kept;
  }

  void Spread(const CheckedLookup& call) const {
    const int64_t samples = call.shape.samples;
    const int workers = WorkersFor(samples * WriteCost(outputs_.spread_bytes()), cpu_.threads);
    Share(workers, workers, [&](int /*worker*/, int piece) {
      outputs_.Spread(call, static_cast<int32_t>(samples * piece / workers),
                      static_cast<int32_t>(samples * (piece + 1) / workers));
    });
  }

  // Returns the offsets as the kernels take them, or null if CheckOffsets would find a fault. It is
  // several times faster than that, which matters because no worker can start before it is done.
  const int32_t* ReadOffsets(const Request& request, const RequestShape& shape) const {
    const bool has_offsets = request.offsets.size != 0;
    const IndexSpan& given = has_offsets ? request.offsets : request.lengths;
    const auto* narrow = static_cast<const int32_t*>(given.data);
    const auto* wide = static_cast<const int64_t*>(given.data);
    auto* own = Scratch<int32_t>(layout_.offsets);
    const int32_t* offsets = has_offsets && !given.is_int64 ? narrow : own;
    const bool sound = has_offsets
                           ? (!given.is_int64 || Narrow(wide, shape.bags, own)) &&
                                 offsets[0] == 0 && cpu_.kernels->never_fall(offsets, shape.bags)
                       : given.is_int64 ? AddUp(wide, shape.bags, own)
                                        : AddUp(narrow, shape.bags, own);
    return sound && IsIdCount(shape, offsets[shape.bags]) ? offsets : nullptr;
  }

  int64_t SequenceBytes(const Lookup& lookup) const {
    int64_t bytes = 0;
    for (int32_t f = 0; f < lookup.feature_count; ++f) {
      bytes += (lookup.Start(f + 1) - lookup.Start(f)) * lookup.OutputRowBytes(features_[f]);
    }
    return bytes;
  }

  BadIdCount RunWorkers(const Lookup& lookup) {
    // The tails are copied for each lookup, because rows may change between lookups.
    for (const Write& tail : tails_) std::memcpy(tail.to, tail.from, tail.bytes);
    const int workers = schedule_.Cut(lookup);
    std::fill_n(bad_ids_.begin(), workers, BadIdCount{});
    Share(workers, schedule_.piece_count(), [&](int number, int piece) {
      Worker worker = NewWorker(lookup, number);
      schedule_.RunPiece(piece, worker);
      if (worker.bad_ids().count != 0) bad_ids_[number].Add(worker.bad_ids());
    });
    const ScopedIeeeFloats ieee;
    Worker worker = NewWorker(lookup, 0);
    schedule_.Finish(worker);
    for (int number = 1; number < workers; ++number) bad_ids_[0].Add(bad_ids_[number]);
    return bad_ids_[0];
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
    cpu_.executor->Run(workers, [&](int worker) {
      const ScopedIeeeFloats ieee;
      for (int piece = next++; piece < pieces; piece = next++) run(worker, piece);
      hwy::FlushStream();
    });
  }

  const Processors& cpu_;
  const ScratchLayout layout_;
  const Buffer scratch_;
  Schedule schedule_;
  OutputMap outputs_;
  std::vector<BoundFeature> features_;
  std::vector<Write> tails_;         // These copies fill the TableTails.
  std::vector<BadIdCount> bad_ids_;  // Each worker has one.
  RemoteRows remote_rows_;
  Counter bad_id_count_;
  bool has_remote_features_ = false;

  // This is the first feature whose table has another format than the plan says.
  std::optional<int32_t> reformatted_feature_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
    std::shared_ptr<const EngineState> engine, const ContextOptions& options,
    const Processors& processors) {
  ScratchLayout layout(engine->plan, processors, options);
  TBE_ASSIGN_OR_RETURN(Buffer scratch, engine->backend->Allocate(layout.bytes));
  return std::make_shared<CpuContext>(std::move(engine), options, processors, std::move(layout),
                                      std::move(scratch));
}

}  // namespace tbe::cpu
