// The GPU's kernels read and write rows in octets, which are groups of eight consecutive elements.
// This file has the sizes that follow from that. It needs no CUDA, because rows that are meant for
// a GPU are also laid out by programs that have none.
#pragma once

#include "tbe/quant/format.h"

namespace tbe {

inline constexpr int kOctet = 8;

TBE_HOST_DEVICE constexpr int OctetCount(int dim) { return (dim + kOctet - 1) / kOctet; }
TBE_HOST_DEVICE constexpr int OctetBytes(RowFormat format) { return TraitsOf(format).bits; }

// The widest load of an octet. A header keeps the codes of an integer row to 4 bytes.
TBE_HOST_DEVICE constexpr int LoadAlignment(RowFormat format) {
  return IsInteger(format) ? 4 : OctetBytes(format) < 16 ? OctetBytes(format) : 16;
}

// The least stride at which a table HasWholeOctets.
constexpr int WholeOctetStride(RowFormat format, int dim) {
  const int alignment = LoadAlignment(format);
  return (RowBytes(format, OctetCount(dim) * kOctet) + alignment - 1) / alignment * alignment;
}

}  // namespace tbe
