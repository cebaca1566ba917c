// HostStaging lets a GPU context look up from host memory. It copies the request into GPU memory,
// and the output back.
#pragma once

#include "absl/functional/function_ref.h"
#include "cuda/runtime.h"
#include "tbe/internal/lookup/validate.h"

namespace tbe::cuda {

// Each context has one. Its memory grows to the size of the largest request.
class HostStaging {
 public:
  using Run = absl::FunctionRef<absl::Status(const CheckedLookup& on_gpu, cudaStream_t stream)>;

  // `run` queues the lookup on the copies. This returns when the output has arrived. Pass
  // `may_write_part` if the lookup might leave some of its region as it was.
  absl::Status LookUp(const Gpu& gpu, const CheckedLookup& on_host, bool may_write_part, Run run);

  int64_t bytes() const { return memory_.size(); }

 private:
  Buffer memory_;
};

}  // namespace tbe::cuda
