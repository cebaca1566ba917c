#include "cuda/offload/row_fetcher.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cuda/offload/extras.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// Returns the room for a feature's rows, rounded up so that the next feature's begin a cache line.
int64_t Room(int64_t rows, int stride) { return (rows * stride + 63) & -64; }

}  // namespace

RowFetcher::RowFetcher(const GpuTables& tables, const Plan& plan, OwnedStream stream,
                       OwnedEvent fetched)
    : tables_(tables),
      plan_(plan),
      pinned_(PinnedAllocator(tables.device().device)),
      stream_(std::move(stream)),
      progress_(std::move(fetched)),
      sender_(tables.device().device) {}

RowFetcher::~RowFetcher() {
  const ScopedSetup setup(tables_.device().device);
  WaitForOwnWork().IgnoreError();
}

absl::StatusOr<std::unique_ptr<RowFetcher>> RowFetcher::CreateIfNeeded(const GpuTables& tables,
                                                                       const Plan& plan,
                                                                       const Model& served) {
  const auto is_offloaded = [&](int table) { return !TableIn(served, plan, table).gpu; };
  const std::vector<int> used = plan.tables();
  if (std::none_of(used.begin(), used.end(), is_offloaded)) return nullptr;
  TBE_ASSIGN_OR_RETURN(OwnedStream stream, NewStream());
  TBE_ASSIGN_OR_RETURN(OwnedEvent event, NewEvent());
  std::unique_ptr<RowFetcher> fetcher(
      new RowFetcher(tables, plan, std::move(stream), std::move(event)));
  const int count = plan.feature_count();
  TBE_RETURN_IF_ERROR(Partition(fetcher->head_,
                                {{fetcher->starts_, count + 1}, {fetcher->features_, count}},
                                fetcher->pinned_));
  return fetcher;
}

absl::Status RowFetcher::AskForStarts(const LookupParams& call, cudaStream_t stream) {
  return ToStatus(LaunchStarts(call, starts_, stream), "read the offsets");
}

bool RowFetcher::StartsAreSound(const RequestShape& shape) const {
  const int64_t* last = starts_ + plan_.feature_count();
  return starts_[0] == 0 && std::is_sorted<const int64_t*>(starts_, last + 1) &&
         IsIdCount(shape, *last);
}

// Describes the features to the kernels, and returns the most bytes that their rows can take.
int64_t RowFetcher::Describe(const Snapshot& snapshot) {
  const auto room = [&](int f) { return Room(starts_[f + 1] - starts_[f], features_[f].stride); };
  int64_t bytes = 0;
  for (int f = 0; f < plan_.feature_count(); ++f) {
    const PlannedFeature& planned = plan_.features()[f];
    const int number = IndexIn(snapshot.model, plan_, planned.table);
    const Table& table = snapshot.model.tables()[number];
    FetchedFeature& feature = features_[f] = {};
    feature.start = static_cast<int32_t>(starts_[f]);
    feature.end = static_cast<int32_t>(starts_[f + 1]);
    if (table.gpu) continue;
    feature.pool = tables_.cache().PoolOf(table.layout);
    feature.id_limit = table.layout.id_limit();
    feature.rule = IdRule(planned.max_length, planned.padding_id, planned.modulo, table.layout);
    feature.tag = FetchedPlace::TagOf(planned.table);
    feature.generation = snapshot.table_generations[number];
    feature.stride = FetchedStride(table.layout);
    feature.remapped = table.layout.remap.kind != Remap::Kind::kNone;
    bytes += room(f);
  }
  for (int f = 0; f < plan_.feature_count(); ++f) {
    if (features_[f].pool.sets != 0)
      features_[f].hit_offset = std::exchange(bytes, bytes + room(f));
  }
  return bytes;
}

absl::StatusOr<FetchParams> RowFetcher::Prepare(const LookupParams& call, int64_t row_bytes) {
  if (row_bytes > FetchedRows::kMaxBytes) {
    return InvalidArgument("the lookup may need ", row_bytes,
                           " bytes of rows that are not on the GPU, "
                           "but the limit is ",
                           FetchedRows::kMaxBytes);
  }
  const auto count = static_cast<int32_t>(starts_[plan_.feature_count()]);
  FetchParams params = {};
  params.feature_count = plan_.feature_count();
  params.count = count;
  params.host_features = features_;
  params.counters = call.counters;
  const std::shared_ptr<Allocator>& on_gpu = tables_.device().allocator;
  TBE_RETURN_IF_ERROR(Partition(lists_,
                                {{params.features, params.feature_count},
                                 {params.ids, count},
                                 {params.feature_of, count},
                                 {params.firsts, count},
                                 {params.slots, count},
                                 {params.ways, count},
                                 {params.misses, count},
                                 {params.miss_slots, count},
                                 {params.places, count}},
                                on_gpu));
  // Link writes the places over the set of seen ids, which Probe is done with.
  static_assert(sizeof(FetchedPlace) == 2 * sizeof(uint32_t));
  params.seen = reinterpret_cast<uint32_t*>(params.places);
  TBE_RETURN_IF_ERROR(Reserve(rows_, row_bytes, on_gpu));
  params.rows = rows_.data();
  TBE_RETURN_IF_ERROR(Partition(
      host_lists_, {{params.missed_ids, count}, {params.missed_rows, count}, {miss_slots_, count}},
      pinned_));
  return params;
}

absl::Status RowFetcher::Copy(void* to, const void* from, int64_t bytes) const {
  return ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "copy");
}

absl::Status RowFetcher::Launch(FetchStep step, const FetchParams& params) const {
  return ToStatus(LaunchStep(step, params, stream_.get()), "fetch the rows");
}

