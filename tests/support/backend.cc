#include "tests/support/backend.h"

#include <unistd.h>

#include <cstdlib>
#include <list>
#include <string_view>

#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tests/support/guarded_buffer.h"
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
  const Model guarded = GuardedCopy(model, MemoryOf(device));
  const auto allocator = std::make_shared<GuardedAllocator>(MemoryOf(device));
  std::vector<Backend> backends;
  if (device == Device::kGpu) {
    backends.push_back({"gpu, tables uploaded", Must(CudaEngine::Create(model, {{features}}))});
    backends.push_back(
        {"gpu, tables in place", Must(CudaEngine::Create(guarded, {{features}, 0, allocator}))});
    return backends;
  }
  for (const std::string& target : CpuEngine::Targets()) {
    for (const int threads : {1, 3}) {
      auto engine =
          Must(CpuEngine::Create(guarded, {{features}, threads, nullptr, target, allocator}));
      std::string name = engine->description();
      backends.push_back({std::move(name), std::move(engine)});
    }
  }
  return backends;
}

}  // namespace tbe::test
