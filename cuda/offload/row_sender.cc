#include "cuda/offload/row_sender.h"

#include <algorithm>
#include <future>
#include <memory>
#include <utility>

#include "cuda/kernels/tuning.h"
#include "cuda/runtime.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

thread_local QueueAhead* next_fetch_queues_ahead = nullptr;

absl::Status CopyRows(const Misses& misses, int64_t begin, int64_t end, cudaStream_t stream) {
  if (begin >= end) return absl::OkStatus();
  return ToStatus(cudaMemcpyAsync(misses.on_gpu + begin, misses.on_host + begin, end - begin,
                                  cudaMemcpyHostToDevice, stream),
                  "send the rows");
}

}  // namespace

QueueAhead::QueueAhead(std::function<absl::Status()> on_queued, std::function<void()> on_failure)
    : on_queued_(std::move(on_queued)), on_failure_(std::move(on_failure)) {
  next_fetch_queues_ahead = this;
}

QueueAhead::~QueueAhead() { next_fetch_queues_ahead = nullptr; }

absl::Status RowSender::Send(const Misses& misses, cudaStream_t stream, Gather gather,
                             absl::FunctionRef<absl::Status()> then,
                             absl::FunctionRef<void()> forget_rows) {
  if (QueueAhead* ahead = std::exchange(next_fetch_queues_ahead, nullptr)) {
    return SendAhead(misses, stream, gather, then, forget_rows, *ahead);
  }
  TBE_RETURN_IF_ERROR(SendWhenReady(misses, stream, gather));
  return then();
}

absl::Status RowSender::SendWhenReady(const Misses& misses, cudaStream_t stream, Gather gather) {
  int64_t sent = 0;
  absl::Status status;
  TBE_RETURN_IF_ERROR(gather([&](int64_t ready) {
    if (ready - sent < tuning::LeastCopyBytes(misses.bytes) || !status.ok()) return;
    status = CopyRows(misses, std::exchange(sent, ready), ready, stream);
  }));
  return status.ok() ? CopyRows(misses, sent, misses.bytes, stream) : status;
}

absl::Status RowSender::SendAhead(const Misses& misses, cudaStream_t stream, Gather gather,
                                  absl::FunctionRef<absl::Status()> then,
                                  absl::FunctionRef<void()> forget_rows, QueueAhead& ahead) {
  if (ready_pieces_.size() == 0) {
    TBE_ASSIGN_OR_RETURN(ready_pieces_,
                         Buffer::Allocate(sizeof(uint32_t), PinnedAllocator(device_)));
  }
  auto* word = reinterpret_cast<uint32_t*>(ready_pieces_.data());
  const auto release = [word](int64_t pieces) {
    __atomic_store_n(word, static_cast<uint32_t>(pieces), __ATOMIC_SEQ_CST);
  };
  release(0);
  const int64_t piece = std::max(DivideUp(misses.bytes, tuning::kCopiesQueuedAhead),
                                 tuning::LeastCopyBytes(misses.bytes));
  const int64_t pieces = std::max<int64_t>(DivideUp(misses.bytes, piece), 1);

  const auto queue_all = [&] {
    const ScopedSetup setup(device_);
    TBE_RETURN_IF_ERROR(setup.status());
    for (int64_t i = 0; i < pieces; ++i) {
      TBE_RETURN_IF_ERROR(WaitForValue(stream, word, static_cast<uint32_t>(i + 1)));
      TBE_RETURN_IF_ERROR(
          CopyRows(misses, i * piece, std::min((i + 1) * piece, misses.bytes), stream));
    }
    TBE_RETURN_IF_ERROR(then());
    return ahead.on_queued_();
  };
  const auto queued = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> queue_status = queued->get_future();
  queuing_thread_.Submit([queued, &queue_all] { queued->set_value(CatchExceptions(queue_all)); });

  // The last piece is held back until it is known whether the lookup has its rows.
  absl::Status status = CatchExceptions(
      [&] { return gather([&](int64_t ready) { release(std::min(ready / piece, pieces - 1)); }); });
  if (!status.ok()) {
    forget_rows();
    ahead.failure_ = status;
    ahead.on_failure_();
  }
  release(pieces);
  status.Update(queue_status.get());
  return status;
}

}  // namespace tbe::cuda
