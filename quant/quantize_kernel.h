// This file declares the inner loop of the CPU's quantizer, which is compiled for several
// instruction sets.
#pragma once

#include <cstdint>

#include "quant/census.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// A QuantizeJob holds the arguments of QuantizePiece after they have been checked. The encoding's
// stride is never 0 here.
struct QuantizeJob {
  FloatRows floats;
  RowEncoding encoding;
  uint8_t* out;
  int64_t first_row;
  QuantizationError* error;  // may be null
  RowCensus* census;
};

// Quantizes the job's rows, and stops at the first that does not fit the format. The caller must
// hold a ScopedIeeeFloats.
absl::Status RunQuantizeKernel(const QuantizeJob& job);

}  // namespace tbe
