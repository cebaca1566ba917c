// A thread owns one position of the request, and a warp copies its lanes' rows together.
#include "cuda/launch.cuh"
#include "cuda/staging_kernels.h"

namespace tbe::cuda {
namespace {

constexpr uint32_t kNone = ~0U;

__device__ int64_t ThreadNumber() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ uint64_t HashOf(int64_t id, uint32_t serial) {
  return HashOfId(id ^ static_cast<int64_t>(serial * 0x9E3779B97F4A7C15));
}

__device__ int64_t FirstWay(const CachePool& pool, int64_t id, uint32_t serial) {
  return int64_t{__umulhi(HashOf(id, serial) >> 32, pool.sets)} * kCacheWays;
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

// Every lane calls it. Eight lanes take a row, so that four rows are under way at once.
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

// Every lane calls it. Those with the same counter take consecutive numbers with one atomic.
__device__ uint32_t TakeNumber(uint32_t* counter) {
  const uint32_t peers = __match_any_sync(~0U, reinterpret_cast<uintptr_t>(counter));
  const int rank = __popc(peers & ((1U << threadIdx.x % 32) - 1));
  const uint32_t first = counter != nullptr && rank == 0 ? atomicAdd(counter, __popc(peers)) : 0;
  return __shfl_sync(~0U, first, __ffs(peers) - 1) + rank;
}

__global__ void Starts(const Call call, int64_t* starts) {
  const int64_t f = ThreadNumber();
  if (f <= call.feature_count) starts[f] = call.offsets[f * call.shape.batch];
}

__global__ void Classify(const StagingCall call) {
  const int64_t position = ThreadNumber();
  if (position >= call.count) return;
  const int64_t id = call.indices[position];
  int f = 0;
  for (int step = 1 << (31 - __clz(call.feature_count)); step > 0; step /= 2) {
    if (f + step < call.feature_count && call.features[f + step].start <= position) f += step;
  }
  call.ids[position] = static_cast<uint64_t>(id) < call.features[f].id_limit ? id : kPrunedId;
  call.feature_of[position] = f;
  call.firsts[position] = kNone;
  reinterpret_cast<uint2*>(call.seen)[position] = {kNone, kNone};
}

// A slot of the set never changes once it is taken, so a plain load may spare the atomic.
__device__ uint32_t FindFirst(const StagingCall& call, uint32_t position, int64_t id,
                              uint32_t serial) {
  const uint32_t size = 2U * call.count;
  for (uint32_t at = __umulhi(HashOf(id, serial), size);; at = at + 1 == size ? 0 : at + 1) {
    uint32_t other = __ldca(call.seen + at);
    if (other == kNone) other = atomicCAS(call.seen + at, kNone, position);
    if (other == kNone) return position;
    if (call.ids[other] == id && call.features[call.feature_of[other]].serial == serial)
      return other;
  }
}

// The way that holds the id, or -1.
__device__ int64_t FindInCache(const CachePool& pool, int64_t id, uint32_t serial) {
  if (pool.sets == 0) return -1;
  const int64_t first = FirstWay(pool, id, serial);
  int64_t found = -1;
#pragma unroll
  for (int way = 0; way < kCacheWays; ++way) {
    const CacheTag tag = pool.tags[first + way];
    if (tag.id == id && tag.serial == serial) found = first + way;
  }
  return found;
}

__global__ void Probe(const StagingCall call) {
  const int64_t position = ThreadNumber();
  const int64_t id = position < call.count ? call.ids[position] : kPrunedId;
  StagedFeature* feature = nullptr;  // set if this position stands for its id
  int64_t way = -1;
  if (id != kPrunedId) {
    StagedFeature* own = call.features + call.feature_of[position];
    const uint32_t first = FindFirst(call, position, id, own->serial);
    call.firsts[position] = first;
    if (first == position) {
      feature = own;
      way = FindInCache(own->pool, id, own->serial);
    }
  }
  const uint32_t slot = TakeNumber(feature == nullptr ? nullptr
                                   : way >= 0         ? &feature->hits
                                                      : &feature->misses);
  if (feature == nullptr) return;
  call.slots[position] = slot;
  call.ways[position] = way;
  if (way < 0) call.missed_ids[feature->start + slot] = id;
}

// The feature of a position that stands for its id, or null.
__device__ const StagedFeature* FeatureOfFirst(const StagingCall& call, int64_t position) {
  const bool is_first = position < call.count && call.firsts[position] == position;
  return is_first ? call.features + call.feature_of[position] : nullptr;
}

__global__ void CopyHits(const StagingCall call) {
  const int64_t position = ThreadNumber();
  const StagedFeature* feature = FeatureOfFirst(call, position);
  RowCopy copy;
  if (const int64_t way = feature != nullptr ? call.ways[position] : -1; way >= 0) {
    feature->pool.tags[way].used = call.clock;
    copy = {call.rows + feature->hit_offset + int64_t{call.slots[position]} * feature->stride,
            feature->pool.rows + way * feature->stride, feature->stride / 4};
  }
  CopyTogether(copy);
}

__global__ void Link(const StagingCall call) {
  const int64_t position = ThreadNumber();
  if (position >= call.count) return;
  StagedPlace place = {};
  if (const uint32_t first = call.firsts[position]; first != kNone) {
    const StagedFeature& feature = call.features[call.feature_of[first]];
    const bool hit = call.ways[first] >= 0;
    uint32_t slot = call.slots[first];
    if (!hit && feature.remapped) slot = call.miss_slots[feature.start + slot];
    const int64_t offset = hit ? feature.hit_offset : feature.miss_offset;
    if (slot != kNoRow)
      place = StagedPlace::Of(feature.tag, offset + int64_t{slot} * feature.stride);
  }
  call.places[position] = place;
}

// Takes a way for the id, unless another lookup has entered it meanwhile or this kernel has filled
// the whole set. A thread owns a way once it has set `used` to this kernel's clock.
__device__ int64_t EnterInCache(const CachePool& pool, int64_t id, uint32_t serial,
                                uint32_t clock) {
  if (pool.sets == 0) return -1;
  const int64_t first = FirstWay(pool, id, serial);
  while (true) {
    int64_t oldest = -1;
    uint32_t its_use = 0;
    uint32_t its_age = 0;
#pragma unroll
    for (int way = 0; way < kCacheWays; ++way) {
      const uint4 bits = __ldcg(reinterpret_cast<const uint4*>(pool.tags + first + way));
      CacheTag tag;
      memcpy(&tag, &bits, sizeof(tag));
      if (tag.used == clock) continue;
      if (tag.id == id && tag.serial == serial) return -1;
      const uint32_t age = tag.serial == 0 ? ~0U : clock - tag.used;
      if (age <= its_age) continue;
      oldest = first + way;
      its_use = tag.used;
      its_age = age;
    }
    if (oldest < 0) return -1;
    if (atomicCAS(&pool.tags[oldest].used, its_use, clock) != its_use) continue;
    pool.tags[oldest].id = id;
    pool.tags[oldest].serial = serial;
    return oldest;
  }
}

__global__ void Admit(const StagingCall call) {
  const int64_t position = ThreadNumber();
  const StagedFeature* feature = FeatureOfFirst(call, position);
  RowCopy copy;
  if (feature != nullptr && call.ways[position] < 0 && call.places[position].tag() != 0) {
    const int64_t way =
        EnterInCache(feature->pool, call.ids[position], feature->serial, call.clock);
    if (way >= 0) {
      copy = {feature->pool.rows + way * feature->stride,
              call.rows + call.places[position].offset(), feature->stride / 4};
    }
  }
  CopyTogether(copy);
}

// A thread takes one way of an id's set, or without ids one way of the pool.
__global__ void Forget(CachePool pool, uint32_t serial, const int64_t* ids, int64_t ways) {
  const int64_t number = ThreadNumber();
  if (number >= ways) return;
  const int64_t id = ids != nullptr ? ids[number / kCacheWays] : 0;
  CacheTag& tag =
      pool.tags[ids != nullptr ? FirstWay(pool, id, serial) + number % kCacheWays : number];
  if (tag.serial == serial && (ids == nullptr || tag.id == id)) tag.serial = 0;
}

}  // namespace

cudaError_t LaunchStarts(const Call& call, int64_t* starts, cudaStream_t stream) {
  return LaunchThreads(Starts, call.feature_count + 1, stream, call, starts);
}

cudaError_t LaunchClassify(const StagingCall& call, cudaStream_t stream) {
  return LaunchThreads(Classify, call.count, stream, call);
}

cudaError_t LaunchProbe(const StagingCall& call, cudaStream_t stream) {
  return LaunchThreads(Probe, call.count, stream, call);
}

cudaError_t LaunchLink(const StagingCall& call, cudaStream_t stream) {
  return LaunchThreads(Link, call.count, stream, call);
}

cudaError_t LaunchCopyHits(const StagingCall& call, cudaStream_t stream) {
  return LaunchThreads(CopyHits, call.count, stream, call);
}

cudaError_t LaunchAdmit(const StagingCall& call, cudaStream_t stream) {
  return LaunchThreads(Admit, call.count, stream, call);
}

cudaError_t LaunchForget(const CachePool& pool, uint32_t serial, const int64_t* ids, int64_t count,
                         cudaStream_t stream) {
  const int64_t ways = (ids != nullptr ? count : pool.sets) * kCacheWays;
  return LaunchThreads(Forget, ways, stream, pool, serial, ids, ways);
}

cudaError_t LoadStagingKernels() {
  return Load(Starts, Classify, Probe, CopyHits, Link, Admit, Forget);
}

}  // namespace tbe::cuda
