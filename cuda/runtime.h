// The CUDA runtime, with statuses and owners.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/kernels.h"
#include "tbe/memory.h"

namespace tbe::cuda {

// `action` completes "cannot ...". Clears the runtime's last error.
absl::Status ToStatus(cudaError_t error, const char* action);

std::string GpuName(int device);

// Makes a GPU current while it lives.
class ScopedDevice {
 public:
  explicit ScopedDevice(int device);
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;
  ~ScopedDevice();

  absl::Status status() const { return ToStatus(error_, "select the GPU"); }

 private:
  int restore_ = -1;
  cudaError_t error_;
};

// The same, for work that allocates or waits. By default CUDA forbids such work while any thread
// captures a graph, and would spoil that capture; this lifts the ban for the calling thread.
class ScopedSetup : public ScopedDevice {
 public:
  explicit ScopedSetup(int device) : ScopedDevice(device) {
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  ~ScopedSetup() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct Gpu {
  int device;
  Capacity capacity;
  bool overlaps_launches;
  std::shared_ptr<Allocator> allocator;  // may be called with any device current

  // Unavailable, with the reason, unless it can run the kernels. A null `allocator` is cudaMalloc.
  static absl::StatusOr<Gpu> Open(int device, std::shared_ptr<Allocator> allocator);

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const;

  // Both block until the bytes are there for every stream. They follow the default stream's
  // work, but use the thread's own, as the default stream would spoil other threads' captures.
  absl::Status Copy(void* to, const void* from, int64_t bytes) const;
  absl::Status Zero(void* data, int64_t bytes) const;

  // Refuses memory that a kernel cannot reach, such as pageable host memory. Call it with this GPU
  // current. `name` says which buffer it is.
  absl::Status CheckReachable(const void* data, const char* name) const;
};

// Host memory that every GPU can reach at the same address.
std::shared_ptr<Allocator> PinnedAllocator(int device);

}  // namespace tbe::cuda
