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
inline constexpr int kOffsetsPerThread = 4;  // in a warp that checks the offsets

// ---- The pooled kernel's resources

// With 7 blocks and more registers, a request of 1024 tiles needs a second wave, so
// pool-int4-default takes 22.3 against 19.5. Weights need the extra registers.
inline constexpr int kPooledBlocksPerSm = 8;
inline constexpr int kGeneralBlocksPerSm = 7;

// A block has some fixed shared memory, and the words for a task's ids and sums. CUDA takes a
// little more for itself. With the least words, six blocks fit on a multiprocessor that has 100
// KiB, as an A10's or an L4's does.
inline constexpr int kFixedSharedBytes = 2560;
inline constexpr int kReservedSharedBytes = 1024;
inline constexpr int kLeastTileWords = 3328;
static_assert(6 * (kFixedSharedBytes + kReservedSharedBytes + 4 * kLeastTileWords) <= 100 << 10);

// The blocks of a larger multiprocessor share up to this much, and the rest stays L1 cache. mixed
// takes 91, against 99 with 132 KiB.
inline constexpr int kSharedBytesPerSm = 196 << 10;

// ---- The sizes of tiles

// A tile gives each lane this many octets to decode. Between the two, the tiles are made to fill
// kWaveFill of one wave of blocks. pool-int4-zipf takes 40 with at most 72 octets, against 44
// with 56.
inline constexpr float kMinOctetsPerLane = 4;
inline constexpr float kMaxOctetsPerLane = 72;
inline constexpr double kWaveFill = 0.85;

// Up to this size, latency matters more than throughput. mixed-small takes 13.0, against 15.4 if it
// is planned like a large request.
inline constexpr float kOctetsPerLaneOfSmallRequest = 10;

// If the tiles would need more than one wave but fewer than kAwkwardWaves, they shrink to
// kAwkwardScale. A request of 16 features with 512 bags of 100 ids then takes 28, against 36.
inline constexpr float kAwkwardWaves = 1.5F;
inline constexpr float kAwkwardScale = 0.6F;

// In a request of more than kManyWaves, the size of a tile is scaled by kTaper times the waves that
// are left, and the first tiles have the least scale. pool-int4 takes 59.6, against 61.4 without
// that.
inline constexpr float kManyWaves = 1.3F;
inline constexpr float kFirstWavesOfSmallTiles = 0.2F;
inline constexpr float kTaper = 1.5F;
inline constexpr float kLeastScale = 0.5F;
// Only a tile whose runs are listed has a scale above 1, since it takes longer to prepare. mixed
// takes 85, against 89 with 1.
inline constexpr float kMaxScaleOfListedRuns = 2;

// A ragged tile is planned to have at most this many bags, and to fill this much of its words and
// of its list of slots. The rest is for chance, because a tile that does not fit takes about twice
// as long.
inline constexpr float kRaggedBags = 104;
inline constexpr float kRaggedFill = 0.85F;
inline constexpr float kRaggedSlotFill = 0.7F;

// A tile of long bags may exceed the usual size by this factor for each octet that a lane takes.
// pool-int4-long takes 29, against 32 with half as much.
inline constexpr float kScaleOfLongTiles = 1.25F;

// The host launches a worker for so many octets a lane, or for so many bags. That is more than most
// plans need. With 30 octets, the spare ones cost pool-int4-zipf 7%, and with 52 some requests have
// too few.
inline constexpr double kOctetsPerLaneOfWorker = 44;
inline constexpr double kBagsPerWorker = 96;

// A plan is kept until a feature has grown or shrunk by one of these factors. A new one costs its
// lookup from 4 to 17.
inline constexpr float kGrowth = 1.5F;
inline constexpr float kGrowthOfLongBags = 1.25F;
inline constexpr float kShrinkage = 0.25F;
// Growth to this many ids for each group of lanes never counts, nor does the shrinking of so few
// tiles.
inline constexpr float kHarmlessIdsPerGroup = 32;
inline constexpr float kFewTiles = 32;

// ---- The pooled kernel's loops

// If each thread loads this many ids at once, the block loads those of a usual tile in one step.
inline constexpr int kIdsInFlight = 6;

// At most this much of an array of the request is prefetched, which is well within the L2 cache.
inline constexpr int kMaxPrefetchBytes = 16 << 20;
// A small request prefetches the rows that are shorter than this, which saves dlrm-v2-small 3%.
inline constexpr int kMaxPrefetchedRowBytes = 300;

// A lane that takes two octets needs fewer instructions for each, so pool-int4-zipf takes 40,
// against 52 with one. That pays only while enough rows fit in the registers: pool-fp16 takes 90
// with one octet, against 93 with two.
TBE_HOST_DEVICE constexpr bool MayTakeTwoOctets(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 8;
}

// A row takes a lane about this many instructions.
constexpr int InstructionsPerRow(int octets_per_lane) { return 11 + 18 * octets_per_lane; }

// A lane may fill this many of its registers with rows in flight. With more, the kernel would
// spill.
inline constexpr int kRowRegistersOfTwoOctets = 21;
inline constexpr int kRowRegistersOfOneOctet = 28;
inline constexpr int kUnalignedRowRegisters = 25;
inline constexpr int kCopiedRowRegisters = 16;
inline constexpr int kPlainRowRegisters = 24;
inline constexpr int kMaxRowsInFlight = 12;
inline constexpr int kMaxCopiedRowsInFlight = 5;
inline constexpr int kMaxPlainRowsInFlight = 8;

// This many rows of a sum share one test for the end of their run.
constexpr int RowsPerTest(int octets_per_lane) { return octets_per_lane == 1 ? 3 : 1; }

// One warp joins up to this many sums at the root of a long bag's tree.
inline constexpr int kMaxChildrenOfRoot = 32;

// ---- The sequence kernels

// With these three, seq-int4-zipf takes 89.5, against 90.3 with 10 blocks and 4 octets in flight.
inline constexpr int kSequenceBlocksPerSm = 8;
inline constexpr int kSequenceRowRegisters = 16;
inline constexpr int kMaxOctetsInFlight = 8;

// With 1536 octets for a block, seq-int4 takes 116, against 138 with 512 and 118 with 2048.
// With FP8 output it takes 80 with 2048, against 84 with 1024.
constexpr int OctetsPerSequenceBlock(int element_bytes) {
  return element_bytes == 1 ? 2048 : 3072 / element_bytes;
}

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

// For a ticket in a graph, the rows go in at most this many copies, which are all queued before the
// graph is launched. Each adds to the time until that launch, and the last cannot overlap with the
// gathering.
inline constexpr int kCopiesQueuedAhead = 12;

// While at most this many of the eight rows in a set of the cache have had a hit, only the others
// are dropped. In a simulation with Zipf ids and a cache for a tenth of the rows, 13.1% of the ids
// miss, against 15.5% with plain LRU. With 7 it is 12.7%, but rows that become popular take three
// times as long to move in.
inline constexpr int kProtectedWays = 6;

// ---- Requests in host memory

// A request is copied to the GPU in pieces of about this size.
inline constexpr int64_t kStagingPieceBytes = 512 << 10;

// An engine that has threads for gathering rows packs larger pieces, with a thread for each so many
// bytes. One thread alone takes a millisecond for 2^20 ids.
inline constexpr int64_t kPackBytesPerThread = 128 << 10;

// ---- The quantizer

// A lane loads this many bytes of a row's floats at once. Quantizing FP32 to INT4 at dim 128 then
// reaches 90% of the bandwidth of a copy, against 61% with 128.
inline constexpr int kQuantizerBytesPerLane = 64;

}  // namespace tbe::cuda::tuning
