// Every number that was chosen by measuring. None of them can change a result.
#pragma once

#include "tbe/quant/format.h"

namespace tbe::cuda::tuning {

inline constexpr int kThreads = 128;
inline constexpr int kOffsetsPerThread = 4;

inline constexpr int kPooledBlocksPerSm = 8;
inline constexpr int kMaxWindow = 896;
inline constexpr int kMaxWeightedWindow = 544;
inline constexpr int kHalfWindowsFirst = 4;
inline constexpr int kHalfWindowsLast = 4;
inline constexpr int kMaxPrefetchBytes = 16 << 20;
inline constexpr int kIdsInFlight = 6;
inline constexpr int kMinWindow = 16;
inline constexpr int kMinBagCost = 4;
inline constexpr int kLaneRowsPerBlock = 6144;

TBE_HOST_DEVICE constexpr int OctetsPerLane(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 8 ? 2 : 1;
}

inline constexpr int kRowRegistersOfTwoOctets = 24;
inline constexpr int kRowRegistersOfOneOctet = 32;
inline constexpr int kUnalignedRowRegisters = 28;
TBE_HOST_DEVICE constexpr bool UsesTwoBatches(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 4;
}

inline constexpr int kSequenceBlocksPerSm = 8;
inline constexpr int kOctetsPerSequenceBlock = 1024;
inline constexpr int kSmallSequenceBlocksPerSm = 4;

inline constexpr int kSequenceRowRegisters = 16;
inline constexpr int kMaxOctetsInFlight = 8;

inline constexpr int kQuantizerOctetsPerLane = 4;

}  // namespace tbe::cuda::tuning
