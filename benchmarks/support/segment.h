// This header describes the rows that a lookup reads to the code that measures its floor, on either
// device.
#pragma once

#include <cstdint>

namespace tbe::bench {

// A Segment lists rows of one size that a lookup reads. peers/segments.py mirrors this struct.
struct Segment {
  // The rows have no padding. The memory around them must be readable out to 16-byte boundaries.
  const uint8_t* table;
  // These are the numbers of the rows. Null means consecutive rows, as in a call of Dequantize.
  const int32_t* rows;
  int32_t count;
  int32_t row_bytes;
};

}  // namespace tbe::bench
