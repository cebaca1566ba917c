// Every number that was chosen by measuring. None of them can change a result.
//
// Times are microseconds on an H200, for the workloads of benchmarks/workloads.json. The chosen
// value's come first, and each pair is from one run. After any change, look at `nvcc -Xptxas -v`:
// a few spilled registers in a loop have cost a tenth of the speed.
#pragma once

#include "tbe/quant/format.h"

namespace tbe::cuda::tuning {

inline constexpr int kThreads = 128;
inline constexpr int kOffsetsPerThread = 4;  // of a block that checks them

// ---- The pooled kernel

// 8 blocks have 64 registers a thread. dlrm-v2: 77, against 87 with 6 blocks and 98 with 4.
inline constexpr int kPooledBlocksPerSm = 8;

// With 8, the weights in shared memory leave too little L1. pool-int4-weighted: 69 against 84.
inline constexpr int kWeightedBlocksPerSm = 7;

// A tile's ids times the lanes of a row. dlrm-v2: 77, against 82 with 4096.
inline constexpr int kLaneRowsPerBlock = 6144;
inline constexpr int kMaxWindow = 896;  // the most that leaves 60 KB of L1 beside 8 blocks
inline constexpr int kMinWindow = 16;
inline constexpr int kMinBagCost = 4;  // in ids. 2 and 8 are within the noise

// Tiles of half a window, in waves. pool-int4: 64.3, against 67.3 with none. Where rows differ in
// size, so do the tiles' times, and more at the end pay: mixed, 91.4 against 94.2. Elsewhere they
// do not: pool-int4-zipf, 39.5 against 41.0.
inline constexpr double kHalfWindowsFirst = 0.5;
constexpr double HalfWindowsLast(bool rows_differ) { return rows_differ ? 1 : 0.5; }

inline constexpr int kIdsInFlight = 6;              // for each thread: the usual tile at one go
inline constexpr int kMaxPrefetchBytes = 16 << 20;  // of ids: well within the L2 cache

// Two octets for each lane take fewer instructions in all (pool-int4-zipf: 40 against 52), where
// enough rows still fit the registers (pool-fp16: 90 with one octet, against 93).
TBE_HOST_DEVICE constexpr bool MayTakeTwoOctets(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 8;
}

// But a small request waits for the instructions of single warps, so up to this many lanes times
// rows for each resident block, a lane takes one. dlrm-v2-small, at 210: 8.0 against 9.6.
// mixed-small, at 400: 13.6 with two, against 14.1.
inline constexpr int kLaneRowsOfSmallRequest = 300;

// For the rows in flight: what is left of 64 registers without spilling.
inline constexpr int kRowRegistersOfTwoOctets = 24;
inline constexpr int kRowRegistersOfOneOctet = 32;
inline constexpr int kUnalignedRowRegisters = 25;

// pool-int4-zipf: 41.0, against 43.5 with one batch. Wider elements gain nothing.
TBE_HOST_DEVICE constexpr bool UsesTwoBatches(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 4;
}

// ---- The sequence kernels

// seq-int4-zipf: 89.5, against 90.3 with 10 blocks and 4 octets in flight.
inline constexpr int kSequenceBlocksPerSm = 8;
inline constexpr int kSequenceRowRegisters = 16;
inline constexpr int kMaxOctetsInFlight = 8;

// seq-int4: 115, against 129 with 512; 2048 costs 2%.
inline constexpr int kOctetsPerSequenceBlock = 1024;

// A small request is spread over this many. seq-int4-one-user: 4.1, against 4.2 with 2.
inline constexpr int kSmallSequenceBlocksPerSm = 4;

// ---- Rows in host memory

// A thread gathers a piece at a time, and a copy starts when so much is ready. Microseconds for
// 2^20 ids on 16 cores: uniform, 2420 with the larger sizes, against 2550 with the smaller and 2730
// with copies of 4 MiB; Zipf with a cache, 565 with the smaller, against 586.
constexpr int64_t GatherPieceBytes(int64_t all) { return all < 16 << 20 ? 32 << 10 : 64 << 10; }
constexpr int64_t LeastCopyBytes(int64_t all) { return all < 16 << 20 ? 256 << 10 : 1 << 20; }

// Of a set's eight: while no more have had a hit, only the others are dropped. In a simulation with
// Zipf ids and a tenth of the rows, 13.1% of ids miss, against 15.5% with plain LRU. With 7 it is
// 12.7%, but new hot rows take three times as long to move in.
inline constexpr int kProtectedWays = 6;

// ---- The quantizer

// Of a row's floats. FP32 to INT4 at dim 128: 90% of copy bandwidth, against 61% with 128.
inline constexpr int kQuantizerBytesPerLane = 64;

}  // namespace tbe::cuda::tuning
