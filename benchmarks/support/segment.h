#pragma once

#include <cstdint>

namespace tbe::bench {

// Rows of one size that a lookup reads, in the form in which a floor gathers them.
// peers/segments.py mirrors this struct.
struct Segment {
  const uint8_t* table;  // unpadded rows, readable to the 16-byte boundaries around them
  const int32_t* rows;   // null for rows to dequantize, which follow one another
  int32_t count;
  int32_t row_bytes;
};

}  // namespace tbe::bench
