// This file has the GPU's Backend, and the factory that makes an engine of it.
#include "tbe/cuda/engine.h"

#include <utility>
#include <vector>

#include "cuda/context.h"
#include "cuda/monitor.h"
#include "cuda/prefetch/ticket.h"
#include "cuda/tables/placement.h"
#include "cuda/tables/upload.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

class CudaBackend final : public cuda::GpuTables {
 public:
  using GpuTables::GpuTables;

  absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
      std::shared_ptr<const EngineState> engine, const ContextOptions& options) override {
    return cuda::NewContext(std::move(engine), options, *this);
  }

  absl::StatusOr<std::shared_ptr<TicketBackend>> NewTicket() override {
    return cuda::NewTicket(device(), has_callbacks(), executor_if_any());
  }

  std::string description() const override {
    return absl::StrCat("cuda:", *gpu(), " (", cuda::GpuName(*gpu()), ")");
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const override { return device().Allocate(bytes); }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const override {
    return device().Copy(to, from, bytes);
  }

  absl::StatusOr<bool> IsCapturing(Stream stream) const override {
    const cuda::ScopedDevice current(*gpu());
    TBE_RETURN_IF_ERROR(current.status());
    return cuda::IsCapturing(stream);
  }
};

absl::StatusOr<std::shared_ptr<Backend>> NewBackend(const CudaOptions& options) {
  TBE_ASSIGN_OR_RETURN(cuda::Gpu gpu, cuda::Gpu::Open(options.device, options.allocator));
  const cuda::ScopedSetup setup(gpu.device);
  TBE_RETURN_IF_ERROR(setup.status());
  TBE_ASSIGN_OR_RETURN(cuda::OwnedEvent updated, cuda::NewEvent());
  auto backend = std::make_shared<CudaBackend>(std::move(gpu), options, std::move(updated));
  TBE_RETURN_IF_ERROR(backend->CreateStreams());
  return backend;
}

}  // namespace

absl::Status CudaEngine::CheckDevice(int device) {
  return cuda::Gpu::Open(device, nullptr).status();
}

absl::StatusOr<Model> CudaEngine::Upload(const Model& model, const CudaOptions& options) {
  TBE_ASSIGN_OR_RETURN(const cuda::Gpu gpu, cuda::Gpu::Open(options.device, options.allocator));
  return CatchExceptions([&]() -> absl::StatusOr<Model> {
    cuda::FreeEndedGraphs();
    const ReadLocks unchanging(model.tables());
    std::vector<Table> tables;
    for (const Table& table : model.tables()) {
      TBE_ASSIGN_OR_RETURN(tables.emplace_back(),
                           Within(cuda::UploadTable(gpu, table), "table ", Quoted(table.name)));
    }
    return model.WithTables(std::move(tables));
  });
}

absl::StatusOr<std::unique_ptr<CudaEngine>> CudaEngine::Create(const Model& model,
                                                               const CudaOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<CudaEngine>> {
    TBE_RETURN_IF_ERROR(cuda::CheckPlacement(model, options.placement));
    TBE_ASSIGN_OR_RETURN(auto backend, NewBackend(options));
    cuda::FreeEndedGraphs();
    TBE_ASSIGN_OR_RETURN(auto state, EngineState::Create(model, options, std::move(backend)));
    return std::unique_ptr<CudaEngine>(new CudaEngine(std::move(state)));
  });
}

}  // namespace tbe
