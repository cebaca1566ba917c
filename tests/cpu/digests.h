// Seeded lookups and the digests of their outputs. The digests pin the bits that tbe gives, the
// order of summation above all: a change that alters one breaks a promise to users.
//
// The inputs come from integer arithmetic alone, and nothing here links Abseil, so that the same
// cases run on any machine and in a cross-compiled program.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tbe/layout.h"

namespace tbe::test {

struct DigestCase {
  RowFormat format;
  int dim;
  int32_t longest_bag;
  uint64_t digest;
};

inline constexpr DigestCase kDigestCases[] = {
    {RowFormat::kInt2, 37, 8200, 0x444CA262B160DAF4},
    {RowFormat::kInt4, 37, 8200, 0x5649BB3420F9D4D8},
    {RowFormat::kInt8, 37, 8200, 0xB2468C6E0B1E7A75},
    {RowFormat::kInt8F32, 37, 8200, 0xAB2D9332BACE3825},
    {RowFormat::kFp8, 37, 8200, 0x9198E952D2144E75},
    {RowFormat::kFp16, 37, 8200, 0x04CF11729BC7028A},
    {RowFormat::kBf16, 37, 8200, 0x9FEDC171C1C03771},
    {RowFormat::kFp32, 37, 8200, 0x13AC23683B2B4B66},
    {RowFormat::kInt4, 160, 600, 0x7B6AF8F547770946},
    {RowFormat::kInt4, 2, 140'000, 0x18DB33CC231CF3D8},
};

// A lookup of one feature. The table is followed by room for reads in whole vectors.
struct DigestLookup {
  TableLayout table;
  std::vector<int32_t> ids;
  std::vector<int32_t> offsets;
  const float* weights;
  bool pooled;  // or a sequence
  bool mean;
  FloatType type;
};

// Runs the lookups of a case through `look_up`, which fills `out`, and digests their outputs.
uint64_t Digest(const DigestCase& digest_case,
                const std::function<void(const DigestLookup&, std::vector<uint8_t>& out)>& look_up);

}  // namespace tbe::test
