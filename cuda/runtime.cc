#include "cuda/runtime.h"

#include <algorithm>
#include <utility>

#include "cuda/staging_kernels.h"
#include "nvtx3/nvToolsExt.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

class DeviceAllocator final : public Allocator {
 public:
  DeviceAllocator(int device, std::shared_ptr<Allocator> supplied)
      : device_(device), supplied_(std::move(supplied)) {}

  void* Allocate(int64_t bytes) override {
    const ScopedSetup setup(device_);
    if (!setup.status().ok()) return nullptr;
    if (supplied_ != nullptr) return supplied_->Allocate(bytes);
    void* data = nullptr;
    return ToStatus(cudaMalloc(&data, bytes), "allocate").ok() ? data : nullptr;
  }

  void Free(void* data, int64_t bytes) override {
    const ScopedSetup setup(device_);
    if (supplied_ != nullptr) {
      supplied_->Free(data, bytes);
    } else {
      cudaFree(data);
    }
  }

 private:
  int device_;
  std::shared_ptr<Allocator> supplied_;
};

class Pinned final : public Allocator {
 public:
  explicit Pinned(int device) : device_(device) {}

  void* Allocate(int64_t bytes) override {
    const ScopedSetup setup(device_);
    void* data = nullptr;
    const cudaError_t error =
        cudaHostAlloc(&data, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
    return ToStatus(error, "pin memory").ok() ? data : nullptr;
  }

  void Free(void* data, int64_t /*bytes*/) override {
    const ScopedSetup setup(device_);
    cudaFreeHost(data);
  }

 private:
  int device_;
};

absl::Status CheckUsable(int device) {
  int driver = 0;
  TBE_RETURN_IF_ERROR(ToStatus(cudaDriverGetVersion(&driver), "ask for the driver's version"));
  if (driver == 0) return absl::UnavailableError("no NVIDIA driver is installed");
  int count = 0;
  TBE_RETURN_IF_ERROR(ToStatus(cudaGetDeviceCount(&count), "list the GPUs"));
  if (device < 0 || device >= count) {
    return absl::UnavailableError(absl::StrCat("the machine has ", count, " GPUs"));
  }
  const ScopedSetup setup(device);
  TBE_RETURN_IF_ERROR(setup.status());
  for (const auto load :
       {LoadPooledKernels, LoadSequenceKernels, LoadRefreshKernels, LoadStagingKernels}) {
    if (const absl::Status loaded = ToStatus(load(), "load the kernels"); !loaded.ok()) {
      return Within(loaded, GpuName(device));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ToStatus(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("cannot ", action, ": ", cudaGetErrorString(error))};
}

std::string GpuName(int device) {
  cudaDeviceProp properties;
  const bool known = ToStatus(cudaGetDeviceProperties(&properties, device), "name the GPU").ok();
  return known ? properties.name : "unknown GPU";
}

ScopedDevice::ScopedDevice(int device) {
  int current = -1;
  error_ = cudaGetDevice(&current);
  if (error_ != cudaSuccess) return;
  // Even if it is current: a thread that has made no CUDA call yet is not attached to it.
  error_ = cudaSetDevice(device);
  if (current != device) restore_ = current;
}

ScopedDevice::~ScopedDevice() {
  if (restore_ >= 0) cudaSetDevice(restore_);
}

TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }
TraceRange::~TraceRange() { nvtxRangePop(); }

absl::StatusOr<OwnedEvent> NewEvent() {
  cudaEvent_t event = nullptr;
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event"));
  return OwnedEvent(event);
}

absl::StatusOr<OwnedStream> NewStream() {
  constexpr int kHighestPriority = -100;  // CUDA clamps it
  cudaStream_t stream = nullptr;
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, kHighestPriority),
               "create a stream"));
  return OwnedStream(stream);
}

absl::StatusOr<Gpu> Gpu::Open(int device, std::shared_ptr<Allocator> allocator) {
  if (const absl::Status usable = CheckUsable(device); !usable.ok()) {
    return absl::UnavailableError(
        absl::StrCat("GPU ", device, " is not usable: ", usable.message()));
  }
  const ScopedDevice current(device);
  Capacity capacity = {};
  TBE_RETURN_IF_ERROR(ToStatus(FindCapacity(device, capacity), "query the GPU"));
  return Gpu{device, capacity, KernelsCanOverlap(),
             std::make_shared<DeviceAllocator>(device, std::move(allocator))};
}

absl::StatusOr<Buffer> Gpu::Allocate(int64_t bytes) const {
  absl::StatusOr<Buffer> buffer = Buffer::Allocate(bytes, allocator);
  TBE_RETURN_IF_ERROR(Within(buffer.status(), "GPU ", device));
  return buffer;
}

absl::Status Gpu::Copy(void* to, const void* from, int64_t bytes, cudaStream_t stream) const {
  if (bytes < 0 || (bytes > 0 && (to == nullptr || from == nullptr))) {
    return InvalidArgument("cannot copy ", bytes, " bytes: a negative count or a null pointer");
  }
  if (bytes == 0) return absl::OkStatus();
  const ScopedSetup setup(device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy"));
  return ToStatus(cudaStreamSynchronize(stream), "finish a copy");
}

absl::Status Gpu::Zero(void* data, int64_t bytes) const {
  if (bytes == 0) return absl::OkStatus();
  const ScopedSetup setup(device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaMemsetAsync(data, 0, bytes, cudaStreamPerThread), "clear memory"));
  return ToStatus(cudaStreamSynchronize(cudaStreamPerThread), "finish clearing memory");
}

absl::Status Gpu::CheckReachable(const void* data, const char* name) const {
  cudaPointerAttributes attributes;
  TBE_RETURN_IF_ERROR(ToStatus(cudaPointerGetAttributes(&attributes, data), "locate a buffer"));
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != device) {
    return InvalidArgument("GPU ", device, " cannot reach ", name, ", in the memory of GPU ",
                           attributes.device);
  }
  if (attributes.type == cudaMemoryTypeUnregistered || attributes.devicePointer != data) {
    return InvalidArgument("GPU ", device, " cannot reach ", name,
                           ", in pageable host memory: use GPU memory or pinned memory");
  }
  return absl::OkStatus();
}

std::shared_ptr<Allocator> PinnedAllocator(int device) { return std::make_shared<Pinned>(device); }

absl::Status Reserve(Buffer& buffer, int64_t bytes, const std::shared_ptr<Allocator>& allocator) {
  if (buffer.size() >= bytes) return absl::OkStatus();
  const int64_t size = std::max(bytes + bytes / 8, buffer.size() + buffer.size() / 2);
  buffer = {};
  TBE_ASSIGN_OR_RETURN(buffer, Buffer::Allocate(size, allocator));
  return absl::OkStatus();
}

}  // namespace tbe::cuda
