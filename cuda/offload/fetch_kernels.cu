// This file has the kernels that find out which rows must be fetched, and that keep the GPU's cache
// of rows. fetch_kernels.h gives the order in which they run. In each kernel a lane owns one item,
// such as a position of the request, and a block owns consecutive items. The lanes of a warp work
// together only to copy rows.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/request.cuh"
#include "cuda/offload/fetch_kernels.h"

namespace tbe::cuda {
namespace {

constexpr uint32_t kNone = ~0U;

__device__ int64_t ThreadNumber() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ uint64_t HashOf(int64_t id, uint32_t generation) {
  return HashOfId(id ^ static_cast<int64_t>(generation * 0x9E3779B97F4A7C15));
}

// Returns the first way of the set in which the cache keeps this id.
__device__ int64_t FirstWay(const CachePool& pool, int64_t id, uint32_t generation) {
  return int64_t{__umulhi(HashOf(id, generation) >> 32, pool.sets)} * kCacheWays;
}

struct RowCopy {
  uint8_t* to = nullptr;
  const uint8_t* from = nullptr;
  int words = 0;
};

template <typename T>
__device__ T* FromLane(T* pointer, int lane) {
  return reinterpret_cast<T*>(__shfl_sync(~0U, reinterpret_cast<uintptr_t>(pointer), lane));
}

// Makes the copies of all the lanes of a warp, each of which must call it. Eight lanes take a row,
// so that four rows are under way at once.
__device__ void CopyTogether(const RowCopy& own) {
  constexpr int kGroup = 8;
  const int group = threadIdx.x % 32 / kGroup;
  for (uint32_t left = __ballot_sync(~0U, own.words != 0); left != 0;) {
    int lane = -1;
#pragma unroll
    for (int g = 0; g < 32 / kGroup; ++g, left &= left - 1) {
      if (g == group) lane = __ffs(left) - 1;
    }
    auto* to = reinterpret_cast<uint32_t*>(FromLane(own.to, lane));
    const auto* from = reinterpret_cast<const uint32_t*>(FromLane(own.from, lane));
    const int words = __shfl_sync(~0U, own.words, lane);
    for (int i = threadIdx.x % kGroup; lane >= 0 && i < words; i += kGroup)
      to[i] = __ldcg(from + i);
  }
}

// Adds one to `counter` if `wanted`, and returns its earlier value. Every thread of the block must
// call it, and only once. Atomics on one address are slow, so all the threads that have the same
// counter as thread 0 take their numbers with one atomic.
template <typename Count>
__device__ Count TakeNumber(Count* counter, bool wanted) {
  __shared__ Count* usual;
  __shared__ uint32_t taken;
  __shared__ Count base;
  if (threadIdx.x == 0) {
    usual = counter;
    taken = 0;
  }
  __syncthreads();
  const bool together = wanted && counter == usual;
  const uint32_t rank = together ? atomicAdd(&taken, 1) : 0;
  __syncthreads();
  if (threadIdx.x == 0 && taken != 0) base = atomicAdd(usual, taken);
  __syncthreads();
  return together ? base + rank : wanted ? atomicAdd(counter, 1) : 0;
}

// A lane owns one feature, and copies its first offset.
__global__ void Starts(const __grid_constant__ LookupParams call, int64_t* starts) {
  const int64_t f = ThreadNumber();
  if (f <= call.feature_count) starts[f] = call.offsets[call.map().FirstBag(f)];
}

// A lane owns one position. It finds the position's feature, and notes its id if a row may have to
// be fetched for it. It also clears its share of the hash set.
__global__ void Classify(const FetchParams call, const __grid_constant__ LookupParams lookup) {
  const int64_t position = ThreadNumber();
  if (position >= call.count) return;
  int f = 0;
  for (int step = 1 << (31 - __clz(call.feature_count)); step > 0; step /= 2) {
    if (f + step < call.feature_count && call.features[f + step].start <= position) f += step;
  }
  const FetchedFeature& feature = call.features[f];
  const bool is_kept =
      !feature.rule.truncates() || FindPlace(lookup, f, feature.rule, position) >= 0;
  const int64_t id = feature.rule.Apply(lookup.indices[position]);
  call.ids[position] = is_kept && static_cast<uint64_t>(id) < feature.id_limit ? id : kPrunedId;
  call.feature_of[position] = f;
  call.firsts[position] = kNone;
  reinterpret_cast<uint2*>(call.seen)[position] = {kNone, kNone};
}

// Returns the first position for this table and id, which is the one that got into the hash set
// first. A slot of the set never changes once it is taken, so a plain load can often spare the
// atomic.
__device__ uint32_t FindFirst(const FetchParams& call, const FetchedFeature& feature,
                              uint32_t position, int64_t id) {
  const uint32_t size = 2U * call.count;
  const uint32_t generation = feature.generation;
  for (uint32_t at = __umulhi(HashOf(id, generation), size);; at = at + 1 == size ? 0 : at + 1) {
    uint32_t other = __ldca(call.seen + at);
    if (other == kNone) other = atomicCAS(call.seen + at, kNone, position);
    if (other == kNone) return position;
    if (call.ids[other] != id) continue;
    const bool same_feature = other >= feature.start && other < feature.end;  // This spares a load.
    if (same_feature || call.features[call.feature_of[other]].generation == generation)
      return other;
  }
}

// Returns the way that holds the id, or -1.
__device__ int64_t FindInCache(const CachePool& pool, int64_t id, uint32_t generation) {
  if (pool.sets == 0) return -1;
  const int64_t first = FirstWay(pool, id, generation);
  int64_t found = -1;
#pragma unroll
  for (int way = 0; way < kCacheWays; ++way) {
    const CacheTag tag = pool.tags[first + way];
    if (tag.id == id && tag.generation == generation) found = first + way;
  }
  return found;
}

// Returns the feature of a position. Threads past the end get that of the last position, so that
// they can take part in TakeNumber.
__device__ int FeatureAt(const FetchParams& call, int64_t position) {
  return call.feature_of[min(position, call.count - int64_t{1})];
}

// A lane owns one position. If that is the first for its id, the lane looks for the id in the
// cache, and lists it among its feature's misses if it is not there.
__global__ void Probe(const FetchParams call) {
  const int64_t position = ThreadNumber();
  const int64_t id = position < call.count ? call.ids[position] : kPrunedId;
  FetchedFeature& feature = call.features[FeatureAt(call, position)];
  bool missed = false;
  if (id != kPrunedId) {
    const uint32_t first = call.firsts[position] = FindFirst(call, feature, position, id);
    if (first == position) {
      missed = (call.ways[position] = FindInCache(feature.pool, id, feature.generation)) < 0;
    }
  }
  const uint32_t slot = TakeNumber(&feature.misses, missed);
  if (!missed) return;
  call.slots[position] = slot;
  call.misses[feature.start + slot] = id;
}

// A lane owns one entry of the list of misses, and copies it to the host. This is a separate kernel
// from Probe so that a warp's writes are adjacent, and cross the bus in whole cache lines.
__global__ void Report(const FetchParams call) {
  const int64_t position = ThreadNumber();
  const int f = FeatureAt(call, position);
  const FetchedFeature& feature = call.features[f];
  if (position - feature.start >= feature.misses) return;
  if (position == feature.start) call.host_features[f].misses = feature.misses;
  if (feature.remapped) {
    call.missed_ids[position] = call.misses[position];
  } else {
    call.missed_rows[position] = call.misses[position];
  }
}

// Returns where the copy of a cached row goes among the fetched rows.
__device__ int64_t HitOffset(const FetchedFeature& feature, int64_t position) {
  return feature.hit_offset + (position - feature.start) * feature.stride;
}

// Returns where the row of a miss is among the fetched rows, or -1 if the remap has no row for it.
__device__ int64_t MissOffset(const FetchParams& call, const FetchedFeature& feature,
                              int64_t miss) {
  const int64_t slot = feature.remapped ? call.miss_slots[feature.start + miss] : miss;
  return slot != kNoRow ? feature.miss_offset + slot * feature.stride : -1;
}

// A lane owns one position. If its row was found in the cache, the lane marks the row as used, and
// the warp copies it to the context's own memory.
__global__ void CopyHits(const FetchParams call) {
  const int64_t position = ThreadNumber();
  const int f = FeatureAt(call, position);
  const FetchedFeature& feature = call.features[f];
  const int64_t way =
      position < call.count && call.firsts[position] == position ? call.ways[position] : -1;
  RowCopy copy;
  if (way >= 0) {
    feature.pool.tags[way].used = call.clock | CacheTag::kWasHit;
    copy = {call.rows + HitOffset(feature, position), feature.pool.rows + way * feature.stride,
            feature.stride / 4};
  }
  CopyTogether(copy);
  TakeNumber(&call.counters[f].cache_hits, way >= 0);
}

// A lane owns one position, and writes the place of its row for the lookup kernel.
__global__ void Link(const FetchParams call) {
  const int64_t position = ThreadNumber();
  if (position >= call.count) return;
  FetchedPlace place = {};
  if (const uint32_t first = call.firsts[position]; first != kNone) {
    const FetchedFeature& feature = call.features[call.feature_of[first]];
    const int64_t offset = call.ways[first] >= 0 ? HitOffset(feature, first)
                                                 : MissOffset(call, feature, call.slots[first]);
    if (offset >= 0) place = FetchedPlace::Of(feature.tag, offset);
  }
  call.places[position] = place;
}

// Takes a way of the cache for the id, and returns it. It returns -1 if another lookup has put the
// id there meanwhile, or if this kernel has already filled the whole set. A thread owns a way once
// it has set the way's `used` to this kernel's clock.
__device__ int64_t EnterInCache(const CachePool& pool, int64_t id, uint32_t generation,
                                uint32_t clock) {
  if (pool.sets == 0) return -1;
  const int64_t first = FirstWay(pool, id, generation);
  while (true) {
    CacheTag tags[kCacheWays];
    int were_hit = 0;
#pragma unroll
    for (int way = 0; way < kCacheWays; ++way) {
      const uint4 bits = __ldcg(reinterpret_cast<const uint4*>(pool.tags + first + way));
      memcpy(&tags[way], &bits, sizeof(CacheTag));
      were_hit += tags[way].generation != 0 && (tags[way].used & CacheTag::kWasHit) != 0;
    }
    const uint32_t to_drop = were_hit > tuning::kProtectedWays ? CacheTag::kWasHit : 0;
    int64_t victim = -1;
    uint32_t its_use = 0;
    uint64_t its_rank = 0;
#pragma unroll
    for (int way = 0; way < kCacheWays; ++way) {
      const CacheTag& tag = tags[way];
      if (tag.used == clock) continue;
      if (tag.id == id && tag.generation == generation) return -1;
      // A free way is the best to take, then one of the kind to drop, and then any other. Among
      // equals, the one that has been unused for longest wins.
      const uint64_t kind = tag.generation == 0                         ? 3
                            : (tag.used & CacheTag::kWasHit) == to_drop ? 2
                                                                        : 1;
      const uint64_t rank = kind << 32 | (clock - tag.used);
      if (rank <= its_rank) continue;
      victim = first + way;
      its_use = tag.used;
      its_rank = rank;
    }
    if (victim < 0) return -1;
    if (atomicCAS(&pool.tags[victim].used, its_use, clock) != its_use) continue;
    pool.tags[victim].id = id;
    pool.tags[victim].generation = generation;
    return victim;
  }
}

// A lane owns one entry of the list of misses, and takes a way for it. The warp then copies the
// rows into the cache. The entries of a feature are adjacent, so most warps are either full of work
// or have none.
__global__ void Admit(const FetchParams call) {
  const int64_t entry = ThreadNumber();
  const FetchedFeature& feature = call.features[FeatureAt(call, entry)];
  RowCopy copy;
  if (const int64_t miss = entry - feature.start; miss < feature.misses) {
    const int64_t offset = MissOffset(call, feature, miss);
    const int64_t way =
        offset < 0 ? -1
                   : EnterInCache(feature.pool, call.misses[entry], feature.generation, call.clock);
    if (way >= 0)
      copy = {feature.pool.rows + way * feature.stride, call.rows + offset, feature.stride / 4};
  }
  CopyTogether(copy);
}

// A lane owns one way of an id's set, or one way of the pool if there are no ids. It frees the way
// if that holds a row to be dropped.
__global__ void Forget(CachePool pool, uint32_t generation, const int64_t* ids, int64_t ways) {
  const int64_t number = ThreadNumber();
  if (number >= ways) return;
  const int64_t id = ids != nullptr ? ids[number / kCacheWays] : 0;
  CacheTag& tag =
      pool.tags[ids != nullptr ? FirstWay(pool, id, generation) + number % kCacheWays : number];
  if (tag.generation == generation && (ids == nullptr || tag.id == id)) tag.generation = 0;
}

}  // namespace

cudaError_t LaunchStarts(const LookupParams& call, int64_t* starts, cudaStream_t stream) {
  return LaunchThreads(Starts, call.feature_count + 1, stream, call, starts);
}

cudaError_t LaunchClassify(const FetchParams& call, const LookupParams& lookup,
                           cudaStream_t stream) {
  return LaunchThreads(Classify, call.count, stream, call, lookup);
}

cudaError_t LaunchStep(FetchStep step, const FetchParams& call, cudaStream_t stream) {
  static constexpr void (*kKernels[])(FetchParams) = {Probe, Report, CopyHits, Link, Admit};
  return LaunchThreads(kKernels[static_cast<int>(step)], call.count, stream, call);
}

cudaError_t LaunchForget(const CachePool& pool, uint32_t generation, const int64_t* ids,
                         int64_t count, cudaStream_t stream) {
  const int64_t ways = (ids != nullptr ? count : pool.sets) * kCacheWays;
  return LaunchThreads(Forget, ways, stream, pool, generation, ids, ways);
}

cudaError_t LoadFetchKernels() {
  return Load(Starts, Classify, Probe, Report, CopyHits, Link, Admit, Forget);
}

}  // namespace tbe::cuda
