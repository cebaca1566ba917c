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
    for (int k = 0; k < kOctetsPerLane; ++k) {
      if (lane.has(k)) StoreAlignedOctet(type, out, lane.octet(k), &sum.values[k * kOctet]);
    }
    return;
  }
#pragma unroll
  for (int k = 0; k < kOctetsPerLane; ++k) {
    const int column = Opaque(lane.octet(k)) * kOctet;
    StoreOctet(type, out, column, &sum.values[k * kOctet], tile.feature.shape.dim - column);
  }
}

// In each round, consecutive groups take consecutive runs. The runs that share a bag come first:
// once they are done, no round has a barrier.
template <bool kWeighted>
__device__ void SumSlice(const PooledCall& call, const Tile<kWeighted>& tile, int first_octet,
                         Exchange& exchange) {
  for (int round = 0;; round += kThreads >> tile.feature.lanes_log2) {
    const auto index = [&] {
      return round + static_cast<int>(threadIdx.x >> tile.feature.lanes_log2);
    };
    if (round >= tile.shared_runs && __all_sync(~0U, index() >= tile.all_runs)) break;
    const Run run = index() < tile.all_runs ? tile.runs[index()] : Run{};

    Sum sum;
    WithDecoder(tile.feature.shape, [&](auto decoder) {
      RunSummer<decltype(decoder), kWeighted>({tile.feature, first_octet}, tile.rows + run.start(),
                                              tile.weights + (kWeighted ? run.start() : 0),
                                              run.length())
          .SumInto(sum);
    });
    // What follows reads shared memory again, and so holds no register while the rows are summed.
    asm volatile("" ::: "memory");
    const Lane lane = {tile.feature, Opaque(first_octet)};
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
  for (int64_t i = threadIdx.x; i < count; i += 32) call.scratch.arrivals[i] = 0;
}

template <bool kWeighted>
__global__ void __launch_bounds__(kThreads, tuning::kPooledBlocksPerSm)
    Pooled(const __grid_constant__ PooledCall call) {
  __shared__ Tile<kWeighted> tile;
  __shared__ Exchange exchange;

  AwaitEarlierKernels();
  if (blockIdx.x < call.check_blocks) {
    CheckOffsets(call);
  } else if (LoadTile(call, tile)) {
    for (int first = Lane::Of(tile.feature, blockIdx.y).first;
         (first & -kMaxSliceOctets) < tile.feature.row_octets;
         first += gridDim.y * kMaxSliceOctets) {
      SumSlice(call, tile, first, exchange);
    }
  }

  __syncthreads();
  if (threadIdx.x >= 32) return;
  const bool bad_offsets = threadIdx.x == 0 && RedeemTicket(call, TakeTicket(call));
  if (__any_sync(~0U, bad_offsets)) ClearArrivals(call);
}

}  // namespace

cudaError_t LaunchPooled(const PooledCall& call, Queue queue) {
  const dim3 blocks(call.check_blocks + TileCount(call), call.tiling.slice_blocks);
  return Launch(call.weights != nullptr ? Pooled<true> : Pooled<false>, blocks, call, queue);
}

cudaError_t LoadPooledKernels() { return Load(Pooled<false>, Pooled<true>); }

bool KernelsCanOverlap() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, Pooled<false>) == cudaSuccess &&
         attributes.ptxVersion >= 90;
}

}  // namespace tbe::cuda
