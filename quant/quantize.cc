// This file checks the arguments of the row quantizer and words its errors. The inner loop is in
// quantize_kernel.cc.
#include "tbe/quant/quantize.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "quant/census.h"
#include "quant/float_env.h"
#include "quant/quantize_kernel.h"
#include "quant/recipe.h"

namespace tbe {
namespace {

template <typename... Pieces>
absl::Status Refuse(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

}  // namespace

double QuantizationError::relative() const {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_norm);
}

void QuantizationError::Add(const QuantizationError& other) {
  squared_error += other.squared_error;
  squared_norm += other.squared_norm;
  if (other.worst_row_error > worst_row_error ||
      (other.worst_row_error == worst_row_error && other.worst_row < worst_row)) {
    worst_row = other.worst_row;
    worst_row_error = other.worst_row_error;
  }
}

absl::Status CheckQuantizable(const FloatRows& floats, const RowEncoding& encoding) {
  constexpr int64_t kMaxRowStride = int64_t{1} << 28;
  if (TraitsOf(encoding.format).bits == 0) return Refuse("unknown row format");
  if (encoding.method > QuantizeMethod::kSearch) return Refuse("unknown method");
  if (TraitsOf(floats.type).bytes == 0) return Refuse("unknown type of floats");
  if (static_cast<size_t>(floats.type) >= std::size(kQuantizableTypes)) {
    return Refuse(TraitsOf(floats.type).name, " is only a type of output, and cannot be quantized");
  }
  if (floats.dim < 1 || floats.dim > kMaxDim) {
    return Refuse("dim ", floats.dim, " is outside 1 to ", kMaxDim);
  }
  if (floats.rows < 0) return Refuse("a row count of ", floats.rows, " is negative");
  if (floats.rows != 0 && floats.data == nullptr) return Refuse("the floats are null");
  if (floats.row_stride != 0 &&
      (floats.row_stride < floats.dim || floats.row_stride > kMaxRowStride)) {
    return Refuse("the floats' row stride, ", floats.row_stride, ", is outside ", floats.dim,
                  " (the dim) to ", kMaxRowStride);
  }
  const int row_bytes = RowBytes(encoding.format, floats.dim);
  if (encoding.stride != 0 && encoding.stride < row_bytes) {
    return Refuse("a stride of ", encoding.stride, " bytes is less than a row's ", row_bytes);
  }
  return absl::OkStatus();
}

absl::Status QuantizePiece(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out,
                           int64_t first_row, QuantizationError* error, RowCensus& census) {
  if (absl::Status status = CheckQuantizable(floats, encoding); !status.ok()) return status;
  if (floats.rows != 0 && out == nullptr) return Refuse("the output is null");
  QuantizeJob job = {floats, encoding, out, first_row, error, &census};
  if (encoding.stride == 0) job.encoding.stride = RowBytes(encoding.format, floats.dim);
  const ScopedIeeeFloats ieee;
  return RunQuantizeKernel(job);
}

absl::Status QuantizeRows(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out,
                          int64_t first_row, QuantizationError* error) {
  RowCensus census;
  const absl::Status status = QuantizePiece(floats, encoding, out, first_row, error, census);
  return status.ok() ? CheckBatchSurvives(encoding.format, census) : status;
}

absl::Status QuantizeUpdate(const FloatRows& floats, const RowEncoding& encoding, uint8_t* out) {
  RowCensus census;
  const absl::Status status = QuantizePiece(floats, encoding, out, 0, nullptr, census);
  census[RowFate::kVanished] = 0;
  return status.ok() ? CheckBatchSurvives(encoding.format, census) : status;
}

absl::Status RefuseRow(RowFormat format, int64_t row, float lo, float hi) {
  if (std::isnan(lo) || std::isnan(hi)) return Refuse("row ", row, " has a NaN");
  if (std::isinf(lo) || std::isinf(hi)) return Refuse("row ", row, " has an infinity");
  return Refuse("row ", row, " runs from ", lo, " to ", hi, ", which ", TraitsOf(format).name,
                " cannot hold: ", LimitsOf(format).message);
}

}  // namespace tbe
