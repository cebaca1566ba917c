// These functions quantize floats that are already in GPU memory, without bringing them to the
// host. They use the min/max method (tbe/quant/quantize.h), and make the same bytes as the CPU
// does.
//
// This header needs no CUDA Toolkit. In a build without one, or a program that does not link
// //:cuda, both functions return Unavailable.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tbe/engine.h"
#include "tbe/quant/quantize.h"

namespace tbe {

// GpuQuantizeOptions says how the rows are stored, and where the work runs.
struct GpuQuantizeOptions {
  RowFormat format = RowFormat::kInt4;

  // This is the distance in bytes from one packed row to the next. 0 means that rows have no
  // padding.
  int stride = 0;

  // This is CUDA's number for the GPU.
  int device = 0;

  // The work runs after all that is already queued on this stream.
  Stream stream = nullptr;

  // This supplies GPU memory. Null means cudaMalloc.
  std::shared_ptr<Allocator> allocator = nullptr;
};

// Writes the packed rows to `out`, and blocks until that is done. Any number of calls may run at
// once. The caller owns `floats` and `out`, which must be in the memory of this GPU or in pinned
// host memory. The floats must be aligned to their elements.
//
// It refuses what QuantizeRows (tbe/quant/quantize.h) refuses, such as a NaN, with the same
// messages. The contents of `out` are then unspecified.
absl::Status QuantizeRowsOnGpu(const FloatRows& floats, uint8_t* out,
                               const GpuQuantizeOptions& options = {});

// Does the same, but returns a table that owns its rows, which are on the GPU. It refuses what
// QuantizeTable (tbe/file/quantize_table.h) refuses.
absl::StatusOr<Table> QuantizeTableOnGpu(absl::string_view name, const FloatRows& floats,
                                         const GpuQuantizeOptions& options = {});

}  // namespace tbe
