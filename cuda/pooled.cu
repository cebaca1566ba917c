// Pooled lookups: every table and format, and bags of any length, in one launch.
//
// A block owns a tile (pooled_tile.cuh). A group of 1 to 32 lanes owns one run of the tile at a
// time, or one slice of a run if the rows are wide. A lane owns 16 columns of it.
#include "cuda/launch.cuh"
#include "cuda/pooled_sum.cuh"
#include "cuda/pooled_tile.cuh"
#include "cuda/store.cuh"

namespace tbe::cuda {
namespace {

template <bool kWeighted>
__device__ void StoreBag(const PooledCall& call, const Tile<kWeighted>& tile, uint32_t bag,
                         int length, const Lane& lane, Sum& sum) {
  if (tile.feature.mean && length > 0) {
    const float inverse = __frcp_rn(static_cast<float>(length));
#pragma unroll
    for (float& value : sum.values) value *= inverse;
  }
  const FloatType type = call.out.type;
  void* out =
      tile.feature.out + uint64_t{bag * SizeOf(type)} * static_cast<uint32_t>(call.out.row_stride);
  if (tile.feature.aligned_output) {
#pragma unroll
    for (int k = 0; k < kMaxOctetsPerLane; ++k) {
      if (lane.has(k)) StoreAlignedOctet(type, out, lane.octet(k), &sum.values[k * kOctet]);
    }
    return;
  }
#pragma unroll
  for (int k = 0; k < kMaxOctetsPerLane; ++k) {
    const int column = Opaque(lane.octet(k)) * kOctet;
    if (lane.has(k))
      StoreOctet(type, out, column, &sum.values[k * kOctet], tile.feature.shape.dim - column);
  }
}

// In each round, consecutive groups take consecutive runs. The runs that share a bag come first:
// once they are done, no round has a barrier.
template <bool kWeighted>
__device__ void SumSlice(const PooledCall& call, const Tile<kWeighted>& tile, int slice,
                         Exchange& exchange) {
  for (int round = 0;; round += kThreads >> tile.feature.group.lanes_log2) {
    const auto index = [&] {
      return round + static_cast<int>(threadIdx.x >> tile.feature.group.lanes_log2);
    };
    const auto own_run = [&] { return index() < tile.all_runs ? tile.runs[index()] : Run{}; };
    if (round >= tile.shared_runs && index() >= tile.all_runs) break;

    Run run = own_run();
    const Lane first_lane(tile.feature, slice);
    Sum sum;
    WithDecoder(tile.feature.shape, [&](auto decoder) {
      RunSummer<decltype(decoder), kWeighted>(first_lane, tile.rows + run.start(),
                                              tile.weights + (kWeighted ? run.start() : 0),
                                              run.length())
          .SumInto(sum);
    });
    // What follows reads shared memory again, and so holds no register while the rows are summed.
    asm volatile("" ::: "memory");
    run = own_run();
    const Lane lane(tile.feature, Opaque(slice));
    if (round < tile.shared_runs && !AddRunsOfSegment(run, lane, exchange, sum)) continue;
    if (index() >= tile.all_runs) continue;

    const BagExtent bag = tile.bags[run.bag()];
    if (bag.length > kSegmentLength) {
      const int segment = (tile.first_position + run.start() - bag.begin) / kSegmentLength;
      if (!AddSegmentsOfBag(call.scratch, bag, segment, lane, sum)) continue;
    }
    StoreBag(call, tile, run.bag(), bag.length, lane, sum);
  }
}

// Bad offsets can leave a node of a long bag without some of its children.
__device__ void ClearArrivals(const PooledCall& call) {
  const int64_t count = LongBagScratch::FirstSlot(call.shape.ids) * call.scratch.slices_per_slot;
  for (int64_t i = 0; i < count; ++i) call.scratch.arrivals[i] = 0;
}

// A tile finds its ids only after several loads that depend on one another. So the first blocks ask
// for all the ids at once, and each tile then finds its own in the L2 cache.
__device__ void Prefetch(const void* data, int64_t bytes, int blocks) {
  constexpr int kLine = 128;
  const int end = static_cast<int>(min(bytes, int64_t{tuning::kMaxPrefetchBytes}));
#pragma unroll 1
  for (int at = (blockIdx.x * 32 + threadIdx.x % 32) * kLine; at < end; at += blocks * 32 * kLine) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(static_cast<const char*>(data) + at));
  }
}

template <bool kWeighted>
__global__ void __launch_bounds__(kThreads, tuning::kPooledBlocksPerSm)
    Pooled(const __grid_constant__ PooledCall call) {
  __shared__ Tile<kWeighted> tile;
  __shared__ Exchange exchange;

  if (const int blocks = call.tiling.prefetch_blocks; blockIdx.x < blocks && blockIdx.y == 0) {
    const int warp = threadIdx.x / 32;
    const bool counted = !call.shape.ids_are_capacity;
    if (warp == 1) Prefetch(call.offsets.data, call.offsets.bytes(), blocks);
    if (warp == 2 && counted) Prefetch(call.indices.data, call.indices.bytes(), blocks);
    if (warp == 3 && counted && kWeighted)
      Prefetch(call.weights, call.shape.ids * int64_t{sizeof(float)}, blocks);
  }
  AwaitEarlierKernels();
  if (blockIdx.x < call.check_blocks) {
    CheckOffsets(call);
  } else if (LoadTile(call, tile)) {
    for (int slice = blockIdx.y; slice < tile.feature.group.slices; slice += gridDim.y) {
      SumSlice(call, tile, slice, exchange);
    }
  }

  // The last warp has the shortest runs, so its ticket travels while the others finish.
  if (blockIdx.x < call.check_blocks || tile.has_long_bags) __syncthreads();
  if (threadIdx.x == kThreads - 1 && RedeemTicket(call, TakeTicket(call))) ClearArrivals(call);
}

}  // namespace

cudaError_t LaunchPooled(const PooledCall& call, Queue queue) {
  const dim3 blocks(call.check_blocks + call.tiling.tiles, call.tiling.slice_blocks);
  return Launch(call.weights != nullptr ? Pooled<true> : Pooled<false>, blocks, call, queue);
}

cudaError_t LoadPooledKernels() { return Load(Pooled<false>, Pooled<true>); }

bool KernelsCanOverlap() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, Pooled<false>) == cudaSuccess &&
         attributes.ptxVersion >= 90;
}

}  // namespace tbe::cuda
