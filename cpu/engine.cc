#include "tbe/cpu/engine.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cpu/context.h"
#include "cpu/kernels/kernels.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

class HostMemory final : public Store::Device {
 public:
  explicit HostMemory(std::shared_ptr<Allocator> allocator) : allocator_(std::move(allocator)) {}

  absl::StatusOr<std::vector<Table>> Place(std::vector<Table> tables,
                                           const Model* /*current*/) override {
    for (const Table& table : tables) {
      if (table.gpu) {
        return InvalidArgument("table ", Quoted(table.name), " is in the memory of GPU ",
                               *table.gpu, ", which the CPU cannot read");
      }
    }
    return ReadIntoHost(std::move(tables), allocator_);
  }

  absl::Status Download(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) const override {
    return InvalidArgument("it is in the memory of a GPU, which the CPU cannot read");
  }

 private:
  std::shared_ptr<Allocator> allocator_;
};

class HostEngine final : public CpuEngine {
 public:
  explicit HostEngine(cpu::EngineState state)
      : state_(std::make_shared<const cpu::EngineState>(std::move(state))) {}

  absl::StatusOr<std::unique_ptr<Context>> NewContext(
      const ContextOptions& options) const override {
    return cpu::NewContext(state_, options);
  }

  const Plan& plan() const override { return state_->plan; }

  absl::StatusOr<std::unique_ptr<Engine>> WithFeatures(
      absl::Span<const Feature> features) const override {
    return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<Engine>> {
      cpu::EngineState state = *state_;
      TBE_ASSIGN_OR_RETURN(state.plan, store().NewPlan(features));
      return std::make_unique<HostEngine>(std::move(state));
    });
  }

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
  Store& store() const override { return *state_->store; }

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
  return CatchExceptions([&]() -> absl::StatusOr<std::unique_ptr<CpuEngine>> {
    TBE_ASSIGN_OR_RETURN(const cpu::Kernels* kernels, KernelsNamed(options.target));
    std::shared_ptr<Executor> executor = options.executor;
    if (executor == nullptr) {
      TBE_ASSIGN_OR_RETURN(executor, NewThreadPool(options.threads));
    }
    const int threads = std::clamp(executor->concurrency(), 1, kMaxThreads);
    TBE_ASSIGN_OR_RETURN(
        auto store, Store::Create(model, options, std::make_shared<HostMemory>(options.allocator)));
    TBE_ASSIGN_OR_RETURN(Plan plan, store->NewPlan(options.features));
    return std::make_unique<HostEngine>(cpu::EngineState{std::move(store), std::move(plan), kernels,
                                                         std::move(executor), threads,
                                                         options.allocator});
  });
}

std::vector<std::string> CpuEngine::Targets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::UsableKernels()) names.emplace_back(kernels->name);
  return names;
}

}  // namespace tbe
