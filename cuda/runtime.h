// This file wraps the calls of the CUDA runtime that the engine makes. Errors become statuses, and
// each event, stream and block of memory gets an owner.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cuda/kernels/kernels.h"
#include "tbe/memory.h"

struct CUctx_st;

namespace tbe::cuda {

// `action` completes "cannot ...". A failure is the library's own, so it is cleared from the
// runtime's last error, where the caller would take it for one of theirs.
absl::Status ToStatus(cudaError_t error, const char* action);

std::string GpuName(int device);

// A ScopedDevice makes a GPU's primary context current while it lives, and then puts back the
// driver's context that the thread had: another GPU's, a green one, or none. The GPU has passed
// Gpu::Open.
class ScopedDevice {
 public:
  explicit ScopedDevice(int device);
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;
  ~ScopedDevice();

  absl::Status status() const { return ToStatus(error_, "select the GPU"); }

 private:
  std::optional<CUctx_st*> restore_;
  cudaError_t error_ = cudaSuccess;
};

// A ScopedSetup does the same for work that allocates or waits. By default CUDA forbids such work
// while any thread captures a graph, and would spoil that capture; this lifts the ban for the
// calling thread.
class ScopedSetup : public ScopedDevice {
 public:
  explicit ScopedSetup(int device) : ScopedDevice(device) {
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  ~ScopedSetup() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// A TraceRange marks its lifetime as a range in Nsight. Without a profiler it costs a few
// instructions.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

// This deleter makes the GPU current first, or the runtime would create a context on GPU 0 for the
// call.
struct Destroy {
  void operator()(cudaEvent_t event) const;
  void operator()(cudaStream_t stream) const;

  int device = 0;
};
using OwnedEvent = std::unique_ptr<CUevent_st, Destroy>;
using OwnedStream = std::unique_ptr<CUstream_st, Destroy>;

// These two are on the current GPU. The stream waits for no other, and has the highest priority.
absl::StatusOr<OwnedEvent> NewEvent();
absl::StatusOr<OwnedStream> NewStream();

// Makes `stream` wait until a 32-bit word in pinned memory is at least `least`. The wait takes no
// multiprocessor.
absl::Status WaitForValue(cudaStream_t stream, const void* word, uint32_t least);

// This is a GPU that is known to run the kernels. Any number of threads may use it at once.
struct Gpu {
  int device;
  Occupancy occupancy;
  bool overlaps_launches;
  std::shared_ptr<Allocator> allocator;  // It may be called with any device current.

  // Returns Unavailable, with the reason, if the GPU cannot run the kernels. A null `allocator`
  // means cudaMalloc.
  static absl::StatusOr<Gpu> Open(int device, const std::shared_ptr<Allocator>& allocator);

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const;

  // Both block until the bytes are there for every stream. Unless given another stream, they follow
  // the default stream's work, but use the thread's own, as the default stream would spoil other
  // threads' captures.
  absl::Status Copy(void* to, const void* from, int64_t bytes,
                    cudaStream_t stream = cudaStreamPerThread) const;
  absl::Status Zero(void* data, int64_t bytes, cudaStream_t stream = cudaStreamPerThread) const;

  // Refuses memory that a kernel cannot reach, such as pageable host memory. Call it with this GPU
  // current. `name` says which buffer it is, and `in_graph` whether a graph is being captured.
  absl::Status CheckReachable(const void* data, const char* name, bool in_graph = false) const;
};

// This allocates host memory that every GPU can reach at the same address.
std::shared_ptr<Allocator> PinnedAllocator(int device);

// Makes `buffer` at least so large, and drops its contents if it was not. A buffer that grows takes
// some more, as allocating and freeing wait for the GPU.
absl::Status Reserve(Buffer& buffer, int64_t bytes, const std::shared_ptr<Allocator>& allocator);

// An Array names a pointer that is to point to `count` elements.
struct Array {
  template <typename T>
  Array(T*& pointer, int64_t count)
      : pointer(static_cast<void*>(&pointer)), bytes(count * int64_t{sizeof(T)}) {}

  void* pointer;
  int64_t bytes;
};

// Lays the arrays out one after another in `buffer`, which it reserves as above, and sets their
// pointers. One allocation then holds them all.
absl::Status Partition(Buffer& buffer, std::initializer_list<Array> arrays,
                       const std::shared_ptr<Allocator>& allocator);

}  // namespace tbe::cuda
