// The upper levels of a long bag's tree, whose segments several blocks have summed. Each leaves its
// segments in the context's scratch. Only the last to arrive at a node goes on, and adds the node's
// children in order, so none waits for another.
#pragma once

#include "cuda/kernels/load.cuh"
#include "cuda/kernels/output.cuh"
#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

// Where the sum of the subtree that begins with this segment goes.
__device__ inline float* SumsOf(const LongBagScratch& scratch, BagExtent bag, uint32_t segment) {
  const auto slot = static_cast<uint32_t>(LongBagScratch::FirstSlot(bag.begin)) + segment;
  return scratch.sums + uint64_t{slot} * static_cast<uint32_t>(scratch.sums_per_slot);
}

// Whether this warp is the last of `warps` to get here. It then sees what the others' blocks have
// written. The count wraps to zero by itself. Only the last one acquires, as that empties the L1
// cache of the whole multiprocessor.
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
  constexpr float kNothing = -0.0F;  // the one value whose addition changes no other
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

// A warp climbs from one segment, for the slices of its block, and writes the bag's output if it
// reaches the root. A lane takes four columns at a time.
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
    // No two nodes have their second child in the same slot.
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
