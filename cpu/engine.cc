// This file has the CPU's Backend, and the factory that makes an engine of it.
#include "tbe/cpu/engine.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_join.h"
#include "cpu/context.h"
#include "cpu/ticket.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::Processors processors, std::shared_ptr<Allocator> allocator)
      : processors_(std::move(processors)), allocator_(std::move(allocator)) {}

  absl::StatusOr<std::vector<Table>> Place(std::vector<Table> tables,
                                           const Model* /*current*/) override {
    for (const Table& table : tables) {
      if (table.gpu) {
        return InvalidArgument("table ", Quoted(table.name), " is in the memory of GPU ",
                               *table.gpu, ", which the CPU cannot read");
      }
    }
    return tables;
  }

  std::shared_ptr<Allocator> host_allocator() const override { return allocator_; }

  absl::Status Download(void* /*to*/, const void* /*from*/, int64_t /*bytes*/) const override {
    return InvalidArgument("it is in the memory of a GPU, which the CPU cannot read");
  }

  absl::StatusOr<std::shared_ptr<ContextBackend>> NewContext(
      std::shared_ptr<const EngineState> engine, const ContextOptions& options) override {
    return cpu::NewContext(std::move(engine), options, processors_);
  }

  absl::StatusOr<std::shared_ptr<TicketBackend>> NewTicket() override {
    return cpu::NewTicket(allocator_);
  }

  std::string description() const override {
    return absl::StrCat("cpu (", processors_.kernels->name, ", ", processors_.threads,
                        processors_.threads == 1 ? " thread)" : " threads)");
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) const override {
    return Buffer::Allocate(bytes, allocator_);
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const override {
    std::memmove(to, from, bytes);
    return absl::OkStatus();
  }

 private:
  const cpu::Processors processors_;
  const std::shared_ptr<Allocator> allocator_;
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
    auto backend = std::make_shared<CpuBackend>(
        cpu::Processors{kernels, std::move(executor), threads}, options.allocator);
    TBE_ASSIGN_OR_RETURN(auto state, EngineState::Create(model, options, std::move(backend)));
    return std::unique_ptr<CpuEngine>(new CpuEngine(std::move(state)));
  });
}

std::vector<std::string> CpuEngine::Targets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::UsableKernels()) names.emplace_back(kernels->name);
  return names;
}

}  // namespace tbe
