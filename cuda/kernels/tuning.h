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

#ifndef TBE_BLOCKS
#define TBE_BLOCKS 8
#endif
#ifndef TBE_GBLOCKS
#define TBE_GBLOCKS 7
#endif
#ifndef TBE_R2
#define TBE_R2 24
#endif
#ifndef TBE_WORDS
#define TBE_WORDS 3328
#endif
#ifndef TBE_R1
#define TBE_R1 32
#endif
inline constexpr int kPooledBlocksPerSm = TBE_BLOCKS;
inline constexpr int kGeneralBlocksPerSm = TBE_GBLOCKS;

// Six blocks with this much shared memory fit on a multiprocessor that has 100 KiB, as an A10's or an
// L4's does. CUDA takes 1 KiB more for each.
#ifdef TBE_BIG
inline constexpr int kMaxSharedBytes = 1 << 15;
#else
inline constexpr int kMaxSharedBytes = (100 << 10) / 6 - 1024;
#endif

// Finishing a bag takes about as long as adding this many rows.
inline constexpr int kBagCost = 1;

inline constexpr int kMaxPrefetchedBags = 2048;

// One warp joins up to this many sums at the root of a long bag's tree.
inline constexpr int kMaxChildrenOfRoot = 32;

// If each thread loads this many ids at once, the block loads those of a usual tile in one step.
inline constexpr int kIdsInFlight = 5;
// At most this much of an array of the request is prefetched, which is well within the L2 cache.
inline constexpr int kMaxPrefetchBytes = 16 << 20;

// A lane that takes two octets needs fewer instructions for each, so pool-int4-zipf takes 40,
// against 52 with one. That pays only while enough rows fit in the registers: pool-fp16 takes 90
// with one octet, against 93 with two.
TBE_HOST_DEVICE constexpr bool MayTakeTwoOctets(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 8;
}

// A row takes a lane about this many instructions.
constexpr int InstructionsPerRow(int octets_per_lane) { return 11 + 18 * octets_per_lane; }

// A lane may fill this many of its registers with rows in flight. With more, the kernel would spill.
inline constexpr int kRowRegistersOfTwoOctets = TBE_R2;
inline constexpr int kRowRegistersOfOneOctet = TBE_R1;
inline constexpr int kUnalignedRowRegisters = 20;
inline constexpr int kCopiedRowRegisters = 16;
inline constexpr int kMaxRowsInFlight = 12;
inline constexpr int kMaxCopiedRowsInFlight = 5;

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

// ---- Requests in host memory

// A request is copied to the GPU in pieces of about this size.
inline constexpr int64_t kStagingPieceBytes = 512 << 10;

// ---- The quantizer

// A lane loads this many bytes of a row's floats at once. Quantizing FP32 to INT4 at dim 128 then
// reaches 90% of the bandwidth of a copy, against 61% with 128.
inline constexpr int kQuantizerBytesPerLane = 64;

}  // namespace tbe::cuda::tuning
