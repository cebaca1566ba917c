// This file turns the lengths of bags into offsets, with a prefix sum in two kernels. CUB's
// DeviceScan would do the same, but it clears any CUDA error that the calling thread has pending.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/launch.cuh"

namespace tbe::cuda {
namespace {

constexpr int kPerThread = 8;
constexpr int kStep = kThreads * kPerThread;

struct SaturatingAdd {
  __device__ uint32_t operator()(uint32_t a, uint32_t b) const {
    return a + b < a ? kLengthSumCap : a + b;
  }
};

// A Scan holds the parameters of both kernels. The bags are cut into chunks, one for each block.
struct Scan {
  // Loads this thread's lengths in the step that begins at bag `first`. Bad lengths, and those past
  // the last bag, count as 0.
  __device__ void Load(int first, uint32_t (&values)[kPerThread]) const {
#pragma unroll
    for (int j = 0; j < kPerThread; ++j) {
      const int bag = first + threadIdx.x * kPerThread + j;
      const int64_t length = bag < shape.bags ? lengths[bag] : 0;
      values[j] = IsBadLength(shape, length) ? 0 : static_cast<uint32_t>(length);
    }
  }

  RequestShape shape;
  IndexSpan lengths;
  int32_t chunk;  // the bags of a block, a multiple of kStep
  uint32_t* chunk_sums;
  uint32_t* offsets;
};

// Adds up a value from each thread of the block. Only thread 0 gets the result.
__device__ uint32_t AddUpBlock(uint32_t value) {
  using BlockReduce = cub::BlockReduce<uint32_t, kThreads>;
  __shared__ BlockReduce::TempStorage storage;
  return BlockReduce(storage).Reduce(value, SaturatingAdd());
}

// A block owns one chunk, and adds up its lengths. In each step a lane owns kPerThread consecutive
// bags.
__global__ void AddUpChunks(Scan scan) {
  uint32_t sum = 0;
  for (int at = 0; at < scan.chunk; at += kStep) {
    uint32_t values[kPerThread];
    scan.Load(blockIdx.x * scan.chunk + at, values);
    for (const uint32_t value : values) sum = SaturatingAdd()(sum, value);
  }
  sum = AddUpBlock(sum);
  if (threadIdx.x == 0) scan.chunk_sums[blockIdx.x] = sum;
}

// A block owns one chunk, and writes its offsets, starting from the sum of the chunks before it. In
// each step a lane owns kPerThread consecutive bags.
__global__ void ScanChunks(Scan scan) {
  using BlockScan = cub::BlockScan<uint32_t, kThreads>;
  __shared__ BlockScan::TempStorage storage;
  uint32_t before = 0;
  for (int i = threadIdx.x; i < blockIdx.x; i += kThreads) {
    before = SaturatingAdd()(before, scan.chunk_sums[i]);
  }
  before = AddUpBlock(before);
  auto advance = [&before](uint32_t sum) {  // CUB takes the result from thread 0.
    const uint32_t start = before;
    before = SaturatingAdd()(before, sum);
    return start;
  };
  for (int at = 0; at < scan.chunk; at += kStep) {
    const int first = blockIdx.x * scan.chunk + at;
    uint32_t values[kPerThread];
    scan.Load(first, values);
    BlockScan(storage).ExclusiveScan(values, values, SaturatingAdd(), advance);
#pragma unroll
    for (int j = 0; j < kPerThread; ++j) {
      const int bag = first + threadIdx.x * kPerThread + j;
      if (bag <= scan.shape.bags) scan.offsets[bag] = values[j];
    }
    __syncthreads();
  }
}

}  // namespace

cudaError_t ScanLengths(const RequestShape& shape, const IndexSpan& lengths, uint32_t* chunk_sums,
                        uint32_t* offsets, cudaStream_t stream) {
  const int steps = shape.bags / kStep + 1;
  const int steps_per_chunk = (steps + kMaxScanChunks - 1) / kMaxScanChunks;
  const int chunks = (steps + steps_per_chunk - 1) / steps_per_chunk;
  const Scan scan = {shape, lengths, steps_per_chunk * kStep, chunk_sums, offsets};
  if (chunks > 1) {
    const cudaError_t error = Launch(AddUpChunks, chunks - 1, {stream, false}, scan);
    if (error != cudaSuccess) return error;
  }
  return Launch(ScanChunks, chunks, {stream, false}, scan);
}

cudaError_t LoadScanKernels() { return Load(AddUpChunks, ScanChunks); }

}  // namespace tbe::cuda
