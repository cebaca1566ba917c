// This file checks the ids of a tile, and puts their rows' numbers in shared memory. The lanes that
// read the rows then need to know nothing of index types, options, remaps or faults.
//
// An id without a row gets kNoRow, which reads as zeros, and a weight of -0. That makes its terms -0,
// which is the only value whose addition changes no sum. A maximum leaves out the ids with that
// weight, so there only the padding id gets it.
#pragma once

#include "cuda/kernels/pooled_tile.cuh"

namespace tbe::cuda {

inline constexpr float kNoWeight = -0.0F;

// The block's last warp describes the tile while the others load its ids.
inline constexpr int kIdThreads = kThreads - 32;

// IdsLoaded is what one thread found in LoadPlainIds.
struct IdsLoaded {
  bool are_plain;
  bool are_even;
};

// Loads the tile's ids, and finishes those that are plain. A thread takes every kIdThreads-th id. For an
// even tile it also checks that the offsets are what the task presumes. It has no effect outside
// shared memory, so a tile that turns out to be ragged can start again.
template <typename Id, bool kGeneral>
__device__ __forceinline__ IdsLoaded LoadPlainIds(const PooledParams& call, const Task& task, Tile<kGeneral>& tile) {
  constexpr int kInFlight = tuning::kIdsInFlight;
  const IdSpan span = task.ids;
  const bool has_options = task.flags & Assignment::kHasOptions;
  const DeviceFeature& feature = call.features[task.feature];
  const uint32_t plain_rows = feature.plain_rows;

  const int even_bags = task.path == Path::kEven ? task.bags + 1 : 0;
  const auto presumed_offset = [&](int i) -> uint32_t { return span.first + i * task.length; };
  const auto load_offset = [&](int i) {
    uint32_t offset = presumed_offset(i);
    const uint32_t* from = LowWord(call.offsets, task.bags_before + task.first_bag + i);
    LoadIf<4>(i < even_bags, reinterpret_cast<const uint8_t*>(from), &offset);
    return offset;
  };
  const uint32_t offsets[] = {load_offset(threadIdx.x), load_offset(threadIdx.x + kIdThreads)};

  const int count = has_options ? 0 : span.count;
  const bool has_weights = kGeneral && call.weights != nullptr && AddsRows(call.shapes[task.feature].pooling);
  uint32_t greatest = 0;
#pragma unroll 1
  for (int base = threadIdx.x; base < count; base += kInFlight * kIdThreads) {
    const auto* from = reinterpret_cast<const uint8_t*>(static_cast<const Id*>(call.indices.data) + span.first + base);
    uint32_t ids[kInFlight][2] = {};
    uint32_t weights[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const bool wanted = base + j * kIdThreads < count;
      LoadIf<sizeof(Id)>(wanted, from + j * kIdThreads * sizeof(Id), ids[j]);
      if constexpr (kGeneral) {
        weights[j] = __float_as_uint(1.0F);
        LoadIf<4>(wanted && has_weights,
                  reinterpret_cast<const uint8_t*>(call.weights + span.first + base + j * kIdThreads), &weights[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const uint32_t row = ids[j][0] < plain_rows && ids[j][1] == 0 ? ids[j][0] : kNoRow;
      greatest = max(greatest, row);
      if (base + j * kIdThreads >= count) continue;
      tile.row(base + j * kIdThreads) = row;
      if constexpr (kGeneral) tile.weight(base + j * kIdThreads) = __uint_as_float(weights[j]);
    }
  }
  if ((task.flags & Assignment::kIsSmall) && call.tiling.tune.touch % 3 != 0) {
    const int end = feature.shape.row_bytes;
#pragma unroll 1
    for (int i = threadIdx.x; i < count && end < 300 && task.path == Path::kRagged | task.length > 12; i += kIdThreads) {
      if (tile.row(i) == kNoRow) continue;
      const uint8_t* row = feature.table.row(tile.row(i));
#pragma unroll 1
      for (int at = 0; at < end - 4; at += 64) PrefetchToL2(row + at);
      PrefetchToL2(row + end - 4);
    }
  }
  bool are_even = offsets[0] == presumed_offset(threadIdx.x) && offsets[1] == presumed_offset(threadIdx.x + kIdThreads);
#pragma unroll 1
  for (int i = threadIdx.x + 2 * kIdThreads; i < even_bags; i += 3 * kIdThreads) {
    const uint32_t more[] = {load_offset(i), load_offset(i + kIdThreads), load_offset(i + 2 * kIdThreads)};
#pragma unroll
    for (int j = 0; j < 3; ++j) are_even &= more[j] == presumed_offset(i + j * kIdThreads);
  }
  return {!has_options && greatest != kNoRow, are_even};
}

// An IdPlace says where an id of a tile is in the request.
struct IdPlace {
  int32_t position;
  int32_t bag;    // in the tile
  int32_t place;  // among the ids of its bag that are kept; negative if there is no such id
};

template <bool kGeneral>
__device__ IdPlace Locate(const PooledParams& call, const Tile<kGeneral>& tile, int number) {
  const Task& task = tile.task;
  const bool is_unpooled = task.path == Path::kUnpooled;
  const int first = task.bags_before + (is_unpooled ? 0 : task.first_bag);
  if (task.spacing != 0) {
    const int own = static_cast<uint32_t>(number) / task.spacing;
    const int place = number - own * task.spacing;
    const BagExtent bag = BagExtent::Load(call, task.bags_before + own, task.spacing);
    return {bag.begin + place, task.bags_before + own - first, place < bag.length ? place : -1};
  }
  if (task.path == Path::kEven) {
    const int bag = DivideSmall(number - task.ids.first, task.length);
    return {number, bag, number - task.ids.first - bag * task.length};
  }
  const int bag = FindBag(call, first, first + (is_unpooled ? task.feature_bags : task.bags), number);
  return {number, bag - first, number - BagExtent::Load(call, bag, task.max_length).begin};
}

// Finishes the ids that LoadPlainIds has left. A thread takes every kThreads-th id, a few at a time,
// so that their loads overlap.
template <bool kGeneral>
__device__ __forceinline__ void FindUnusualRows(const PooledParams& call, Tile<kGeneral>& tile) {
  constexpr int kAtOnce = 3;
  const Task& task = tile.task;
  const IdSpan span = task.ids;
  const DeviceFeature& feature = call.features[task.feature];
  const IdRule rule = feature.rule;
  const bool adds = AddsRows(tile.shape.pooling);
  const bool has_position_weights = kGeneral && feature.has_position_weights;
  const bool needs_place = rule.truncates() || has_position_weights || tile.shape.counts_padding;
  const bool has_remap = feature.table.remap.kind != Remap::Kind::kNone && feature.fetched_tag == 0;
#pragma unroll 1
  for (int base = threadIdx.x; base < span.count; base += kAtOnce * kThreads) {
    IdPlace places[kAtOnce];
    int64_t ids[kAtOnce];
    bool wanted[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int i = base + j * kThreads;
      wanted[j] = i < span.count && ((task.flags & Assignment::kHasOptions) || tile.row(i) == kNoRow);
      places[j] = wanted[j] && needs_place ? Locate(call, tile, span.first + i) : IdPlace{span.first + i, 0, 0};
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      ids[j] = wanted[j] && places[j].place >= 0 ? call.indices[places[j].position] : kPrunedId;
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (has_remap && wanted[j]) PrefetchToL2(feature.table.remap.EntryOf(rule.Apply(ids[j])));
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (!wanted[j]) continue;
      const auto [position, bag, place] = places[j];
      const bool is_padding = place >= 0 && rule.IsPadding(ids[j]);
      if (is_padding && tile.shape.counts_padding) {
        atomicAdd(reinterpret_cast<uint32_t*>(tile.dropped) + bag / 2, 1U << bag % 2 * 16);
      }
      const bool lacks_weight = has_position_weights && IsBadId(feature.position_weights, place);
      const uint32_t row = FindUnusualRow(call, task.feature, position, rule.Apply(ids[j]),
                                          lacks_weight, task.first_octet == 0 ? &tile.faults : nullptr);
      const int i = base + j * kThreads;
      tile.row(i) = row;
      if constexpr (kGeneral) {
        float weight = (adds ? row == kNoRow : is_padding) ? kNoWeight : 1.0F;
        if (adds && row != kNoRow && call.weights != nullptr) weight = call.weights[position];
        if (has_position_weights && row != kNoRow) weight *= PositionWeight(call, task.feature, place);
        tile.weight(i) = weight;
      }
    }
  }
}

}  // namespace tbe::cuda
