#include "cuda/runtime.h"

#include <cuda.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

#include "cuda/offload/fetch_kernels.h"
#include "nvtx3/nvToolsExt.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// These are the calls of the driver that the runtime lacks. The runtime finds them, so that the
// library need not link the driver.
class Driver {
 public:
  static Driver& Get() {
    static Driver driver;
    return driver;
  }

  // Returns null if the GPU cannot be used. The context is retained for the life of the process.
  CUcontext PrimaryContext(int device) {
    if (!is_whole_ || static_cast<size_t>(device) >= primaries_.size()) return nullptr;
    CUcontext primary = primaries_[device];
    if (primary == nullptr && retain_primary_(&primary, device) == CUDA_SUCCESS) {
      primaries_[device] = primary;
    }
    return primary;
  }

  decltype(&cuCtxGetCurrent) get_current = nullptr;
  decltype(&cuCtxSetCurrent) set_current = nullptr;
  decltype(&cuStreamWaitValue32) wait_value = nullptr;

 private:
  template <typename Function>
  static bool Find(const char* name, Function*& function) {
    void* found = nullptr;
#if CUDART_VERSION >= 13000
    cudaGetDriverEntryPointByVersion(name, &found, CUDA_VERSION / 1000 * 1000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(name, &found, cudaEnableDefault);
#endif
    function = reinterpret_cast<Function*>(found);
    return found != nullptr;
  }

  decltype(&cuDevicePrimaryCtxRetain) retain_primary_ = nullptr;
  const bool is_whole_ =
      Find("cuCtxGetCurrent", get_current) && Find("cuCtxSetCurrent", set_current) &&
      Find("cuStreamWaitValue32", wait_value) && Find("cuDevicePrimaryCtxRetain", retain_primary_);
  std::array<std::atomic<CUcontext>, 256> primaries_ = {};
};

Destroy OnCurrentGpu() {
  Destroy destroy;
  cudaGetDevice(&destroy.device);
  return destroy;
}

// This asks Linux, with no risk of a signal: a write() from memory that cannot be read just fails.
bool HostCanRead(const void* data) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return true;
  const bool can_read = write(ends[1], data, 1) == 1 || errno != EFAULT;
  close(ends[0]);
  close(ends[1]);
  return can_read;
}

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
  TBE_RETURN_IF_ERROR(ToStatus(cudaInitDevice(device, 0, 0), "start the GPU"));
  const ScopedSetup setup(device);
  TBE_RETURN_IF_ERROR(setup.status());
  for (const auto load : {LoadPooledKernels, LoadSequenceKernels, LoadRefreshKernels,
                          LoadScanKernels, LoadFetchKernels, LoadDeliverKernel}) {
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

// cudaSetDevice would not do here. It cannot put back a green context or none, and it creates a
// context on whichever GPU it is told to go back to.
ScopedDevice::ScopedDevice(int device) {
  CUcontext primary = Driver::Get().PrimaryContext(device);
  CUcontext current = nullptr;
  if (primary == nullptr || Driver::Get().get_current(&current) != CUDA_SUCCESS) {
    error_ = cudaErrorInitializationError;
  } else if (current != primary) {
    restore_ = current;
    if (Driver::Get().set_current(primary) != CUDA_SUCCESS) error_ = cudaErrorInitializationError;
  }
}

ScopedDevice::~ScopedDevice() {
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the constructor has called it already.
  if (restore_) Driver::Get().set_current(*restore_);
}

void Destroy::operator()(cudaEvent_t event) const {
  const ScopedDevice current(device);
  cudaEventDestroy(event);
}

void Destroy::operator()(cudaStream_t stream) const {
  const ScopedDevice current(device);
  cudaStreamDestroy(stream);
}

TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }
TraceRange::~TraceRange() { nvtxRangePop(); }

absl::StatusOr<OwnedEvent> NewEvent() {
  cudaEvent_t event = nullptr;
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event"));
  return OwnedEvent(event, OnCurrentGpu());
}

absl::StatusOr<OwnedStream> NewStream() {
  constexpr int kHighestPriority = -100;  // CUDA clamps it
  cudaStream_t stream = nullptr;
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, kHighestPriority),
               "create a stream"));
  return OwnedStream(stream, OnCurrentGpu());
}

