#include "cuda/offload/row_fetcher.h"

#include <algorithm>
#include <utility>

#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// Returns the room for a feature's rows, rounded up so that the next feature's begin a cache line.
int64_t Room(int64_t rows, int stride) { return (rows * stride + 63) & -64; }

template <typename T>
T* At(const Buffer& buffer, int64_t offset) {
  return reinterpret_cast<T*>(buffer.data() + offset);
}

}  // namespace

RowFetcher::RowFetcher(const GpuTables& tables, const Plan& plan, OwnedStream stream,
                       OwnedEvent fetched)
    : tables_(tables),
      plan_(plan),
      pinned_(PinnedAllocator(tables.device().device)),
      stream_(std::move(stream)),
      progress_(std::move(fetched)) {}

RowFetcher::~RowFetcher() {
  const ScopedSetup setup(tables_.device().device);
  WaitForOwnWork().IgnoreError();
}

absl::StatusOr<std::unique_ptr<RowFetcher>> RowFetcher::CreateIfNeeded(const GpuTables& tables,
                                                                       const Plan& plan) {
  const auto is_offloaded = [&](const PlannedFeature& feature) {
    return tables.IsOffloaded(plan.model().tables()[feature.table].name);
  };
  if (std::none_of(plan.features().begin(), plan.features().end(), is_offloaded)) return nullptr;
  TBE_ASSIGN_OR_RETURN(OwnedStream stream, NewStream());
  TBE_ASSIGN_OR_RETURN(OwnedEvent event, NewEvent());
  std::unique_ptr<RowFetcher> fetcher(
      new RowFetcher(tables, plan, std::move(stream), std::move(event)));
  Parts parts;
  const int64_t starts = parts.Add<int64_t>(plan.feature_count() + 1);
  const int64_t features = parts.Add<FetchedFeature>(plan.feature_count());
  TBE_ASSIGN_OR_RETURN(fetcher->head_, Buffer::Allocate(parts.bytes(), fetcher->pinned_));
  fetcher->starts_ = At<int64_t>(fetcher->head_, starts);
  fetcher->features_ = At<FetchedFeature>(fetcher->head_, features);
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
    const int number = plan_.features()[f].table;
    const Table& table = snapshot.model.tables()[number];
    FetchedFeature& feature = features_[f] = {};
    feature.start = static_cast<int32_t>(starts_[f]);
    feature.end = static_cast<int32_t>(starts_[f + 1]);
    if (table.gpu) continue;
    feature.pool = tables_.cache().PoolOf(table.layout);
    feature.id_limit = table.layout.id_limit();
    feature.tag = FetchedPlace::TagOf(number);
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

absl::StatusOr<FetchParams> RowFetcher::Prepare(const LookupParams& call,
                                                const Snapshot& snapshot) {
  const int64_t count = starts_[plan_.feature_count()];
  Parts parts;
  const int64_t features = parts.Add<FetchedFeature>(plan_.feature_count());
  const int64_t ids = parts.Add<int64_t>(count);
  const int64_t feature_of = parts.Add<uint16_t>(count);
  const int64_t firsts = parts.Add<uint32_t>(count);
  const int64_t slots = parts.Add<uint32_t>(count);
  const int64_t ways = parts.Add<int64_t>(count);
  const int64_t misses = parts.Add<int64_t>(count);
  const int64_t miss_slots = parts.Add<uint32_t>(count);
  // Link writes the places over the set, which Probe is done with.
  static_assert(sizeof(FetchedPlace) == 2 * sizeof(uint32_t));
  const int64_t places = parts.Add<FetchedPlace>(count);
  const std::shared_ptr<Allocator>& on_gpu = tables_.device().allocator;
  TBE_RETURN_IF_ERROR(Reserve(lists_, parts.bytes(), on_gpu));
  TBE_RETURN_IF_ERROR(Reserve(rows_, Describe(snapshot), on_gpu));
  Parts on_host;
  const int64_t missed_ids = on_host.Add<int64_t>(count);
  const int64_t missed_rows = on_host.Add<uint32_t>(count);
  const int64_t found_slots = on_host.Add<uint32_t>(count);
  TBE_RETURN_IF_ERROR(Reserve(host_lists_, on_host.bytes(), pinned_));
  miss_slots_ = At<uint32_t>(host_lists_, found_slots);
  return FetchParams{At<FetchedFeature>(lists_, features),
                     plan_.feature_count(),
                     static_cast<int32_t>(count),
                     call.indices,
                     0,
                     At<int64_t>(lists_, ids),
                     At<uint16_t>(lists_, feature_of),
                     At<uint32_t>(lists_, firsts),
                     At<uint32_t>(lists_, slots),
                     At<int64_t>(lists_, ways),
                     At<FetchedPlace>(lists_, places),
                     At<uint32_t>(lists_, places),
                     At<int64_t>(lists_, misses),
                     At<uint32_t>(lists_, miss_slots),
                     features_,
                     At<int64_t>(host_lists_, missed_ids),
                     At<uint32_t>(host_lists_, missed_rows),
                     call.counters,
                     rows_.data()};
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

absl::Status RowFetcher::FindMisses(FetchParams& params) {
  const TraceRange range("tbe probe");
  const int64_t bytes = plan_.feature_count() * int64_t{sizeof(FetchedFeature)};
  RowCache& cache = tables_.cache();
  TBE_RETURN_IF_ERROR(Copy(params.features, features_, bytes));
  TBE_RETURN_IF_ERROR(Launch(FetchStep::kClassify, params));
  TBE_RETURN_IF_ERROR(cache.Use(stream_.get(), [&](uint32_t clock) {
    params.clock = clock;
    TBE_RETURN_IF_ERROR(Launch(FetchStep::kProbe, params));
    TBE_RETURN_IF_ERROR(Launch(FetchStep::kReport, params));
    TBE_RETURN_IF_ERROR(progress_.End(stream_.get()));
    return cache.bytes() != 0 ? Launch(FetchStep::kCopyHits, params) : absl::OkStatus();
  }));
  return progress_.Wait();
}

absl::Status RowFetcher::SendMisses(FetchParams& params, const Model& model, Reader& reader) {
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
  TBE_RETURN_IF_ERROR(gatherer_.Run({features, params.missed_ids, params.missed_rows, miss_slots_,
                                     host_rows_.data(), params.rows, bytes},
                                    plan_, model, tables_.executor(), stream_.get(), reader));
  if (!needs_slots) return absl::OkStatus();
  TBE_RETURN_IF_ERROR(Copy(params.miss_slots + remapped_begin, miss_slots_ + remapped_begin,
                           (remapped_end - remapped_begin) * int64_t{sizeof(uint32_t)}));
  return Launch(FetchStep::kLink, params);
}

absl::Status RowFetcher::Fetch(LookupParams& call, const Snapshot& snapshot, Reader& reader,
                               cudaStream_t stream) {
  // With bad offsets the lookup kernel finds no rows, and reports the fault as usual.
  if (!StartsAreSound(call.shape) || starts_[plan_.feature_count()] == 0) return absl::OkStatus();
  TBE_RETURN_IF_ERROR(WaitForOwnWork());
  absl::StatusOr<FetchParams> params = Prepare(call, snapshot);
  TBE_RETURN_IF_ERROR(Within(params.status(), "fetching the rows"));
  TBE_RETURN_IF_ERROR(FindMisses(*params));
  TBE_RETURN_IF_ERROR(SendMisses(*params, snapshot.model, reader));
  TBE_RETURN_IF_ERROR(progress_.End(stream_.get()));
  TBE_RETURN_IF_ERROR(progress_.Precede(stream));
  call.fetched = {params->places, params->rows, params->count};
  if (tables_.cache().bytes() == 0) return absl::OkStatus();
  return tables_.cache().Use(stream_.get(), [&](uint32_t clock) {
    params->clock = clock;
    return Launch(FetchStep::kAdmit, *params);
  });
}

}  // namespace tbe::cuda
