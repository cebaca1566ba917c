// The conformance suite, on engines whose rows are in a server and in a cluster.
#include <memory>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tests/support/backend.h"
#include "tests/support/status.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"

namespace tbe::test {
namespace {

// Small enough to evict.
constexpr int64_t kCacheBytes = 16 << 10;

std::unique_ptr<Engine> EngineOn(Device device, const std::string& address,
                                 const std::vector<Feature>& features, bool cached) {
  LoadOptions load = Uncached();
  if (cached) load.remote_cache_bytes = kCacheBytes;
  const Model model = Must(Model::Load(address, load));
  if (device == Device::kCpu) return Must(CpuEngine::Create(model, {{features}, cached ? 3 : 1}));
  CudaOptions options = {{features}};
  options.placement.cache_bytes = cached ? kCacheBytes : 0;
  return Must(CudaEngine::Create(model, options));
}

int Main() {
  Servers single;
  Servers cluster(3, 1);
  int models = 0;
  ReplaceBackends([&](Device device, const Model& model, const std::vector<Feature>& features) {
    const std::string name = std::to_string(++models);  // an engine would follow a reused one
    const bool cluster_is_cached = models % 2 == 0;
    std::vector<Backend> backends;
    for (Servers* servers : {&single, &cluster}) {
      const bool cached = (servers == &cluster) == cluster_is_cached;
      MustPublish(model, servers->Address(name));
      backends.push_back(
          {std::string(servers == &single ? "one node" : "cluster") + (cached ? ", cached" : ""),
           EngineOn(device, servers->Address(name), features, cached)});
    }
    return backends;
  });
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace tbe::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return tbe::test::Main();
}
