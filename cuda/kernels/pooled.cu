// This file has the GPU's pooled kernel. One launch serves every table and format of a request, and
// bags of any length. Its steps are in three files: pooled_tile.cuh finds the ids that a block
// sums, pooled_sum.cuh adds their rows, and pooled_tree.cuh joins the parts of long bags.
#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/output.cuh"
#include "cuda/kernels/pooled_sum.cuh"
#include "cuda/kernels/pooled_tile.cuh"
#include "cuda/kernels/pooled_tree.cuh"

namespace tbe::cuda {
namespace {

// Writes a lane's columns to an output that is not made of whole, aligned octets.
__device__ __noinline__ void StoreUnaligned(FloatType type, void* out, Lane lane, Sum sum) {
#pragma unroll
  for (int k = 0; k < kMaxOctetsPerLane; ++k) {
    const int column = lane.octet(k) * kOctet;
    if (!lane.has(k)) break;
    StoreOctet(type, out, column, &sum.values[k * kOctet], lane.feature.shape.dim - column);
  }
}

// Sums one slice of every run of the tile, and writes the results. `first` is the lane's first
// octet. The block works in rounds, in each of which consecutive groups take consecutive runs. The
// runs of bags that have several are listed first, so that the later rounds need no barrier.
template <typename Decoder, int kOctetsPerLane, bool kWeighted>
__device__ __forceinline__ void SumSlice(const PooledParams& call, const Tile<kWeighted>& tile,
                                         int first, Exchange& exchange) {
  using Summer = RunSummer<Decoder, kOctetsPerLane, kWeighted>;
  const TileFeature& feature = tile.feature;
  const int octets = Opaque(feature.group.row_octets - first);  // from the lane's first on
#pragma unroll 1
  for (int index = threadIdx.x >> feature.group.lanes_log2;
       __any_sync(~0U, index < max(tile.all_runs, tile.end_of_sharing));
       index += kThreads >> feature.group.lanes_log2) {
    const Run run = index < tile.all_runs ? tile.runs[index] : Run{};
    Sum sum;
    Summer(feature.shape, first, octets > Lane::kToSecondOctet, tile.rows + run.start(),
           tile.weights + (kWeighted ? run.start() : 0), octets > 0 ? run.length() : 0)
        .SumInto(sum);

    int length = run.length();
    if (index < tile.end_of_sharing) {
      const bool whole =
          AddRunsOfSegment<2 * kOctetsPerLane>(run, 1 << feature.group.lanes_log2, exchange, sum);
      if (!whole) continue;
      length = tile.bags[run.bag()].length;
    }
    if (index >= tile.all_runs) continue;
    constexpr auto kStore = StoreAlignedOctets<kOctetsPerLane, Lane::kToSecondOctet>;
    if (length > kSegmentLength) {
      const BagExtent bag = tile.bags[run.bag()];
      const uint32_t skipped = tile.first_position + run.start() - bag.begin;
      kStore(FloatType::kF32, SumsOf(call.scratch, bag, skipped / kSegmentLength), first, octets,
             sum.values);
      continue;
    }
    feature.Pool(length, sum.values);
    void* out = feature.OutputOf(call, run.bag());
    if (feature.aligned_output) {
      kStore(call.out.type, out, first, octets, sum.values);
    } else {
      StoreUnaligned(call.out.type, out, {feature, first}, sum);
    }
  }
}

// Sums the block's slices of the tile. If the tile has segments of long bags, a warp then takes
// each of those up its bag's tree.
template <bool kWeighted>
__device__ __forceinline__ void SumTile(const PooledParams& call, const Tile<kWeighted>& tile,
                                        Exchange& exchange) {
  const GroupShape& group = tile.feature.group;
  for (int first = Lane::First(group, blockIdx.y); Lane{tile.feature, first}.slice() < group.slices;
       first += gridDim.y * group.octets_per_lane << group.lanes_log2) {
    WithDecoder(tile.feature.shape, [&](auto decoder) {
      using Decoder = decltype(decoder);
      if constexpr (tuning::MayTakeTwoOctets(Decoder::kFormat, Decoder::kWholeOctets)) {
        if (group.octets_per_lane == 2) return SumSlice<Decoder, 2>(call, tile, first, exchange);
      }
      SumSlice<Decoder, 1>(call, tile, first, exchange);
    });
  }
  if (tile.long_segment_count == 0) return;
  __syncthreads();
  for (int i = threadIdx.x / 32; i < tile.long_segment_count; i += kWarps) {
    ClimbTree(call, tile, tile.long_segments[i]);
  }
}

// Resets the counters of long bags. Bad offsets can leave a node without some of its children, and
// so with a count that never wraps to zero.
__device__ void ClearArrivals(const PooledParams& call) {
  const int64_t count = LongBagScratch::FirstSlot(call.shape.ids) * call.scratch.slices_per_slot;
  for (int64_t i = threadIdx.x; i < count; i += kThreads) call.scratch.arrivals[i] = 0;
}

// Prefetches this warp's share of an array into the L2 cache. A block finds its ids only after
// several loads that depend on one another, so the first blocks ask for the whole request at once.
// A prefetch is safe even before earlier kernels have written the data. Rows are not prefetched,
// because that makes the kernel slower.
__device__ void Prefetch(const void* data, int64_t bytes, int blocks) {
  constexpr int kLine = 128;
  const int end = static_cast<int>(min(bytes, int64_t{tuning::kMaxPrefetchBytes}));
#pragma unroll 1
  for (int at = (blockIdx.x * 32 + threadIdx.x % 32) * kLine; at < end; at += blocks * 32 * kLine) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(static_cast<const char*>(data) + at));
  }
}