absl::Status RowFetcher::WaitForOwnWork() const {
  return ToStatus(cudaStreamSynchronize(stream_.get()), "wait for the fetched rows");
}

absl::Status RowFetcher::FindMisses(FetchParams& params, const LookupParams& call) {
  const TraceRange range("tbe probe");
  const int64_t bytes = plan_.feature_count() * int64_t{sizeof(FetchedFeature)};
  RowCache& cache = tables_.cache();
  TBE_RETURN_IF_ERROR(Copy(params.features, features_, bytes));
  TBE_RETURN_IF_ERROR(ToStatus(LaunchClassify(params, call, stream_.get()), "fetch the rows"));
  TBE_RETURN_IF_ERROR(cache.Use(stream_.get(), [&](uint32_t clock) {
    params.clock = clock;
    TBE_RETURN_IF_ERROR(Launch(FetchStep::kProbe, params));
    TBE_RETURN_IF_ERROR(Launch(FetchStep::kReport, params));
    TBE_RETURN_IF_ERROR(progress_.End(stream_.get()));
    return cache.bytes() != 0 ? Launch(FetchStep::kCopyHits, params) : absl::OkStatus();
  }));
  return progress_.Wait();
}

// `then` queues the work that needs the rows.
absl::Status RowFetcher::SendMisses(FetchParams& params, const Model& model, Reader& reader,
                                    absl::FunctionRef<absl::Status()> then) {
  const absl::Span<FetchedFeature> features(features_, plan_.feature_count());
  int64_t bytes = 0;
  int32_t remapped_begin = params.count;
  int32_t remapped_end = 0;
  for (FetchedFeature& feature : features) {
    feature.miss_offset = std::exchange(bytes, bytes + Room(feature.misses, feature.stride));
    if (!feature.remapped || feature.misses == 0) continue;
    remapped_begin = std::min(remapped_begin, feature.start);
    remapped_end = feature.start + static_cast<int32_t>(feature.misses);
  }
  TBE_RETURN_IF_ERROR(Within(Reserve(host_rows_, bytes, pinned_), "pinned memory for the rows"));
  TBE_RETURN_IF_ERROR(
      Copy(params.features, features_, plan_.feature_count() * int64_t{sizeof(FetchedFeature)}));
  const bool needs_slots = remapped_begin < remapped_end;  // The gatherer finds those.
  if (!needs_slots) TBE_RETURN_IF_ERROR(Launch(FetchStep::kLink, params));
  const Misses misses = {features,    params.missed_ids, params.missed_rows,
                         miss_slots_, host_rows_.data(), params.rows,
                         bytes};
  const auto gather = [&](Gatherer::Progress progress) {
    return gatherer_.Run(misses, plan_, model, tables_.executor(), reader, progress);
  };
  const auto link = [&] {
    if (needs_slots) {
      TBE_RETURN_IF_ERROR(Copy(params.miss_slots + remapped_begin, miss_slots_ + remapped_begin,
                               (remapped_end - remapped_begin) * int64_t{sizeof(uint32_t)}));
      TBE_RETURN_IF_ERROR(Launch(FetchStep::kLink, params));
    }
    return then();
  };
  const auto forget_rows = [&] { std::fill_n(miss_slots_, params.count, kNoRow); };
  return sender_.Send(misses, stream_.get(), gather, link, forget_rows);
}

absl::Status RowFetcher::Fetch(LookupParams& call, const Snapshot& snapshot, Reader& reader,
                               cudaStream_t stream, absl::FunctionRef<absl::Status()> launch) {
  // With bad offsets the lookup kernel finds no rows, and reports the fault as usual.
  if (!StartsAreSound(call.shape) || starts_[plan_.feature_count()] == 0) return launch();
  TBE_RETURN_IF_ERROR(WaitForOwnWork());
  const int64_t row_bytes = Describe(snapshot);
  const Extras extras(plan_, snapshot.model, starts_);
  const int64_t extra_bytes = extras.bytes();
  TBE_ASSIGN_OR_RETURN(FetchParams params,
                       Within(Prepare(call, row_bytes + extra_bytes), "fetching the rows"));
  if (extra_bytes != 0) {
    TBE_RETURN_IF_ERROR(Within(Reserve(host_extras_, extra_bytes, pinned_), "pinned memory"));
    TBE_RETURN_IF_ERROR(extras.Read(row_bytes, host_extras_.data()));
    TBE_RETURN_IF_ERROR(Copy(params.rows + row_bytes, host_extras_.data(), extra_bytes));
  }
  TBE_RETURN_IF_ERROR(FindMisses(params, call));
  call.fetched = {params.places, params.rows, params.count};
  if (extra_bytes != 0)
    call.fetched.extras = reinterpret_cast<FetchedExtras*>(params.rows + row_bytes);
  absl::Status status = SendMisses(params, snapshot.model, reader, [&] {
    TBE_RETURN_IF_ERROR(progress_.End(stream_.get()));
    TBE_RETURN_IF_ERROR(progress_.Precede(stream));
    return launch();
  });
  if (!status.ok()) {
    // A kernel that was queued ahead runs even so, and must end before its memory is used again.
    status.Update(ToStatus(cudaStreamSynchronize(stream), "wait for the lookup"));
    return status;
  }
  if (tables_.cache().bytes() == 0) return absl::OkStatus();
  return tables_.cache().Use(stream_.get(), [&](uint32_t clock) {
    params.clock = clock;
    return Launch(FetchStep::kAdmit, params);
  });
}

}  // namespace tbe::cuda
