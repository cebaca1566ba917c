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

__device__ void StoreBag(const PooledCall& call, int sample, int length, const Lane& lane,
                         Sum& sum) {
  const DeviceFeature& feature = lane.feature;
  if (feature.mean && length > 0) {
    const float inverse = __frcp_rn(static_cast<float>(length));
#pragma unroll
    for (float& value : sum.values) value *= inverse;
  }
  const int64_t place = sample * call.out.row_stride + feature.column;
#pragma unroll
  for (int k = 0; k < kOctetsPerLane; ++k) {
    const int column = lane.octet(k) * kOctet;
    if (lane.has(k)) {
      StoreOctet(call.out.type, call.out.data, place + column, &sum.values[k * kOctet],
                 feature.shape.dim - column);
    }
  }
}

// Work comes in items: a slice of a run. The runs that share a bag come first, slice by slice, so
// that those of a segment fall to consecutive groups. Once they are done, no round has a barrier.
template <bool kWeighted>
__device__ void SumTile(const PooledCall& call, const Tile<kWeighted>& tile, TileCounts counts,
                        Exchange& exchange) {
  const DeviceFeature& feature = tile.feature();
  const int shared_items = counts.shared_runs() * SliceCount(feature.shape.dim);
  const int items = shared_items + counts.lone_runs() * SliceCount(feature.shape.dim);

  for (int round = 0; round < items; round += kThreads >> feature.group_lanes_log2) {
    const int item = round + (threadIdx.x >> feature.group_lanes_log2);
    const uint32_t slices = SliceCount(feature.shape.dim);
    uint32_t index = item;
    int slice = 0;
    if (slices > 1 && item < shared_items) {
      slice = index / (shared_items / slices);
      index %= shared_items / slices;
    } else if (slices > 1) {
      slice = index % slices;
      index /= slices;
    }
    const Lane lane = {feature, slice};
    const Run run = item < items ? tile.runs[index] : Run{};

    Sum sum;
    WithDecoder(feature.shape, [&](auto decoder) {
      SumRun<decltype(decoder), kWeighted>(lane, tile.rows + run.start(),
                                           tile.weights + (kWeighted ? run.start() : 0),
                                           run.length(), sum);
    });
    if (round < shared_items && !AddRunsOfSegment(run, lane, exchange, sum)) continue;
    if (item >= items) continue;

    const BagExtent bag = tile.bags[run.bag()];
    if (bag.length > kSegmentLength) {
      const int segment = (tile.first_position + run.start() - bag.begin) / kSegmentLength;
      if (!AddSegmentsOfBag(call.scratch, bag, segment, lane, sum)) continue;
    }
    StoreBag(call, tile.first_sample + run.bag(), bag.length, lane, sum);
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
  } else {
    const TileCounts counts = LoadTile(call, FindFirstBag(call), tile);
    if (counts.bits != 0) SumTile(call, tile, counts, exchange);
  }

  __syncthreads();
  if (threadIdx.x >= 32) return;
  const bool bad_offsets = threadIdx.x == 0 && RedeemTicket(call, TakeTicket(call));
  if (__any_sync(~0U, bad_offsets)) ClearArrivals(call);
}

}  // namespace

cudaError_t LaunchPooled(const PooledCall& call, Queue queue) {
  const int64_t blocks = call.check_blocks + TileCount(call);
  return Launch(call.weights != nullptr ? Pooled<true> : Pooled<false>, blocks, kThreads, call,
                queue);
}

cudaError_t LoadPooledKernels() { return Load(Pooled<false>, Pooled<true>); }

bool KernelsCanOverlap() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, Pooled<false>) == cudaSuccess &&
         attributes.ptxVersion >= 90;
}

}  // namespace tbe::cuda
