// The row quantizer: floats to packed rows, on the calling thread. For whole tables and for
// threads, see tbe/file/quantize_table.h.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/quant/format.h"

namespace tbe {

// A matrix in the caller's memory, at any address. The elements of a row are adjacent.
struct FloatRows {
  const void* data = nullptr;
  int64_t rows = 0;
  int dim = 0;
  FloatType type = FloatType::kF32;
  int64_t row_stride = 0;  // elements from a row to the next, or 0 for `dim`

  int64_t stride_bytes() const { return (row_stride == 0 ? dim : row_stride) * SizeOf(type); }

  FloatRows Slice(int64_t first, int64_t count) const {
    return {static_cast<const uint8_t*>(data) + first * stride_bytes(), count, dim, type,
            row_stride};
  }
};

enum class QuantizeMethod : uint8_t {
  kMinMax,  // the bytes that FBGEMM and PyTorch make, unless a row's fp16 scale rounds to 0
  // Looks for the scale and bias of least squared error, and never does worse on a row than
  // kMinMax. It concerns int2, int4 and int8; the other formats are as with kMinMax.
  kSearch,
};

struct RowEncoding {
  RowFormat format = RowFormat::kInt4;
  QuantizeMethod method = QuantizeMethod::kMinMax;
  int stride = 0;  // bytes from a packed row to the next, or 0 for no padding
};

// What quantizing has cost. A relative error is the norm of the difference over that of the input.
struct QuantizationError {
  double squared_error = 0;
  double squared_norm = 0;
  int64_t worst_row = -1;  // the first of greatest relative error, or -1 if all are exact
  double worst_row_error = 0;

  double relative() const;
  void Add(const QuantizationError& other);
};

// Checks all that QuantizeRows does, short of reading the floats.
absl::Status CheckQuantizable(const FloatRows& floats, const RowEncoding& encoding);

// Writes `floats.rows` packed rows to `out`, with zeros in spare bits and padding. The bytes
// depend neither on the processor nor on its rounding and flush-to-zero modes.
//
// Refuses the first row that has a NaN or an infinity, or that the format cannot hold; `out` is
// then unspecified. It also refuses a batch whose values are too small for the format, if that
// would lose most of its rows and at least 64. Rows are numbered from `first_row`, in the message
// and in `error`, to which they are added if it is given. Any number of calls may run at once.
absl::Status QuantizeRows(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out,
                          int64_t first_row = 0, QuantizationError* error = nullptr);

}  // namespace tbe
