// The min/max quantizer on a GPU, for floats that are there already. It makes the CPU's bytes. This
// header needs no CUDA Toolkit, and in a build without one, everything here returns Unavailable.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/engine.h"
#include "tbe/quant/quantize.h"

namespace tbe {

struct GpuQuantizeOptions {
  RowFormat format = RowFormat::kInt4;
  int stride = 0;  // bytes from a packed row to the next, or 0 for no padding
  int device = 0;
  Stream stream = nullptr;                         // the work follows what is queued there
  std::shared_ptr<Allocator> allocator = nullptr;  // see CudaOptions
};

// Both block until the rows are written, and any number of calls may run at once. The caller owns
// `floats` and `out`, which the GPU must be able to reach; `floats` is aligned to its elements.
// They refuse what QuantizeRows and QuantizeTable do, in the same words, and `out` is then
// unspecified.
absl::Status QuantizeRowsOnGpu(const FloatRows& floats, uint8_t* out,
                               const GpuQuantizeOptions& options = {});

// The table owns its rows, which are on the GPU.
absl::StatusOr<Table> QuantizeTableOnGpu(absl::string_view name, const FloatRows& floats,
                                         const GpuQuantizeOptions& options = {});

}  // namespace tbe
