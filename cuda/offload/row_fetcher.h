// A RowFetcher brings the rows that a lookup needs from host, disk and remote tables to the GPU.
// fetch_kernels.h describes the steps.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cuda/kernels/kernels.h"
#include "cuda/offload/gatherer.h"
#include "cuda/offload/row_sender.h"
#include "cuda/tables/gpu_tables.h"

namespace tbe::cuda {

// Each context has one. Its memory grows to the size of the largest request. Call it under a
// ScopedSetup.
class RowFetcher {
 public:
  // Returns null if all the plan's tables are on the GPU in `served`, as they then are in every
  // later version. The first two arguments outlive it.
  static absl::StatusOr<std::unique_ptr<RowFetcher>> CreateIfNeeded(const GpuTables& tables,
                                                                    const Plan& plan,
                                                                    const Model& served);

  RowFetcher(const RowFetcher&) = delete;
  RowFetcher& operator=(const RowFetcher&) = delete;
  ~RowFetcher();

  // Queues a kernel that tells the host where each feature's ids start.
  absl::Status AskForStarts(const LookupParams& call, cudaStream_t stream);

  // Call it when that work, and so the context's previous lookup, has ended. It points `call` to
  // the rows, makes `stream` wait for them, and calls `launch`, possibly on another thread.
  absl::Status Fetch(LookupParams& call, const Snapshot& snapshot, Reader& reader,
                     cudaStream_t stream, absl::FunctionRef<absl::Status()> launch);

  int64_t gpu_bytes() const { return lists_.size() + rows_.size(); }

 private:
  RowFetcher(const GpuTables& tables, const Plan& plan, OwnedStream stream, OwnedEvent fetched);

  bool StartsAreSound(const RequestShape& shape) const;
  int64_t Describe(const Snapshot& snapshot);
  absl::StatusOr<FetchParams> Prepare(const LookupParams& call, int64_t row_bytes);
  absl::Status FindMisses(FetchParams& params, const LookupParams& call);
  absl::Status SendMisses(FetchParams& params, const Model& model, Reader& reader,
                          absl::FunctionRef<absl::Status()> then);
  absl::Status Launch(FetchStep step, const FetchParams& params) const;
  absl::Status WaitForOwnWork() const;
  absl::Status Copy(void* to, const void* from, int64_t bytes) const;

  const GpuTables& tables_;
  const Plan& plan_;
  const std::shared_ptr<Allocator> pinned_;

  // The fetcher has a stream of its own, so that the shared cache never waits behind the caller's
  // work.
  OwnedStream stream_;
  StreamOrder progress_;  // It marks the steps on that stream that others wait for.

  Buffer head_;  // This pinned memory holds the next two arrays.
  int64_t* starts_ = nullptr;
  FetchedFeature* features_ = nullptr;

  Buffer lists_;  // This holds the arrays that FetchParams points to.
  Buffer host_lists_;
  uint32_t* miss_slots_ = nullptr;  // It points into `host_lists_`.

  // The rows that the cache lacks come first, then its hits after the room for those, and last the
  // Extras.
  Buffer rows_;
  Buffer host_rows_;
  Buffer host_extras_;
  Gatherer gatherer_;
  RowSender sender_;
};

}  // namespace tbe::cuda
