// This file has the row quantizer, which turns rows of floats into packed rows of a RowFormat. It
// runs on the calling thread. To quantize a whole table, or to use several threads, see
// tbe/file/quantize_table.h.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "tbe/quant/format.h"

namespace tbe {

// FloatRows is a view of a matrix of floats, which is the quantizer's input. The caller owns the
// memory, which may begin at any address. The elements of a row are adjacent.
struct FloatRows {
  const void* data = nullptr;
  int64_t rows = 0;
  int dim = 0;
  FloatType type = FloatType::kF32;
  int64_t row_stride = 0;  // elements from a row to the next, or 0 for `dim`

  int64_t stride_bytes() const { return (row_stride == 0 ? dim : row_stride) * SizeOf(type); }

  // Returns a view of `count` rows from row `first` on. It does not check the range.
  FloatRows Slice(int64_t first, int64_t count) const {
    return {static_cast<const uint8_t*>(data) + first * stride_bytes(), count, dim, type,
            row_stride};
  }
};

// A QuantizeMethod says how the scale and the bias of an integer row are chosen.
enum class QuantizeMethod : uint8_t {
  // The codes span the row from its least element to its greatest. This gives the same codes,
  // scales and biases as FBGEMM and PyTorch, except in a row whose fp16 scale would round to 0.
  // PyTorch puts the scale and bias at the end of a row, though, and tbe at its start.
  kMinMax,
  // The quantizer searches for the scale and the bias with the least squared error. This is slower,
  // but no row comes out worse than with kMinMax. It applies to int2, int4 and int8, and the other
  // formats are quantized as with kMinMax.
  kSearch,
};

// A RowEncoding says which bytes the quantizer makes.
struct RowEncoding {
  RowFormat format = RowFormat::kInt4;
  QuantizeMethod method = QuantizeMethod::kMinMax;
  int stride = 0;  // bytes from a packed row to the next, or 0 for no padding
};

// A QuantizationError measures how far the quantized rows are from the input. The relative error of
// some rows is the norm of their difference from the input, divided by the norm of the input.
struct QuantizationError {
  double squared_error = 0;
  double squared_norm = 0;
  // This is the first row with the greatest relative error, or -1 if all the rows are exact.
  int64_t worst_row = -1;
  double worst_row_error = 0;

  // Returns the relative error of all the rows together.
  double relative() const;
  // Includes the rows that `other` has measured.
  void Add(const QuantizationError& other);
};

// Makes those checks of QuantizeRows that need no look at the floats' values. It returns
// InvalidArgument for an unknown format, method or type, a size or stride that is out of range, or
// null data.
absl::Status CheckQuantizable(const FloatRows& floats, const RowEncoding& encoding);

// Writes `floats.rows` packed rows to `out`, which the caller owns and which must have room for
// that many strides. Spare bits and padding are set to zero. The bytes depend neither on the
// processor nor on its rounding and flush-to-zero modes. Any number of calls may run at once, as
// long as they do not share `out` or `error`.
//
// If `error` is not null, the error of these rows is added to it. There and in messages, the rows
// are numbered from `first_row`.
//
// It returns InvalidArgument, and leaves `out` unspecified, if a row has a NaN, an infinity or a
// value that the format cannot hold. It does the same if the values are so small that the format
// would lose most of the rows, and at least 64 of them. A row is lost if all its elements are tiny
// and its relative error is more than a half. docs/quantizing.md has the exact rule.
absl::Status QuantizeRows(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out,
                          int64_t first_row = 0, QuantizationError* error = nullptr);

}  // namespace tbe
