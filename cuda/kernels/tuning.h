// This file has the GPU's numbers that were chosen by measuring, each with its evidence. None of
// them can change the result of a lookup.
//
// Times are in microseconds on an H200, and names such as dlrm-v2 are workloads in
// benchmarks/workloads.json. The times that a comment compares are from one run. After any change,
// look at `nvcc -Xptxas -v`, because a few spilled registers in a loop can cost a tenth of the
// speed.
#pragma once

#include "tbe/quant/format.h"

namespace tbe::cuda::tuning {

inline constexpr int kThreads = 128;         // in a block of any kernel
inline constexpr int kOffsetsPerThread = 4;  // in a block that checks the offsets

// ---- The pooled kernel

// With 8 blocks on a multiprocessor, a thread has 64 registers. dlrm-v2 then takes 77, against 87
// with 6 blocks and 98 with 4.
inline constexpr int kPooledBlocksPerSm = 8;

// With 8 blocks, the weights in shared memory would leave too little L1 cache. pool-int4-weighted
// takes 69 with 7 blocks, against 84 with 8.
inline constexpr int kWeightedBlocksPerSm = 7;

// This is the work of one block, as its count of ids times the lanes that a row takes. dlrm-v2
// takes 77, against 82 with 4096.
inline constexpr int kLaneRowsPerBlock = 6144;
// This is the largest window whose tiles leave 60 KB of L1 cache beside 8 blocks.
inline constexpr int kMaxWindow = 896;
inline constexpr int kMinWindow = 16;
inline constexpr int kMinBagCost = 4;  // in ids; 2 and 8 are as fast

// These say how many tiles of half a window come first and last, in waves of blocks. pool-int4
// takes 64.3, against 67.3 with none. If the rows differ in size, so do the tiles' times, and more
// half windows at the end pay: mixed takes 91.4, against 94.2. Otherwise they do not:
// pool-int4-zipf takes 39.5, against 41.0 with more.
inline constexpr double kHalfWindowsFirst = 0.5;
constexpr double HalfWindowsLast(bool rows_differ) { return rows_differ ? 1 : 0.5; }

// If each thread loads this many ids at once, the block loads those of a usual tile in one step.
inline constexpr int kIdsInFlight = 6;
// At most this much of an array of the request is prefetched, which is well within the L2 cache.
inline constexpr int kMaxPrefetchBytes = 16 << 20;

// A lane that takes two octets needs fewer instructions for each, so pool-int4-zipf takes 40,
// against 52 with one. That pays only while enough rows fit in the registers: pool-fp16 takes 90
// with one octet, against 93 with two.
TBE_HOST_DEVICE constexpr bool MayTakeTwoOctets(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 8;
}

// A small request is limited by the instructions of single warps, so its lanes take one octet each.
// A request is small up to this much work for each resident block, in the unit of
// kLaneRowsPerBlock. dlrm-v2-small has 210, and takes 8.0 with one octet, against 9.6 with two.
// mixed-small has 400, and takes 13.6 with two, against 14.1 with one.
inline constexpr int kLaneRowsOfSmallRequest = 300;

// A lane may fill this many of its 64 registers with rows in flight. With more, the kernel would
// spill.
inline constexpr int kRowRegistersOfTwoOctets = 24;
inline constexpr int kRowRegistersOfOneOctet = 32;
inline constexpr int kUnalignedRowRegisters = 25;

// With two batches of rows in flight, pool-int4-zipf takes 41.0, against 43.5 with one. Wider
// elements gain nothing.
TBE_HOST_DEVICE constexpr bool UsesTwoBatches(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 4;
}

// ---- The sequence kernels

// With these three, seq-int4-zipf takes 89.5, against 90.3 with 10 blocks and 4 octets in flight.
inline constexpr int kSequenceBlocksPerSm = 8;
inline constexpr int kSequenceRowRegisters = 16;
inline constexpr int kMaxOctetsInFlight = 8;

// With this much work for a block, seq-int4 takes 115, against 129 with 512. With 2048 it takes 2%
// longer.
inline constexpr int kOctetsPerSequenceBlock = 1024;

// A small request is spread over this many blocks for each multiprocessor. seq-int4-one-user takes
// 4.1, against 4.2 with 2.
inline constexpr int kSmallSequenceBlocksPerSm = 4;

// ---- Rows that are fetched from host memory

// A CPU thread gathers one piece of the rows at a time, and a copy to the GPU starts when
// LeastCopyBytes are ready. `all` is the size of all the rows that a lookup fetches. On 16 cores,
// 2^20 uniform ids take 2420 with the larger sizes, against 2550 with the smaller and 2730 with
// copies of 4 MiB. Zipf ids with a cache take 565 with the smaller sizes, against 586.
constexpr int64_t GatherPieceBytes(int64_t all) { return all < 16 << 20 ? 32 << 10 : 64 << 10; }
constexpr int64_t LeastCopyBytes(int64_t all) { return all < 16 << 20 ? 256 << 10 : 1 << 20; }

// While at most this many of the eight rows in a set of the cache have had a hit, only the others
// are dropped. In a simulation with Zipf ids and a cache for a tenth of the rows, 13.1% of the ids
// miss, against 15.5% with plain LRU. With 7 it is 12.7%, but rows that become popular take three
// times as long to move in.
inline constexpr int kProtectedWays = 6;

// ---- The quantizer

// A lane loads this many bytes of a row's floats at once. Quantizing FP32 to INT4 at dim 128 then
// reaches 90% of the bandwidth of a copy, against 61% with 128.
inline constexpr int kQuantizerBytesPerLane = 64;

}  // namespace tbe::cuda::tuning
