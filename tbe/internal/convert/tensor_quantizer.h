// This file declares how the floats of a checkpoint's tensor are read and quantized, some rows at a
// time.
#pragma once

#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "quant/census.h"
#include "tbe/internal/convert/checkpoint_tensor.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// Does the same as CheckpointTensor::ReadRows for a matrix of F64, F32, F16 or BF16, and passes the
// rows to `take` as the quantizer takes them. It rounds F64 to F32, refuses a value that is too
// large for that, and counts in `underflows` those that become 0.
absl::Status ReadFloatRows(
    const CheckpointTensor& tensor, int64_t first, int64_t count, int64_t& underflows,
    absl::FunctionRef<absl::Status(int64_t first, const FloatRows& floats)> take);

// A TensorQuantizer quantizes one tensor, which must outlive it. Any number of threads may call
// Fill at once.
class TensorQuantizer {
 public:
  TensorQuantizer(const CheckpointTensor& tensor, RowFormat format, QuantizeMethod method)
      : tensor_(tensor), encoding_{format, method} {}

  // Quantizes `count` rows, from row `first` on, into `out`, without padding. The call that
  // completes the table also checks that the format has not lost most of its rows.
  absl::Status Fill(int64_t first, int64_t count, uint8_t* out);

  // This may be called only after every call of Fill has returned.
  const QuantizationError& error() const { return error_; }

 private:
  const CheckpointTensor& tensor_;
  const RowEncoding encoding_;
  std::mutex mutex_;  // It guards all that follows.
  QuantizationError error_;
  RowCensus census_;
  int64_t underflows_ = 0;
  int64_t rows_done_ = 0;
};

}  // namespace tbe
