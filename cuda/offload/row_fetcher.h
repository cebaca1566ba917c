// Brings the rows that a lookup needs from host and remote tables to the GPU. See
// staging_kernels.h for the steps.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cuda/kernels/kernels.h"
#include "cuda/offload/gatherer.h"
#include "cuda/tables/gpu_tables.h"

namespace tbe::cuda {

// One for each context. Its memory grows to the largest request. Call it under a ScopedSetup.
class RowFetcher {
 public:
  // Null if the rows of all the plan's features are on the GPU. Both arguments outlive it.
  static absl::StatusOr<std::unique_ptr<RowFetcher>> CreateIfNeeded(const GpuTables& tables,
                                                                    const Plan& plan);

  RowFetcher(const RowFetcher&) = delete;
  RowFetcher& operator=(const RowFetcher&) = delete;
  ~RowFetcher();

  absl::Status AskForStarts(const LookupParams& call, cudaStream_t stream);

  // Call it when that work, and so the context's previous lookup, has ended. It points `call` to
  // the rows, and makes `stream` wait for them.
  absl::Status Stage(LookupParams& call, const Snapshot& snapshot, Seat& seat, cudaStream_t stream);

  int64_t gpu_bytes() const { return lists_.size() + rows_.size(); }

 private:
  RowFetcher(const GpuTables& tables, const Plan& plan, OwnedStream stream, OwnedEvent staged);

  bool StartsAreSound(const RequestShape& shape) const;
  int64_t Describe(const Snapshot& snapshot);
  absl::StatusOr<FetchParams> Prepare(const LookupParams& call, const Snapshot& snapshot);
  absl::Status FindMisses(FetchParams& staging);
  absl::Status SendMisses(FetchParams& staging, const Model& model, Seat& seat);
  absl::Status Launch(FetchStep step, const FetchParams& staging) const;
  absl::Status WaitForOwnWork() const;
  absl::Status Copy(void* to, const void* from, int64_t bytes) const;

  const GpuTables& tables_;
  const Plan& plan_;
  const std::shared_ptr<Allocator> pinned_;

  // Its own, so that the shared cache never waits behind the caller's work.
  OwnedStream stream_;
  StreamOrder progress_;  // marks the steps on that stream that others wait for

  Buffer head_;  // pinned, for the next two
  int64_t* starts_ = nullptr;
  FetchedFeature* features_ = nullptr;

  Buffer lists_;  // those of a FetchParams
  Buffer host_lists_;
  uint32_t* miss_slots_ = nullptr;  // in `host_lists_`

  Buffer rows_;  // the misses, and after the room for all of them, the hits
  Buffer host_rows_;
  Gatherer gatherer_;
};

}  // namespace tbe::cuda
