#include "tbe/cuda/engine.h"

#include <utility>
#include <vector>

#include "cuda/context.h"
#include "cuda/monitor.h"
#include "cuda/tables/placement.h"
#include "cuda/tables/upload.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

class GpuEngine final : public CudaEngine {
 public:
  static absl::StatusOr<std::unique_ptr<CudaEngine>> Over(std::shared_ptr<cuda::GpuTables> tables,
                                                          std::shared_ptr<Store> store,
                                                          absl::Span<const Feature> features) {
    TBE_ASSIGN_OR_RETURN(Plan plan, store->NewPlan(features));
    const cuda::LaunchShapes shapes(plan, tables->gpu().occupancy);
    return std::make_unique<GpuEngine>(
        cuda::EngineState{std::move(tables), std::move(store), std::move(plan), shapes});
  }

  explicit GpuEngine(cuda::EngineState state)
      : state_(std::make_shared<const cuda::EngineState>(std::move(state))) {}

  absl::StatusOr<std::unique_ptr<Context>> NewContext(
      const ContextOptions& options) const override {
    return cuda::NewGpuContext(state_, options);
  }

  const Plan& plan() const override { return state_->plan; }

  absl::StatusOr<std::unique_ptr<Engine>> WithFeatures(
      absl::Span<const Feature> features) const override {
    return CatchExceptions([&] { return Over(state_->tables, state_->store, features); });
  }

  std::optional<int> gpu() const override { return state_->gpu().device; }

  std::string description() const override {
    return absl::StrCat("cuda:", state_->gpu().device, " (", cuda::GpuName(state_->gpu().device),
                        ")");
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const override {
    return state_->gpu().Allocate(bytes);
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const override {
    return state_->gpu().Copy(to, from, bytes);
  }

 private:
  Store& store() const override { return *state_->store; }

  std::shared_ptr<const cuda::EngineState> state_;
};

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
      absl::StatusOr<Table> uploaded = cuda::UploadTable(gpu, table);
      TBE_RETURN_IF_ERROR(Within(uploaded.status(), "table ", Quoted(table.name)));
      tables.push_back(*std::move(uploaded));
    }
    return model.WithTables(std::move(tables));
  });
}

absl::StatusOr<std::unique_ptr<CudaEngine>> CudaEngine::Create(const Model& model,
                                                               const CudaOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<CudaEngine>> {
    TBE_RETURN_IF_ERROR(cuda::CheckPlacement(model, options.placement));
    TBE_ASSIGN_OR_RETURN(auto tables, cuda::GpuTables::Create(options));
    cuda::FreeEndedGraphs();
    TBE_ASSIGN_OR_RETURN(auto store, Store::Create(model, options, tables));
    return GpuEngine::Over(std::move(tables), std::move(store), options.features);
  });
}

}  // namespace tbe
