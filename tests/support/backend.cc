#include "tests/support/backend.h"

#include <unistd.h>

#include <cstdlib>
#include <list>
#include <string_view>

#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/memory_source.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using MakeBackends =
    std::function<std::vector<Backend>(Device, const Model&, const std::vector<Feature>&)>;

MakeBackends& Replacement() {
  static MakeBackends make;
  return make;
}

bool GpuIsExpected() {
  const char* required = std::getenv("TBE_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1") return true;
  return TBE_CUDA_BUILD != 0 && access("/dev/nvidiactl", F_OK) == 0;
}

Model GuardedCopy(const Model& model, const Engine& memory) {
  const auto buffers = std::make_shared<std::list<GuardedBuffer>>();
  const auto copy = [&](const void* data, int64_t bytes) {
    const int shift = static_cast<int>(reinterpret_cast<uintptr_t>(data) % 32);
    return buffers->emplace_back(memory, data, bytes, shift).data();
  };
  std::vector<Table> tables(model.tables().begin(), model.tables().end());
  for (Table& table : tables) {
    TableLayout& layout = table.layout;
    layout.data = copy(layout.data, layout.bytes());
    if (layout.remap.size != 0) layout.remap.data = copy(layout.remap.data, layout.remap.bytes());
    table.owner = buffers;
    table.gpu = memory.gpu();
  }
  return Must(Model::FromTables(std::move(tables)));
}

std::vector<Backend> GpuBackends(const Model& model, const std::vector<Feature>& features) {
  static const std::shared_ptr<Executor> gatherers = Must(NewThreadPool(3));
  std::vector<Backend> backends;
  CudaOptions options = {{features}};
  const auto add = [&](const char* name, const Model& tables) {
    backends.push_back({name, Must(CudaEngine::Create(tables, options))});
  };
  add("gpu, tables uploaded", model);
  options.allocator = std::make_shared<GuardedAllocator>(MemoryOf(Device::kGpu));
  add("gpu, tables in place", GuardedCopy(model, MemoryOf(Device::kGpu)));

  const Model on_host = GuardedCopy(model, MemoryOf(Device::kCpu));
  PlacementOptions& placement = options.placement;
  placement.executor = gatherers;
  for (const Table& table : model.tables()) placement.host_tables.push_back(table.name);
  add("gpu, tables on the host", on_host);
  for (const Table& table : model.tables()) {
    // A quarter of it, and the few rows and tags without which a small table would have no cache.
    placement.cache_bytes +=
        table.layout.bytes() / 4 + int64_t{10} * (table.layout.row_bytes() + 24);
  }
  add("gpu, tables on the host behind a small cache", on_host);
  placement.host_tables.clear();
  for (size_t i = 2; i < model.tables().size(); i += 3) {
    placement.host_tables.push_back(model.tables()[i].name);
  }
  add("gpu, tables by turns remote, on the GPU and on the host", Remote(on_host, 3));
  return backends;
}

std::vector<Backend> CpuBackends(const Model& model, const std::vector<Feature>& features) {
  const Model guarded = GuardedCopy(model, MemoryOf(Device::kCpu));
  const auto allocator = std::make_shared<GuardedAllocator>(MemoryOf(Device::kCpu));
  std::vector<Backend> backends;
  const auto add = [&](const Model& tables, const std::string& target, int threads,
                       const char* remark) {
    auto engine =
        Must(CpuEngine::Create(tables, {{features}, threads, nullptr, target, allocator}));
    std::string name = engine->description() + remark;
    backends.push_back({std::move(name), std::move(engine)});
  };
  for (const std::string& target : CpuEngine::Targets()) {
    for (const int threads : {1, 3}) add(guarded, target, threads, "");
  }
  add(Remote(guarded), {}, 1, ", tables remote");
  if (model.tables().size() > 1) add(Remote(guarded, 2), {}, 3, ", every other table remote");
  return backends;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, Device device) {
  return out << (device == Device::kCpu ? "cpu" : "gpu");
}

void RequireGpu() {
  static const absl::Status status = CudaEngine::CheckDevice();
  if (status.ok()) return;
  ASSERT_FALSE(GpuIsExpected()) << "this machine should have a usable GPU: " << status.ToString();
  GTEST_SKIP() << status.message();
}

const Engine& MemoryOf(Device device) {
  const auto model = [] { return Must(Model::FromTables({SmallTable()})); };
  if (device == Device::kCpu) {
    static const Engine* const cpu = Must(CpuEngine::Create(model(), {{}, 1})).release();
    return *cpu;
  }
  static const Engine* const gpu = Must(CudaEngine::Create(model())).release();
  return *gpu;
}

void ReplaceBackends(MakeBackends make) { Replacement() = std::move(make); }

std::vector<Backend> BackendsOf(Device device, const Model& model,
                                const std::vector<Feature>& features) {
  if (Replacement() != nullptr) return Replacement()(device, model, features);
  return device == Device::kGpu ? GpuBackends(model, features) : CpuBackends(model, features);
}

}  // namespace tbe::test