absl::Status WaitForValue(cudaStream_t stream, const void* word, uint32_t least) {
  const auto wait_value = Driver::Get().wait_value;
  if (wait_value == nullptr) return absl::InternalError("the driver lacks cuStreamWaitValue32");
  const CUresult result =
      wait_value(stream, reinterpret_cast<CUdeviceptr>(word), least, CU_STREAM_WAIT_VALUE_GEQ);
  // The runtime's codes of errors are the driver's.
  return ToStatus(static_cast<cudaError_t>(result), "make the stream wait for the host");
}

absl::StatusOr<Gpu> Gpu::Open(int device, const std::shared_ptr<Allocator>& allocator) {
  if (const absl::Status usable = CheckUsable(device); !usable.ok()) {
    return absl::UnavailableError(
        absl::StrCat("GPU ", device, " is not usable: ", usable.message()));
  }
  const ScopedDevice current(device);
  Occupancy occupancy = {};
  TBE_RETURN_IF_ERROR(ToStatus(FindOccupancy(device, occupancy), "query the GPU"));
  return Gpu{device, occupancy, KernelsCanOverlap(),
             std::make_shared<DeviceAllocator>(device, allocator)};
}

absl::StatusOr<Buffer> Gpu::Allocate(int64_t bytes) const {
  return Within(Buffer::Allocate(bytes, allocator), "GPU ", device);
}

absl::Status Gpu::Copy(void* to, const void* from, int64_t bytes, cudaStream_t stream) const {
  if (bytes == 0) return absl::OkStatus();
  const ScopedSetup setup(device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_RETURN_IF_ERROR(
      ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy"));
  return ToStatus(cudaStreamSynchronize(stream), "finish a copy");
}

absl::Status Gpu::Zero(void* data, int64_t bytes, cudaStream_t stream) const {
  if (bytes == 0) return absl::OkStatus();
  const ScopedSetup setup(device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_RETURN_IF_ERROR(ToStatus(cudaMemsetAsync(data, 0, bytes, stream), "clear memory"));
  return ToStatus(cudaStreamSynchronize(stream), "finish clearing memory");
}

absl::Status Gpu::CheckReachable(const void* data, const char* name, bool in_graph) const {
  cudaPointerAttributes attributes;
  TBE_RETURN_IF_ERROR(ToStatus(cudaPointerGetAttributes(&attributes, data), "locate a buffer"));
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != device) {
    return InvalidArgument("GPU ", device, " cannot reach ", name, ", in the memory of GPU ",
                           attributes.device);
  }
  // CUDA knows nothing of the memory that a graph allocates until the graph is launched. Its
  // addresses are only reserved, so unlike pageable memory the host cannot read them.
  const bool is_unknown = attributes.type == cudaMemoryTypeUnregistered;
  if (is_unknown && in_graph && !HostCanRead(data)) return absl::OkStatus();
  if (is_unknown || attributes.devicePointer != data) {
    return InvalidArgument("GPU ", device, " cannot reach ", name,
                           ", in pageable host memory: use GPU memory or pinned memory");
  }
  return absl::OkStatus();
}

std::shared_ptr<Allocator> PinnedAllocator(int device) { return std::make_shared<Pinned>(device); }

absl::Status Reserve(Buffer& buffer, int64_t bytes, const std::shared_ptr<Allocator>& allocator) {
  if (buffer.size() >= bytes) return absl::OkStatus();
  const int64_t size =
      buffer.size() == 0 ? bytes : std::max(bytes + bytes / 8, buffer.size() * 3 / 2);
  buffer = {};
  TBE_ASSIGN_OR_RETURN(buffer, Buffer::Allocate(size, allocator));
  return absl::OkStatus();
}

absl::Status Partition(Buffer& buffer, std::initializer_list<Array> arrays,
                       const std::shared_ptr<Allocator>& allocator) {
  const auto room = [](const Array& array) {
    return (array.bytes + Allocator::kAlignment - 1) & -Allocator::kAlignment;
  };
  int64_t bytes = 0;
  for (const Array& array : arrays) bytes += room(array);
  TBE_RETURN_IF_ERROR(Reserve(buffer, bytes, allocator));
  uint8_t* next = buffer.data();
  for (const Array& array : arrays) {
    std::memcpy(array.pointer, static_cast<void*>(&next), sizeof(next));
    next += room(array);
  }
  return absl::OkStatus();
}

}  // namespace tbe::cuda
