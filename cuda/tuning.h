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

TBE_HOST_DEVICE constexpr int PooledRowsPerBatch(RowFormat format, bool whole_octets) {
  const int bits = TraitsOf(format).bits;
  if (!whole_octets) return bits <= 8 ? 2 : 1;
  return bits <= 4 ? 4 : bits <= 8 ? 2 : 1;
}
TBE_HOST_DEVICE constexpr bool UsesTwoBatches(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 16;
}

inline constexpr int kSequenceBlocksPerSm = 10;
inline constexpr int kOctetsPerSequenceBlock = 1024;
inline constexpr int kSmallSequenceBlocksPerSm = 4;

TBE_HOST_DEVICE constexpr int SequenceOctetsInFlight(RowFormat format, bool whole_octets) {
  return whole_octets && TraitsOf(format).bits <= 16 ? 4 : 2;
}

}  // namespace tbe::cuda::tuning
