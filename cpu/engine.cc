#include "tbe/cpu/engine.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tbe/cpu/context.h"
#include "tbe/cpu/kernels.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

class HostEngine final : public CpuEngine {
 public:
  explicit HostEngine(cpu::EngineState state)
      : state_(std::make_shared<const cpu::EngineState>(std::move(state))) {}

  absl::StatusOr<std::unique_ptr<Context>> NewContext(
      const ContextOptions& options) const override {
    return cpu::NewContext(state_, options);
  }

  const Plan& plan() const override { return state_->plan; }
  std::optional<int> gpu() const override { return std::nullopt; }

  std::string description() const override {
    return absl::StrCat("cpu (", state_->kernels->name, ", ", state_->threads,
                        state_->threads == 1 ? " thread)" : " threads)");
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const override {
    return Buffer::Allocate(bytes, state_->allocator);
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const override {
    if (bytes == 0) return absl::OkStatus();
    if (bytes < 0) return InvalidArgument("cannot copy ", bytes, " bytes");
    if (to == nullptr || from == nullptr) return InvalidArgument("cannot copy to or from null");
    std::memmove(to, from, bytes);
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const cpu::EngineState> state_;
};

absl::StatusOr<const cpu::Kernels*> KernelsNamed(const std::string& target) {
  for (const cpu::Kernels* kernels : cpu::UsableKernels()) {
    if (target.empty() || target == kernels->name) return kernels;
  }
  return InvalidArgument("this processor has no target ", Quoted(target), ", only ",
                         absl::StrJoin(CpuEngine::Targets(), ", "));
}

}  // namespace

absl::StatusOr<std::unique_ptr<CpuEngine>> CpuEngine::Create(const Model& model,
                                                             const CpuOptions& options) {
  TBE_ASSIGN_OR_RETURN(Plan plan, Plan::Create(model, options.features));
  for (const PlannedFeature& feature : plan.features()) {
    const Table& table = model.tables()[feature.table];
    if (table.gpu) {
      return InvalidArgument("table ", Quoted(table.name), " is in the memory of GPU ", *table.gpu,
                             ", which the CPU cannot read");
    }
  }
  TBE_ASSIGN_OR_RETURN(const cpu::Kernels* kernels, KernelsNamed(options.target));
  std::shared_ptr<Executor> executor = options.executor;
  if (executor == nullptr) {
    TBE_ASSIGN_OR_RETURN(executor, NewThreadPool(options.threads));
  }
  const int threads = std::clamp(executor->concurrency(), 1, kMaxThreads);
  return std::make_unique<HostEngine>(
      cpu::EngineState{std::move(plan), kernels, std::move(executor), threads, options.allocator});
}

std::vector<std::string> CpuEngine::Targets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::UsableKernels()) names.emplace_back(kernels->name);
  return names;
}

}  // namespace tbe
