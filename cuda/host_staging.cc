#include "cuda/host_staging.h"

#include "tbe/status_macros.h"

namespace tbe::cuda {

absl::Status HostStaging::LookUp(const Gpu& gpu, const CheckedLookup& on_host, bool may_write_part,
                                 Run run) {
  const ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  const Request& request = on_host.request;
  const OutputRegion& region = on_host.region;
  const int64_t row_bytes = region.columns * region.element_bytes;
  const int64_t weight_bytes =
      request.weights != nullptr ? request.indices.size * int64_t{sizeof(float)} : 0;
  uint8_t *out = nullptr, *indices = nullptr, *bags = nullptr, *weights = nullptr;
  TBE_RETURN_IF_ERROR(Within(Partition(memory_,
                                       {{out, region.rows * row_bytes},
                                        {indices, request.indices.bytes()},
                                        {bags, request.offsets.bytes() + request.lengths.bytes()},
                                        {weights, weight_bytes}},
                                       gpu.allocator),
                             "GPU ", gpu.device));

  // The thread's own stream needs no owner, and does not spoil the captures of other threads.
  cudaStream_t stream = cudaStreamPerThread;
  absl::Status status;
  const auto send = [&](void* to, const void* from, int64_t bytes) -> void* {
    if (bytes == 0) return nullptr;
    status.Update(
        ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy the request"));
    return to;
  };
  CheckedLookup on_gpu = on_host;
  on_gpu.request.indices.data = send(indices, request.indices.data, request.indices.bytes());
  on_gpu.request.offsets.data = send(bags, request.offsets.data, request.offsets.bytes());
  on_gpu.request.lengths.data = send(bags, request.lengths.data, request.lengths.bytes());
  on_gpu.request.weights = static_cast<float*>(send(weights, request.weights, weight_bytes));
  if (may_write_part) send(out, region.data, row_bytes);

  // The copy of the output has no gaps between its rows, so those of the caller's stay untouched.
  const bool has_gaps = region.stride != 0;
  on_gpu.out = {out, region.rows * region.columns, on_host.out.type,
                has_gaps ? region.columns : on_host.out.row_stride};
  on_gpu.region = {on_gpu.out.data, on_gpu.out.size, 1, 0, region.element_bytes, region.nan_bits};
  if (status.ok()) status = run(on_gpu, stream);
  if (status.ok() && on_gpu.out.size != 0) {
    const cudaError_t error =
        region.rows == 1
            ? cudaMemcpyAsync(region.data, on_gpu.out.data, row_bytes, cudaMemcpyDefault, stream)
            : cudaMemcpy2DAsync(region.data, int64_t{region.stride} * region.element_bytes,
                                on_gpu.out.data, row_bytes, row_bytes, region.rows,
                                cudaMemcpyDefault, stream);
    status = ToStatus(error, "copy the output");
  }
  status.Update(ToStatus(cudaStreamSynchronize(stream), "wait for the lookup"));
  return status;
}

}  // namespace tbe::cuda