// The first `call.check_blocks` blocks check the offsets. Each other block owns one tile, which is
// some consecutive segments of one feature's bags. Wide rows are cut into slices of columns, and
// the blocks along the grid's y axis share out those slices. A warp is divided into groups of 1 to
// 32 lanes, and a group owns one slice of one run at a time. A lane owns one or two octets of that
// slice, and keeps their sums in registers.
template <bool kWeighted>
__global__ void __launch_bounds__(kThreads, kWeighted ? tuning::kWeightedBlocksPerSm
                                                      : tuning::kPooledBlocksPerSm)
    Pooled(const __grid_constant__ PooledParams call) {
  __shared__ Tile<kWeighted> tile;
  __shared__ Exchange exchange;

  if (const int blocks = call.tiling.prefetch_blocks; blockIdx.x < blocks && blockIdx.y == 0) {
    const int warp = threadIdx.x / 32;
    const bool counted = !call.shape.ids_are_capacity;
    if (warp == 1) Prefetch(call.offsets.data, call.offsets.bytes(), blocks);
    if (warp == 2 && counted) Prefetch(call.indices.data, call.indices.bytes(), blocks);
    if (warp == 3 && counted && kWeighted) {
      Prefetch(call.weights, call.shape.ids * int64_t{sizeof(float)}, blocks);
    }
  }
  AwaitEarlierKernels();
  if (blockIdx.x < call.check_blocks) {
    BeginCheckBlock(call, tile.faults);
    CountRequest(call);
    CheckOffsets(call, tile.faults);
  } else if (LoadTile(call, tile)) {
    SumTile(call, tile, exchange);
  }
  FinishBlock(call, tile.faults, [&] { ClearArrivals(call); });
}

}  // namespace

cudaError_t LaunchPooled(const PooledParams& call, LaunchTarget target) {
  const dim3 blocks(call.check_blocks + call.tiling.tiles, call.tiling.slice_blocks);
  return Launch(call.weights != nullptr ? Pooled<true> : Pooled<false>, blocks, target, call);
}

cudaError_t LoadPooledKernels() { return Load(Pooled<false>, Pooled<true>); }

cudaError_t FindOccupancy(int device, Occupancy& occupancy) {
  for (const cudaError_t error :
       {cudaDeviceGetAttribute(&occupancy.multiprocessors, cudaDevAttrMultiProcessorCount, device),
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&occupancy.pooled_blocks, Pooled<false>,
                                                      kThreads, 0),
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&occupancy.weighted_blocks, Pooled<true>,
                                                      kThreads, 0)}) {
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

bool KernelsCanOverlap() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, Pooled<false>) == cudaSuccess &&
         attributes.ptxVersion >= 90;
}

}  // namespace tbe::cuda
