// This file has the kernels that fill the benchmarks' tables and requests with random data, and the
// kernel that gives the floor of a GPU lookup by only reading its rows.
#include <algorithm>

#include "benchmarks/support/gpu_kernels.h"

namespace tbe::bench {
namespace {

constexpr int kThreads = 256;
constexpr int kChunk = sizeof(uint4);

int FillBlocks(int64_t items) {
  return static_cast<int>(std::min<int64_t>(items / kThreads + 1, 8192));
}

__global__ void FillRows(RandomRows source, int64_t rows, uint8_t* to) {
  const int words = source.words();
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < rows * words;
       i += gridDim.x * kThreads) {
    const int64_t row = i / words;
    source.StoreWord(row, static_cast<int>(i - row * words), to + row * source.row_bytes);
  }
}

__global__ void FillIds(IdSource source, int64_t count, int32_t* to) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    to[i] = source.Id(i);
  }
}

__global__ void Empty() {}

struct GatherWork {
  static constexpr int kMaxParts = 16;

  struct Part {
    Segment segment;
    int first_block;
    int end_block;
    int lanes;            // threads that share a row
    int groups;           // rows that a block reads side by side
    uint32_t reciprocal;  // thread * reciprocal >> 16 is thread / lanes
  };
  Part parts[kMaxParts];
};

__device__ uint32_t gather_sink;

// Reads rows and discards them. Each block reads `kDepth * groups` rows of one segment. A group of
// lanes loads kDepth of those rows at once, and each lane loads one aligned 16-byte chunk of each
// row.
template <int kDepth>
__global__ void __launch_bounds__(kThreads) Gather(const __grid_constant__ GatherWork work) {
  int index = 0;
  while (static_cast<int>(blockIdx.x) >= work.parts[index].end_block) ++index;
  const GatherWork::Part& part = work.parts[index];
  const Segment segment = part.segment;
  const int group = static_cast<int>(threadIdx.x * part.reciprocal >> 16);
  const int lane = static_cast<int>(threadIdx.x) - group * part.lanes;
  if (group >= part.groups) return;

  const int first =
      (static_cast<int>(blockIdx.x) - part.first_block) * part.groups * kDepth + group;
  uint32_t rows[kDepth];
#pragma unroll
  for (int k = 0; k < kDepth; ++k) {
    rows[k] = __ldg(segment.rows + min(first + k * part.groups, segment.count - 1));
  }
  uint32_t digest = 0;
  // This loop repeats only if a row has more chunks than a block has threads.
#pragma unroll 1
  for (int at = lane * kChunk; at < segment.row_bytes + kChunk - 1; at += kThreads * kChunk) {
    uint4 chunks[kDepth];
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const uint8_t* row =
          segment.table + uint64_t{rows[k]} * static_cast<uint32_t>(segment.row_bytes);
      const int from = at - static_cast<int>(reinterpret_cast<uintptr_t>(row) % kChunk);
      chunks[k] =
          from < segment.row_bytes ? __ldg(reinterpret_cast<const uint4*>(row + from)) : uint4{};
    }
#pragma unroll
    for (int k = 0; k < kDepth; ++k)
      digest ^= chunks[k].x ^ chunks[k].y ^ chunks[k].z ^ chunks[k].w;
  }
  // Using the digest keeps the compiler from removing the loads.
  if (digest == 0x9E3779B9) gather_sink = digest;
}

// Returns the greatest number of aligned 16-byte chunks that one row of `segment` can overlap.
int ChunksOf(const Segment& segment) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(segment.table) | segment.row_bytes | kChunk;
  const auto alignment = static_cast<int>(bits & -bits);
  return (kChunk - alignment + segment.row_bytes + kChunk - 1) / kChunk;
}

}  // namespace

void LaunchFillRows(const RandomRows& source, int64_t rows, uint8_t* to) {
  FillRows<<<FillBlocks(rows * source.words()), kThreads>>>(source, rows, to);
}

void LaunchFillIds(const IdSource& source, int64_t count, int32_t* to) {
  FillIds<<<FillBlocks(count), kThreads>>>(source, count, to);
}

void LaunchEmpty(cudaStream_t stream) { Empty<<<1, 32, 0, stream>>>(); }

void LaunchGather(const Segment* segments, int count, int variant, cudaStream_t stream) {
  void (*const kernels[])(GatherWork) = {Gather<1>, Gather<2>, Gather<4>, Gather<8>};
  const int depth_log2 = variant % 4;
  const bool rows_stay_in_warps = variant >= 4;
  for (int done = 0; done < count; done += GatherWork::kMaxParts) {
    GatherWork work = {};
    int blocks = 0;
    for (int i = 0; i < std::min(count - done, GatherWork::kMaxParts); ++i) {
      const Segment& segment = segments[done + i];
      int lanes = std::min(ChunksOf(segment), kThreads);
      while (rows_stay_in_warps && (lanes & (lanes - 1)) != 0) ++lanes;
      const int groups = kThreads / lanes;
      const int rows_per_block = groups << depth_log2;
      const int end_block = blocks + (segment.count + rows_per_block - 1) / rows_per_block;
      const auto reciprocal = static_cast<uint32_t>((0xFFFF + lanes) / lanes);
      work.parts[i] = {segment, blocks, end_block, lanes, groups, reciprocal};
      blocks = end_block;
    }
    if (blocks > 0) kernels[depth_log2]<<<blocks, kThreads, 0, stream>>>(work);
  }
}

}  // namespace tbe::bench
