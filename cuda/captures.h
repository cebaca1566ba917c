// Captures keeps track of the CUDA graphs that hold work of one context: whether any still exists,
// and when the replays that have been launched are done.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cuda/runtime.h"

namespace tbe::cuda {

// Use it with the context's GPU current. One thread at a time may call Capture, and any thread may
// call the rest. It must outlive the graphs.
class Captures {
 public:
  explicit Captures(OwnedEvent replayed) : replayed_(std::move(replayed)) {}

  // `queue` captures work on `stream`, which is capturing.
  absl::Status Capture(cudaStream_t stream, absl::FunctionRef<absl::Status()> queue);

  // Waits for the context's part in the replays that have been launched.
  absl::Status WaitForReplays() const;

  // Makes `stream` wait for them instead.
  absl::Status OrderAfterReplays(cudaStream_t stream) const;

  // CUDA reports the end of a graph a moment after its last replay.
  bool any_graph_exists() const { return graphs_ != 0; }

 private:
  // This is the latest capture that had work of the context.
  struct Latest {
    unsigned long long id;  // NOLINT(google-runtime-int): CUDA's type
    cudaStream_t stream = nullptr;
    cudaGraphNode_t work = nullptr;
    cudaGraphNode_t record = nullptr;
  };

  absl::Status CountGraph(cudaGraph_t graph);
  absl::Status RecordAfterWork(cudaStream_t stream);

  OwnedEvent replayed_;  // Each replay records it.
  std::optional<Latest> latest_;
  std::atomic<bool> has_captured_ = false;
  std::atomic<int> graphs_ = 0;
};

}  // namespace tbe::cuda
