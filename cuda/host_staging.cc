#include "cuda/host_staging.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "cuda/kernels/tuning.h"
#include "tbe/internal/lookup/request_arrays.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

absl::Status CheckOnHost(const void* data, const char* name) {
  cudaPointerAttributes attributes;
  TBE_RETURN_IF_ERROR(ToStatus(cudaPointerGetAttributes(&attributes, data), "locate a buffer"));
  if (attributes.type != cudaMemoryTypeDevice) return absl::OkStatus();
  return InvalidArgument(name, " must be in host memory, but is on GPU ", attributes.device);
}

}  // namespace

absl::Status CopyToRegion(const OutputRegion& to, const void* from, cudaStream_t stream) {
  const int64_t row_bytes = to.columns * to.element_bytes;
  const cudaError_t error =
      to.rows == 1 ? cudaMemcpyAsync(to.data, from, row_bytes, cudaMemcpyDefault, stream)
                   : cudaMemcpy2DAsync(to.data, int64_t{to.stride} * to.element_bytes, from,
                                       row_bytes, row_bytes, to.rows, cudaMemcpyDefault, stream);
  return ToStatus(error, "copy the output");
}

void HostStaging::Pack(uint8_t* to, const uint8_t* from, int64_t bytes) const {
  constexpr int64_t kStep = tuning::kPackBytesPerThread / 4;
  const auto workers = static_cast<int>(bytes / tuning::kPackBytesPerThread);
  if (executor_ == nullptr || workers < 2) {
    std::memcpy(to, from, bytes);
    return;
  }
  std::atomic<int64_t> next = 0;
  executor_->Run(std::min(workers, executor_->concurrency()), [&](int /*worker*/) {
    for (int64_t at = next.fetch_add(kStep); at < bytes; at = next.fetch_add(kStep)) {
      std::memcpy(to + at, from + at, std::min(kStep, bytes - at));
    }
  });
}

// Each copy to the GPU costs several microseconds. So the arrays are packed into pinned memory and
// go together, in pieces that let the packing of a large request overlap with its copy.
absl::Status HostStaging::SendRequest(const Gpu& gpu, Request& request, cudaStream_t stream) {
  const auto room = [](const IndexSpan& array) { return DivideUp(array.bytes(), 16) * 16; };
  int64_t bytes = 0;
  TBE_RETURN_IF_ERROR(ForEachArray(request, [&](const char* name, IndexSpan& array) {
    bytes += room(array);
    return array.size != 0 ? CheckOnHost(array.data, name) : absl::OkStatus();
  }));
  TBE_RETURN_IF_ERROR(Within(Reserve(request_, bytes, gpu.allocator), "GPU ", gpu.device));
  if (pinned_.size() < bytes) {
    TBE_RETURN_IF_ERROR(
        Within(Reserve(pinned_, bytes, PinnedAllocator(gpu.device)), "pinned memory"));
  }

  const int64_t piece = tuning::kStagingPieceBytes * (executor_ != nullptr ? 4 : 1);
  int64_t packed = 0;
  int64_t sent = 0;
  const auto send = [&](int64_t end) {
    const int64_t begin = std::exchange(sent, end);
    if (begin == end) return absl::OkStatus();
    return ToStatus(cudaMemcpyAsync(request_.data() + begin, pinned_.data() + begin, end - begin,
                                    cudaMemcpyHostToDevice, stream),
                    "copy the request");
  };
  TBE_RETURN_IF_ERROR(ForEachArray(request, [&](const char* /*name*/, IndexSpan& array) {
    for (int64_t at = 0; at < array.bytes(); at += piece) {
      if (packed + at - sent >= piece) TBE_RETURN_IF_ERROR(send(packed + at));
      Pack(pinned_.data() + packed + at, static_cast<const uint8_t*>(array.data) + at,
           std::min(piece, array.bytes() - at));
    }
    array.data = array.size != 0 ? request_.data() + packed : nullptr;
    packed += room(array);
    return absl::OkStatus();
  }));
  return send(packed);
}

absl::Status HostStaging::Send(const Gpu& gpu, CheckedLookup lookup, cudaStream_t stream, Run run) {
  absl::Status status = SendRequest(gpu, lookup.request, stream);
  if (status.ok()) status = run(lookup, stream);
  // Without a lookup after them, nothing else would wait for the copies.
  if (!status.ok()) status.Update(ToStatus(cudaStreamSynchronize(stream), "wait for the request"));
  return status;
}

absl::Status HostStaging::SendAndFetch(const Gpu& gpu, const CheckedLookup& on_host,
                                       bool may_write_part, Run run) {
  const OutputRegion& region = on_host.region;
  const int64_t row_bytes = region.columns * region.element_bytes;
  TBE_RETURN_IF_ERROR(
      Within(Reserve(output_, region.rows * row_bytes, gpu.allocator), "GPU ", gpu.device));

  // The copy of the output has no gaps between its rows, so those of the caller's stay untouched.
  CheckedLookup on_gpu = on_host;
  const bool has_gaps = region.stride != 0;
  on_gpu.out = {output_.data(), region.rows * region.columns, on_host.out.type,
                has_gaps ? region.columns : on_host.out.row_stride};
  on_gpu.region = {on_gpu.out.data, on_gpu.out.size, 1, 0, region.element_bytes, region.nan_bits};

  // The thread's own stream needs no owner, and does not spoil the captures of other threads.
  cudaStream_t stream = cudaStreamPerThread;
  absl::Status status;
  if (may_write_part && row_bytes != 0) {
    status =
        ToStatus(cudaMemcpyAsync(output_.data(), region.data, row_bytes, cudaMemcpyDefault, stream),
                 "copy the output");
  }
  if (status.ok()) status = Send(gpu, on_gpu, stream, run);
  if (status.ok() && on_gpu.out.size != 0) status = CopyToRegion(region, on_gpu.out.data, stream);
  status.Update(ToStatus(cudaStreamSynchronize(stream), "wait for the lookup"));
  return status;
}

}  // namespace tbe::cuda
