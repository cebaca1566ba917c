// A Gatherer does the CPU's part of a lookup in rows that are not on the GPU. It gathers them into
// pinned memory, and tells how far it has got, so that the rows which are ready can be sent.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "cuda/offload/fetch_kernels.h"
#include "tbe/executor.h"
#include "tbe/internal/versions/reader.h"
#include "tbe/plan.h"
#include "tbe/row_source.h"

namespace tbe::cuda {

// These are the ids whose rows the GPU's cache lacks, and the places where those rows go.
struct Misses {
  absl::Span<const FetchedFeature> features;
  const int64_t* ids;  // FetchParams describes this array and the next two.
  uint32_t* rows;
  uint32_t* slots;
  uint8_t* on_host;  // A feature's rows are at its `miss_offset` from here, and from `on_gpu`.
  uint8_t* on_gpu;
  int64_t bytes;
};

class Gatherer {
 public:
  // This takes the count of bytes, from the first on, that are ready.
  using Progress = absl::FunctionRef<void(int64_t ready)>;

  // `model` has the plan's tables. Only the calling thread calls `progress`, and it may leave out
  // the last bytes. The gatherer makes no call of CUDA.
  absl::Status Run(const Misses& misses, const Plan& plan, const Model& model, Executor& executor,
                   Reader& reader, Progress progress);

 private:
  // A Piece is a run of consecutive misses of one feature.
  struct Piece {
    int feature;
    int32_t first;
    int32_t count;
    int64_t offset;
    int32_t found = 0;
  };

  void Cut(const Misses& misses);
  static RowFetch FindRows(const Misses& misses, const Table& table, Piece& piece);

  std::vector<Piece> pieces_;  // They are in the order of their bytes.
};

}  // namespace tbe::cuda
