#include "cuda/prefetch/ticket.h"

#include <utility>

#include "cuda/captures.h"
#include "cuda/host_staging.h"
#include "cuda/monitor.h"
#include "cuda/offload/row_sender.h"
#include "cuda/stream_order.h"
#include "tbe/status_macros.h"

namespace tbe::cuda {
namespace {

// The lookup runs on a stream of the ticket's own. A graph waits for an event after it, and then
// copies the result. This has all that such a graph needs, and so all that it keeps alive.
class GpuTicket final : public TicketBackend {
 public:
  GpuTicket(Gpu gpu, bool has_callbacks, std::shared_ptr<Executor> executor, Buffer offer,
            OwnedStream stream, OwnedEvent looked_up, OwnedEvent copied, OwnedEvent replayed)
      : gpu_(std::move(gpu)),
        has_callbacks_(has_callbacks),
        executor_(std::move(executor)),
        offer_memory_(std::move(offer)),
        offer_(new (offer_memory_.data()) TicketOffer{kNoResult, 0}),
        stream_(std::move(stream)),
        looked_up_(std::move(looked_up)),
        copies_(std::move(copied)),
        captures_(std::move(replayed)) {}

  absl::StatusOr<void*> ReserveResult(int64_t bytes) override {
    TBE_RETURN_IF_ERROR(
        Within(Partition(memory_, {{scratch_, 1}, {result_, bytes}}, gpu_.allocator), "GPU ",
               gpu_.device));
    return result_;
  }

  absl::Status TakeRequest(Request& request) override {
    const ScopedSetup setup(gpu_.device);
    TBE_RETURN_IF_ERROR(setup.status());
    // A request whose lookup was refused or cancelled may still be on its way.
    TBE_RETURN_IF_ERROR(WaitForOwnWork());
    return staging_.SendRequest(gpu_, request, stream_.get());
  }

  absl::Status Run(absl::FunctionRef<absl::Status(Stream)> look_up,
                   const std::function<void()>& on_queued) override {
    // This thread's waits must not spoil a capture that another thread has begun.
    const ScopedSetup setup(gpu_.device);
    if (on_queued == nullptr) return look_up(stream_.get());
    const auto let_graph_launch = [&] {
      TBE_RETURN_IF_ERROR(
          ToStatus(cudaEventRecord(looked_up_.get(), stream_.get()), "record the lookup"));
      on_queued();
      return absl::OkStatus();
    };
    QueueAhead ahead(let_graph_launch, [this] { OfferToReplays(kNoResult); });
    absl::Status status = look_up(stream_.get());
    // A lookup that was repeated on a newer version has come too late for the graph.
    return ahead.failure().ok() ? status : ahead.failure();
  }

  absl::Status Copy(const OutputRegion& to, const FinishOptions& options) override {
    const ScopedSetup setup(gpu_.device);
    TBE_RETURN_IF_ERROR(setup.status());
    if (options.stream) TBE_RETURN_IF_ERROR(gpu_.CheckReachable(to.data, "the output"));
    cudaStream_t stream = options.stream.value_or(stream_.get());
    TBE_RETURN_IF_ERROR(copies_.Append(stream, [&] { return CopyToRegion(to, result_, stream); }));
    return options.wait || !options.stream ? copies_.Wait() : absl::OkStatus();
  }

  absl::Status Capture(const OutputRegion& to, Stream stream) override {
    const ScopedDevice current(gpu_.device);
    TBE_RETURN_IF_ERROR(current.status());
    if (to.columns != 0) {
      TBE_RETURN_IF_ERROR(gpu_.CheckReachable(to.data, "the output", /*in_graph=*/true));
    }
    return captures_.Capture(stream, [&] {
      cudaError_t error = cudaStreamWaitEvent(stream, looked_up_.get(), cudaEventWaitExternal);
      if (error == cudaSuccess) error = LaunchDeliver(result_, offer_, scratch_, to, stream);
      return ToStatus(error, "capture the finish");
    });
  }

  void OfferToReplays(int64_t bytes) override {
    __atomic_store_n(&offer_->bytes, bytes, __ATOMIC_SEQ_CST);
  }

  bool in_graph() const override { return captures_.any_graph_exists(); }

  bool has_copies_queued() const override {
    const ScopedSetup setup(gpu_.device);
    return copies_.is_busy();
  }

  absl::Status WaitForCopies() const override {
    const ScopedSetup setup(gpu_.device);
    TBE_RETURN_IF_ERROR(setup.status());
    TBE_RETURN_IF_ERROR(copies_.Wait());
    return captures_.WaitForReplays();
  }

  bool TakeEmptyReplay() override {
    return __atomic_exchange_n(&offer_->was_empty, 0, __ATOMIC_SEQ_CST) != 0;
  }

  void Close(const std::shared_ptr<TicketBackend>& self) override {
    const ScopedSetup setup(gpu_.device);
    WaitForOwnWork().IgnoreError();
    WaitForCopies().IgnoreError();
    KeepWhileInGraph(self, [this] { return in_graph(); }, has_callbacks_, leaked_);
  }

 private:
  absl::Status WaitForOwnWork() const {
    return ToStatus(cudaStreamSynchronize(stream_.get()), "wait for the request");
  }

  const Gpu gpu_;
  const bool has_callbacks_;
  const std::shared_ptr<Executor> executor_;
  const Buffer offer_memory_;
  TicketOffer* const offer_;
  const OwnedStream stream_;
  const OwnedEvent looked_up_;
  StreamOrder copies_;
  Captures captures_;
  HostStaging staging_{executor_.get()};
  Buffer memory_;  // The next two are parts of it.
  int64_t* scratch_ = nullptr;
  uint8_t* result_ = nullptr;
  std::shared_ptr<void> leaked_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<TicketBackend>> NewTicket(const Gpu& gpu, bool has_callbacks,
                                                         std::shared_ptr<Executor> executor) {
  const ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_ASSIGN_OR_RETURN(Buffer offer,
                       Buffer::Allocate(sizeof(TicketOffer), PinnedAllocator(gpu.device)));
  TBE_ASSIGN_OR_RETURN(OwnedStream stream, NewStream());
  TBE_ASSIGN_OR_RETURN(OwnedEvent looked_up, NewEvent());
  TBE_ASSIGN_OR_RETURN(OwnedEvent copied, NewEvent());
  TBE_ASSIGN_OR_RETURN(OwnedEvent replayed, NewEvent());
  return std::make_shared<GpuTicket>(gpu, has_callbacks, std::move(executor), std::move(offer),
                                     std::move(stream), std::move(looked_up), std::move(copied),
                                     std::move(replayed));
}

}  // namespace tbe::cuda
