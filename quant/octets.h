// The GPU's kernels read and write rows in octets, which are groups of eight consecutive elements.
// This file has the sizes that follow from that. It needs no CUDA, because rows that are meant for
// a GPU are also laid out by programs that have none.
#pragma once

#include "tbe/quant/format.h"

namespace tbe {

inline constexpr int kOctet = 8;

TBE_HOST_DEVICE constexpr int OctetCount(int dim) { return (dim + kOctet - 1) / kOctet; }
TBE_HOST_DEVICE constexpr int OctetBytes(RowFormat format) { return TraitsOf(format).bits; }

// Returns the width in bytes of the loads that read an octet, and so the alignment that a row
// needs. The elements that follow a header are aligned to only 4 bytes.
TBE_HOST_DEVICE constexpr int LoadAlignment(RowFormat format) {
  return TraitsOf(format).header_bytes != 0 ? 4 : OctetBytes(format) < 16 ? OctetBytes(format) : 16;
}

// Returns the least stride at which every octet of a row, even the last, can be read with aligned
// loads that stay inside the row.
constexpr int WholeOctetStride(RowFormat format, int dim) {
  const int alignment = LoadAlignment(format);
  return (RowBytes(format, OctetCount(dim) * kOctet) + alignment - 1) / alignment * alignment;
}

}  // namespace tbe
