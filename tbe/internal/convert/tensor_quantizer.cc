#include "tbe/internal/convert/tensor_quantizer.h"

#include <cmath>
#include <optional>
#include <vector>

#include "absl/base/attributes.h"
#include "quant/float_env.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// Rounds `values.size()` doubles to floats, and counts in `underflows` those that become 0. Returns
// the index of a finite one that no float holds, if there is one. Call it under ScopedIeeeFloats.
ABSL_ATTRIBUTE_NOINLINE std::optional<int64_t> Narrow(const double* doubles,
                                                      std::vector<float>& values,
                                                      int64_t& underflows) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(doubles[i]);
    if (std::isinf(values[i]) && std::isfinite(doubles[i])) return i;
    if (values[i] == 0 && doubles[i] != 0) ++underflows;
  }
  return std::nullopt;
}

}  // namespace

absl::Status ReadFloatRows(const CheckpointTensor& tensor, int64_t first, int64_t count,
                           int64_t& underflows,
                           absl::FunctionRef<absl::Status(int64_t, const FloatRows&)> take) {
  const std::optional<FloatType> type = FloatTypeOf(tensor.dtype);
  const auto dim = static_cast<int>(tensor.shape[1]);
  std::vector<float> narrowed;
  return tensor.ReadRows(first, count, [&](int64_t row, int64_t rows, const uint8_t* stored) {
    if (type) return take(row, {stored, rows, dim, *type});
    narrowed.resize(rows * dim);
    const auto* doubles = reinterpret_cast<const double*>(stored);
    const ScopedIeeeFloats ieee;
    if (const std::optional<int64_t> at = Narrow(doubles, narrowed, underflows)) {
      return InvalidArgument("row ", row + *at / dim, " has ", doubles[*at],
                             ", which no format can hold: fp32 ends at 3.4e38");
    }
    return take(row, {narrowed.data(), rows, dim});
  });
}

absl::Status TensorQuantizer::Fill(int64_t first, int64_t count, uint8_t* out) {
  QuantizationError error;
  RowCensus census;
  int64_t underflows = 0;
  TBE_RETURN_IF_ERROR(
      ReadFloatRows(tensor_, first, count, underflows, [&](int64_t row, const FloatRows& floats) {
        uint8_t* to = out + (row - first) * RowBytes(encoding_.format, floats.dim);
        return QuantizePiece(floats, encoding_, to, row, &error, census);
      }));
  const std::lock_guard lock(mutex_);
  error_.Add(error);
  census_.Add(census);
  underflows_ += underflows;
  rows_done_ += count;
  if (rows_done_ < tensor_.shape[0]) return absl::OkStatus();
  if (underflows_ != 0 && census_[RowFate::kZero] == rows_done_) {
    return InvalidArgument("the values are too small for fp32, and so for every format");
  }
  return CheckTableSurvives(encoding_.format, census_);
}

}  // namespace tbe
