// The CPU's part in a lookup of rows that are not on the GPU: it gathers them into pinned memory,
// and sends what is ready while the rest is being gathered.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cuda/offload/fetch_kernels.h"
#include "tbe/executor.h"
#include "tbe/internal/versions/reader.h"
#include "tbe/plan.h"
#include "tbe/row_source.h"

namespace tbe::cuda {

// What Probe has left to the host, and where it goes.
struct Misses {
  absl::Span<const FetchedFeature> features;
  const int64_t* ids;  // see FetchParams
  uint32_t* rows;
  uint32_t* slots;
  uint8_t* on_host;  // a feature's rows are at its `miss_offset` from either
  uint8_t* on_gpu;
  int64_t bytes;
};

class Gatherer {
 public:
  // `model` has the plan's tables. On return all the copies are queued on `stream`. Only the
  // calling thread uses CUDA.
  absl::Status Run(const Misses& misses, const Plan& plan, const Model& model, Executor& executor,
                   cudaStream_t stream, Seat& seat);

 private:
  // Consecutive misses of one feature.
  struct Piece {
    int feature;
    int32_t first;
    int32_t count;
    int64_t offset;
    int32_t found = 0;
  };

  void Cut(const Misses& misses);
  static RowFetch FindRows(const Misses& misses, const Table& table, Piece& piece);

  std::vector<Piece> pieces_;  // in the order of their bytes
};

}  // namespace tbe::cuda
