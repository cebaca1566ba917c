// This file has the gate that keeps the replays of CUDA graphs apart from writers, which are the
// kernels of swaps and updates.
//
// The host orders a writer and an ordinary lookup with events. But it never sees the replay of a
// graph, so a captured lookup and a writer must exclude each other on the GPU. They do so through
// one word in the context's ControlBlock:
//
//   bit 0      kClosed says that a writer holds the gate.
//   bit 1      kWritten says that the L1 caches may hold rows from before the latest writer.
//   bit 2      kSeen says that a captured lookup has begun since that writer.
//   bits 3-10  are the generation of the context's tile plan (pooled_plan.cuh).
//   the rest   count the blocks of the current lookup that have not ended.
//
// The first block of a lookup adds the count of all its blocks, and each block takes one off as it
// ends. In a graph, no block relies on a feature or reads a row until it has found the count above
// zero and the gate open. A writer closes the gate only by a compare-and-swap on a count of zero,
// so all the blocks of a lookup see the same tables. Only one thread of a block reads the word,
// because accesses to it queue up: a read by each warp would make sequences up to 50% slower.
//
// The blocks of a grid start in order, so the first block is running whenever another waits for it.
// Blocks that wait at a closed gate may fill the GPU. That cannot deadlock, since the writer closes
// and opens the gate in one kernel, which is resident already and needs no further block.
//
// Lookups outside graphs do not wait for writers, but they keep the same count. It lets a block
// that has found a fault see when all the others have ended. Their count is negative if blocks end
// before the first has added its number, so a count of 1 always means that only one block is left.
#pragma once

#include <cuda_runtime.h>

#include "cuda/kernels/kernels.h"

namespace tbe::cuda::gate {

using Word = AtomicWord;

inline constexpr Word kClosed = 1;
inline constexpr Word kWritten = 2;
inline constexpr Word kSeen = 4;
inline constexpr Word kGeneration = 8;
inline constexpr Word kBlock = kGeneration << 8;

__device__ inline int GenerationIn(Word word) { return word % kBlock / kGeneration; }

__device__ inline Word Read(const ControlBlock* control) {
  return *static_cast<const volatile Word*>(&control->gate);
}

// ---- These functions are the lookup's side of the gate. Only one thread of a block calls them.

__device__ inline bool IsFirstBlock() { return blockIdx.x == 0; }

// Adds the count of the grid's blocks. The first block calls it before it waits at the gate itself.
__device__ inline void CountBlocks(const LookupParams& call, Word plan_bits) {
  atomicAdd(&call.control->gate, kBlock * gridDim.x + plan_bits);
}

// Returns whether the first block has called CountBlocks.
__device__ inline bool IsCounted(Word word) {
  return static_cast<int64_t>(word) >= static_cast<int64_t>(kBlock);
}

// Reads the word that Pass needs. Loads that need no table can go between the two calls, so that
// they overlap with this one.
__device__ inline Word Look(const LookupParams& call) {
  return call.in_graph ? Read(call.control) : kBlock;
}

// This is the slow path of Pass, and returns the same.
__device__ __noinline__ inline bool AwaitOpen(ControlBlock* control, Word word) {
  while (word < kBlock || (word & kClosed) != 0) {
    if ((word & kClosed) != 0) __nanosleep(500);
    word = Read(control);
  }
  if ((word & kWritten) == 0) return false;
  // This fence drops the old rows from the L1 cache, which is too costly to do in every lookup.
  __threadfence();
  // Only the first lookup after a writer needs that fence, so the second one clears the bits.
  if (IsFirstBlock() && (word & kSeen) == 0) atomicOr(&control->gate, kSeen);
  if (IsFirstBlock() && (word & kSeen) != 0) atomicAnd(&control->gate, ~(kWritten | kSeen));
  return true;
}

// Waits until the block may read the tables, which its other threads may do after their next
// barrier. Returns true if a writer may have run since the lookup began, so that any feature which
// the block has read already must be read again.
__device__ inline bool Pass(const LookupParams& call, Word word) {
  return (word < kBlock || (word & (kClosed | kWritten)) != 0) && AwaitOpen(call.control, word);
}

// Waits until all the other blocks have ended. At most one block of a lookup may call it, so that
// the others have room to run.
__device__ inline void AwaitOtherBlocks(const LookupParams& call) {
  while (Read(call.control) / kBlock != 1) __nanosleep(200);
}

// Each block calls it when all its threads are done with the tables and the output.
__device__ inline void Leave(const LookupParams& call) { atomicAdd(&call.control->gate, -kBlock); }

// ---- These functions are the writer's side. All the threads of one block call Close, and later
// Open.

// Tries to close one gate while no lookup is inside it. Lookups may follow one another closely, so
// each try is a single atomic.
__device__ inline bool TryClose(ControlBlock* control, int64_t tries) {
  for (Word expected = 0; tries > 0; --tries) {
    const Word found = atomicCAS(&control->gate, expected, expected & ~kSeen | kClosed | kWritten);
    if (found == expected) return true;
    expected = found & (kBlock - 1) & ~kClosed;
  }
  return false;
}

// Opens this thread's share of the first `count` gates.
__device__ inline void OpenShare(ControlBlock* const* controls, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) atomicAnd(&controls[i]->gate, ~kClosed);
}

// Closes the gates of `count` contexts. The blocks that wait at one closed gate may take the room
// that another context's lookup needs to finish. So a writer that cannot close all its gates opens
// them again, and tries for longer the next time.
__device__ inline void Close(ControlBlock* const* controls, int count) {
  for (int64_t patience = 256;; patience *= 2) {
    int next = threadIdx.x;
    while (next < count && TryClose(controls[next], patience)) next += blockDim.x;
    if (__syncthreads_and(next >= count)) break;
    OpenShare(controls, min(next, count));
  }
  __threadfence();
}

// Opens the gates. The lookups that follow see the block's writes, and all the writes that it has
// seen.
__device__ inline void Open(ControlBlock* const* controls, int count) {
  __syncthreads();
  __threadfence();
  OpenShare(controls, count);
}

}  // namespace tbe::cuda::gate
