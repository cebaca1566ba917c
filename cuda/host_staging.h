// HostStaging lets a GPU context look up from host memory. It copies the request into GPU memory,
// and the output back if that is in host memory too.
#pragma once

#include "absl/functional/function_ref.h"
#include "cuda/runtime.h"
#include "tbe/executor.h"
#include "tbe/internal/lookup/validate.h"

namespace tbe::cuda {

// Queues the copy of an output's rows, which follow one another at `from`, to their region.
absl::Status CopyToRegion(const OutputRegion& to, const void* from, cudaStream_t stream);

// Each context and each ticket has one. Its memory grows to the size of the largest request. Call
// it under a ScopedSetup, and only when the context's previous lookup has finished.
class HostStaging {
 public:
  // This queues the lookup on the copies.
  using Run = absl::FunctionRef<absl::Status(const CheckedLookup& on_gpu, cudaStream_t stream)>;

  // `executor` may be null. Otherwise it outlives this object, and helps to copy large requests.
  explicit HostStaging(Executor* executor) : executor_(executor) {}

  // Queues a lookup whose output is on the GPU. It has read the request when it returns.
  absl::Status Send(const Gpu& gpu, CheckedLookup lookup, cudaStream_t stream, Run run);

  // Runs a lookup whose output is in host memory, and returns when that has arrived. Pass
  // `may_write_part` if the lookup might leave some of its region as it was.
  absl::Status SendAndFetch(const Gpu& gpu, const CheckedLookup& on_host, bool may_write_part,
                            Run run);

  // Only queues the copy of the request, and points `request` to that copy.
  absl::Status SendRequest(const Gpu& gpu, Request& request, cudaStream_t stream);

  int64_t bytes() const { return pinned_.size() + request_.size() + output_.size(); }

 private:
  void Pack(uint8_t* to, const uint8_t* from, int64_t bytes) const;

  Executor* const executor_;
  Buffer pinned_;
  Buffer request_;
  Buffer output_;
};

}  // namespace tbe::cuda
