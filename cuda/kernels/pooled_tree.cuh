// This file adds up the segments of a long bag, which several blocks may have summed. Each block
// leaves the sums of its segments in the context's scratch, and then climbs the summation tree.
// Only the last warp to arrive at a node adds the node's children, in order, and goes on to its
// parent. So no block waits for another, and no float is added atomically.
#pragma once

#include "cuda/kernels/load.cuh"
#include "cuda/kernels/output.cuh"
#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

// Returns where the sum of the subtree that begins with this segment is kept.
__device__ inline float* SumsOf(const LongBagScratch& scratch, BagExtent bag, uint32_t segment) {
  const auto slot = static_cast<uint32_t>(LongBagScratch::FirstSlot(bag.begin)) + segment;
  return scratch.sums + uint64_t{slot} * static_cast<uint32_t>(scratch.sums_per_slot);
}

// Returns whether this warp is the last of `warps` to arrive. If so, it then sees what the blocks
// of the others have written. The count wraps to zero by itself, ready for the next lookup. Only
// the last warp runs an acquiring fence, because that empties the L1 cache of the whole
// multiprocessor.
__device__ inline bool ArrivesLast(uint32_t* arrivals, int warps) {
  __syncwarp();
  int arrived = 0;
  if (threadIdx.x % 32 == 0) {
    asm volatile("atom.release.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(arrived)
                 : "l"(arrivals), "r"(warps - 1)
                 : "memory");
  }
  if (__shfl_sync(~0U, arrived, 0) != warps - 1) return false;
  asm volatile("fence.acq_rel.gpu;" ::: "memory");
  __syncwarp();
  return true;
}

// Adds four columns of `children` sums that lie `pitch` floats apart.
__device__ inline void AddChildren(const float* first, uint64_t pitch, int children, float* quad) {
  constexpr int kInFlight = 8;
  constexpr float kNothing = -0.0F;  // Only adding -0 changes no value.
#pragma unroll
  for (int i = 0; i < 4; ++i) quad[i] = kNothing;
#pragma unroll 1
  for (int base = 0; base < children; base += kInFlight) {
    uint32_t words[kInFlight][4];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j, first += pitch) {
#pragma unroll
      for (uint32_t& word : words[j]) word = __float_as_uint(kNothing);
      LoadIf<16>(base + j < children, reinterpret_cast<const uint8_t*>(first), words[j]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kInFlight; ++i) quad[i % 4] += __uint_as_float(words[i / 4][i % 4]);
  }
}

// Climbs the tree from one segment, and writes the bag's output if it reaches the root. A warp owns
// the climb, for the slices of its block, and a lane owns four columns at a time.
template <bool kWeighted>
__device__ void ClimbTree(const PooledParams& call, const Tile<kWeighted>& tile, LongSegment from) {
  const LongBagScratch& scratch = call.scratch;
  const TileFeature& feature = tile.feature;
  const BagExtent bag = tile.bags[from.bag];
  const int segments = (bag.length + kSegmentLength - 1) / kSegmentLength;
  const int slice_columns = kOctet * feature.group.octets_per_lane << feature.group.lanes_log2;
  for (int child_size = 1; child_size < segments; child_size *= kTreeFanOut) {
    const int node = from.number & -(child_size * kTreeFanOut);
    const int children = min(kTreeFanOut, (segments - node - 1) / child_size + 1);
    if (children == 1) continue;
    // A node counts its arrivals in the slot of its second child, which it shares with no other
    // node.
    const int64_t slot = LongBagScratch::FirstSlot(bag.begin) + node + child_size;
    if (!ArrivesLast(&scratch.arrivals[slot * scratch.slices_per_slot + blockIdx.y], children))
      return;

    float* const sums = SumsOf(scratch, bag, node);
    for (int slice = blockIdx.y; slice < feature.group.slices; slice += gridDim.y) {
      const int end = min((slice + 1) * slice_columns, int{feature.shape.dim});
      for (int column = slice * slice_columns + threadIdx.x % 32 * 4; column < end;
           column += 32 * 4) {
        float values[kOctet] = {};
        AddChildren(sums + column, uint64_t{1} * child_size * scratch.sums_per_slot, children,
                    values);
        if (child_size * kTreeFanOut < segments) {
          __stcg(reinterpret_cast<float4*>(sums + column),
                 {values[0], values[1], values[2], values[3]});
          continue;
        }
        feature.Pool(bag.length, values);
        StoreOctet(call.out.type, feature.OutputOf(call, from.bag), column, values,
                   min(end - column, 4));
      }
    }
  }
}

}  // namespace tbe::cuda
