#include "tbe/cuda/quantize.h"

#include <string>
#include <vector>

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/quantize_rows.h"
#include "cuda/runtime.h"
#include "quant/census.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

using cuda::ToStatus;

RowEncoding EncodingOf(const GpuQuantizeOptions& options) {
  return {options.format, QuantizeMethod::kMinMax, options.stride};
}

int StrideOf(const FloatRows& floats, const GpuQuantizeOptions& options) {
  return options.stride != 0 ? options.stride : RowBytes(options.format, floats.dim);
}

// The GPU tells only which row it refuses. The CPU, given that row, has the words.
absl::Status ExplainRefusal(const cuda::Gpu& gpu, const FloatRows& floats, RowFormat format,
                            int64_t row) {
  std::vector<uint8_t> values(static_cast<size_t>(floats.dim) * SizeOf(floats.type));
  TBE_RETURN_IF_ERROR(
      gpu.Copy(values.data(), floats.Slice(row, 1).data, static_cast<int64_t>(values.size())));
  std::vector<uint8_t> packed(RowBytes(format, floats.dim));
  TBE_RETURN_IF_ERROR(
      QuantizeRows({values.data(), 1, floats.dim, floats.type}, {format}, packed.data(), row));
  return absl::AbortedError(absl::StrCat("row ", row, " changed while it was being quantized"));
}

// Copies what a kernel has left at `from`, and waits for the stream even if the launch has failed.
absl::Status AwaitResult(cudaError_t launch, void* to, const void* from, size_t bytes,
                         Stream stream) {
  absl::Status status = ToStatus(launch, "launch the quantizer");
  status.Update(ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream),
                         "read the quantizer's verdict"));
  status.Update(ToStatus(cudaStreamSynchronize(stream), "wait for the quantizer"));
  return status;
}

// `check_survival` is CheckTableSurvives or CheckBatchSurvives.
absl::Status Quantize(const cuda::Gpu& gpu, const FloatRows& floats, uint8_t* out,
                      const GpuQuantizeOptions& options,
                      absl::Status (*check_survival)(RowFormat, const RowCensus&)) {
  if (floats.rows == 0) return absl::OkStatus();
  if (reinterpret_cast<uintptr_t>(floats.data) % SizeOf(floats.type) != 0) {
    return InvalidArgument("the floats are not aligned to their elements");
  }
  const cuda::ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_RETURN_IF_ERROR(gpu.CheckReachable(floats.data, "the floats"));
  TBE_RETURN_IF_ERROR(gpu.CheckReachable(out, "the output"));

  TBE_ASSIGN_OR_RETURN(const Buffer verdict, gpu.Allocate(sizeof(RowCensus::counts)));
  const cuda::QuantizeParams call = {static_cast<const uint8_t*>(floats.data),
                                     floats.stride_bytes(),
                                     floats.rows,
                                     floats.dim,
                                     floats.type,
                                     options.format,
                                     out,
                                     StrideOf(floats, options),
                                     reinterpret_cast<uint64_t*>(verdict.data())};
  uint64_t refused = 0;
  TBE_RETURN_IF_ERROR(AwaitResult(cuda::LaunchQuantize(call, options.stream), &refused,
                                  verdict.data(), sizeof(refused), options.stream));
  if (refused < static_cast<uint64_t>(floats.rows)) {
    return ExplainRefusal(gpu, floats, options.format, static_cast<int64_t>(refused));
  }
  if (refused != cuda::kSomeRowIsTiny) return absl::OkStatus();

  RowCensus census;
  auto* counts = reinterpret_cast<int64_t*>(verdict.data());
  TBE_RETURN_IF_ERROR(AwaitResult(cuda::LaunchCountRowFates(call, counts, options.stream),
                                  census.counts.data(), counts, sizeof(census.counts),
                                  options.stream));
  return check_survival(options.format, census);
}

absl::StatusOr<Table> NewTable(const FloatRows& floats, const GpuQuantizeOptions& options) {
  TBE_RETURN_IF_ERROR(CheckQuantizable(floats, EncodingOf(options)));
  TableLayout layout = {nullptr, floats.rows, floats.dim, StrideOf(floats, options),
                        options.format};
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  TBE_ASSIGN_OR_RETURN(const cuda::Gpu gpu, cuda::Gpu::Open(options.device, options.allocator));
  TBE_ASSIGN_OR_RETURN(const Buffer rows, gpu.Allocate(layout.bytes()));
  TBE_RETURN_IF_ERROR(Quantize(gpu, floats, rows.data(), options, CheckTableSurvives));
  layout.data = rows.data();
  return Table{{}, layout, rows.owner(), gpu.device, {std::make_shared<WriteLock>()}};
}

}  // namespace

absl::Status QuantizeRowsOnGpu(const FloatRows& floats, uint8_t* out,
                               const GpuQuantizeOptions& options) {
  TBE_RETURN_IF_ERROR(CheckQuantizable(floats, EncodingOf(options)));
  TBE_ASSIGN_OR_RETURN(const cuda::Gpu gpu, cuda::Gpu::Open(options.device, options.allocator));
  return Quantize(gpu, floats, out, options, CheckBatchSurvives);
}

absl::StatusOr<Table> QuantizeTableOnGpu(absl::string_view name, const FloatRows& floats,
                                         const GpuQuantizeOptions& options) {
  TBE_ASSIGN_OR_RETURN(Table table, Within(NewTable(floats, options), "table ", Quoted(name)));
  table.name = std::string(name);
  return table;
}

}  // namespace tbe
