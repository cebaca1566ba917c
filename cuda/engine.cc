#include "tbe/cuda/engine.h"

#include <set>
#include <utility>
#include <vector>

#include "cuda/context.h"
#include "cuda/upload.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

class GpuEngine final : public CudaEngine {
 public:
  explicit GpuEngine(cuda::EngineState state)
      : state_(std::make_shared<const cuda::EngineState>(std::move(state))) {}

  absl::StatusOr<std::unique_ptr<Context>> NewContext(
      const ContextOptions& options) const override {
    return cuda::NewGpuContext(state_, options);
  }

  const Plan& plan() const override { return state_->plan; }
  std::optional<int> gpu() const override { return state_->gpu.device; }

  std::string description() const override {
    return absl::StrCat("cuda:", state_->gpu.device, " (", cuda::GpuName(state_->gpu.device), ")");
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const override {
    return state_->gpu.Allocate(bytes);
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const override {
    return state_->gpu.Copy(to, from, bytes);
  }

 private:
  std::shared_ptr<const cuda::EngineState> state_;
};

// A model of the tables that `features` use.
absl::StatusOr<Model> UploadUsed(const cuda::Gpu& gpu, const Model& model,
                                 absl::Span<const Feature> features) {
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model, features));
  std::set<int> used;
  for (const PlannedFeature& feature : plan.features()) used.insert(feature.table);
  std::vector<Table> tables;
  for (const int index : used) {
    const Table& table = model.tables()[index];
    absl::StatusOr<Table> uploaded = cuda::UploadTable(gpu, table);
    TBE_RETURN_IF_ERROR(Within(uploaded.status(), "table ", Quoted(table.name)));
    tables.push_back(*std::move(uploaded));
  }
  return Model::FromTables(std::move(tables));
}

}  // namespace

absl::Status CudaEngine::CheckDevice(int device) {
  return cuda::Gpu::Open(device, nullptr).status();
}

absl::StatusOr<Model> CudaEngine::Upload(const Model& model, const CudaOptions& options) {
  TBE_ASSIGN_OR_RETURN(const cuda::Gpu gpu, cuda::Gpu::Open(options.device, options.allocator));
  return UploadUsed(gpu, model, {});
}

absl::StatusOr<std::unique_ptr<CudaEngine>> CudaEngine::Create(const Model& model,
                                                               const CudaOptions& options) {
  TBE_ASSIGN_OR_RETURN(cuda::Gpu gpu, cuda::Gpu::Open(options.device, options.allocator));
  TBE_ASSIGN_OR_RETURN(const Model uploaded, UploadUsed(gpu, model, options.features));
  TBE_ASSIGN_OR_RETURN(Plan plan, Plan::Create(uploaded, options.features));
  const cuda::LaunchShapes shapes(plan, gpu.capacity);
  return std::make_unique<GpuEngine>(
      cuda::EngineState{std::move(gpu), std::move(plan), shapes, options.log});
}

}  // namespace tbe
