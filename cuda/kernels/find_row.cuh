// This file finds the row of an id that is not plain (see DeviceFeature::plain_rows). The id may be
// pruned, bad or remapped, its feature may have options, or its table's rows may have been fetched.
#pragma once

#include "cuda/kernels/checks.cuh"
#include "cuda/kernels/decode.cuh"

namespace tbe::cuda {

// A RowBase turns the numbers that FindUnusualRow returns into addresses.
struct RowBase {
  __device__ static RowBase Of(const LookupParams& call, const DeviceFeature& feature) {
    if (feature.fetched_tag != 0) return {call.fetched.rows, FetchedRows::kUnit};
    return {feature.table.data, static_cast<uint32_t>(feature.table.stride)};
  }

  __device__ const uint8_t* operator[](uint32_t row) const {
    const uint8_t* address;
    asm("{.reg .b32 low, high; mov.b64 {low, high}, %3; mad.lo.cc.u32 low, %1, %2, low;"
        " madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high};}"
        : "=l"(address)
        : "r"(row), "r"(stride), "l"(data));
    return address;
  }

  const uint8_t* data;
  uint32_t stride;
};

// This is Resolve for a table whose rows were fetched. The host has searched its remap.
__device__ inline FoundRow ResolveFetched(const LookupParams& call, int number, int position,
                                          int64_t id, bool lacks_weight) {
  const DeviceFeature& feature = call.features[number];
  const FetchedRows& fetched = call.fetched;
  if (id == kPrunedId) return {kNoRow, false, false};
  if (lacks_weight || IsBadId(feature.table, id)) return {kNoRow, true, false};
  const FetchedPlace place = position < fetched.count ? fetched.places[position] : FetchedPlace{};
  if (place.tag() == feature.fetched_tag) {
    return {static_cast<uint32_t>(place.offset() / FetchedRows::kUnit), false, false};
  }
  if (feature.table.remap.kind != Remap::Kind::kHash) return {kNoRow, false, false};
  return {fetched.extras != nullptr ? fetched.extras[number].default_row : kNoRow, false, true};
}

// Returns the row of the id at `position`, or kNoRow. `id` is what IdRule::Apply has made of it.
// The id is counted if it is bad or a missing key, unless `report` is null.
__device__ inline uint32_t FindUnusualRow(const LookupParams& call, int number, int position,
                                          int64_t id, bool lacks_weight, BlockFaults* report) {
  const DeviceFeature& feature = call.features[number];
  const FoundRow found = feature.fetched_tag != 0
                             ? ResolveFetched(call, number, position, id, lacks_weight)
                             : Resolve(feature.table, id, lacks_weight);
  if (report != nullptr && found.is_bad)
    RecordBadId(call, FaultKind::kId, position, number, *report);
  if (report != nullptr && found.is_missing_key) {
    // Missing keys may be common, so one lane counts for all that have the same feature.
    const uint32_t lanes = __match_any_sync(__activemask(), number);
    if (threadIdx.x % 32 == __ffs(lanes) - 1) {
      atomicAdd(&call.counters[number].missing_keys, __popc(lanes));
    }
  }
  return found.row;
}

// Returns a feature's weight for this place in a bag, or 0 if it has none.
__device__ __noinline__ inline float PositionWeight(const LookupParams& call, int number,
                                                    int place) {
  const DeviceFeature& feature = call.features[number];
  if (feature.fetches_position_weights) {
    if (call.fetched.extras == nullptr) return 0;
    const FetchedExtras extras = call.fetched.extras[number];
    static_assert(FetchedRows::kUnit == sizeof(float));
    const auto* weights =
        reinterpret_cast<const float*>(call.fetched.rows) + extras.position_weights;
    return place < extras.position_weight_count ? weights[place] : 0;
  }
  const uint32_t row = FindRow(feature.position_weights, place);
  if (row == kNoRow) return 0;
  const uint8_t* bytes = feature.position_weights.row(row);
  return Dispatch<kRowFormats>(feature.position_weights.format, [&](auto format) {
    using Row = Decoder<decltype(format)::value, true>;
    typename Row::Header header;
    typename Row::Octet octet;
    header.template LoadFirst<Row::kHeaderBytes>(bytes);
    octet.template LoadFirst<(Row::kBits + 7) / 8>(bytes + Row::kHeaderBytes);
    return octet.Value(0, header.ScaleAndBias());
  });
}

}  // namespace tbe::cuda
