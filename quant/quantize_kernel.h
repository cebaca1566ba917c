// The vectorized part of QuantizeRows, compiled for several instruction sets.
#pragma once

#include <cstdint>
#include <optional>

#include "quant/census.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// Checked arguments, with the encoding's stride filled in.
struct QuantizeJob {
  FloatRows floats;
  RowEncoding encoding;
  uint8_t* out;
  int64_t first_row;
  QuantizationError* error;  // may be null
  RowCensus* census;
};

struct RefusedRow {
  int64_t row;
  float lo;
  float hi;
};

// Call it under ScopedIeeeFloats.
std::optional<RefusedRow> RunQuantizeKernel(const QuantizeJob& job);

}  // namespace tbe
