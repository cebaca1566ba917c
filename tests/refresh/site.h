// The places where an engine can keep tables that it refreshes.
#pragma once

#include <memory>
#include <ostream>

#include "tbe/device/select.h"
#include "tests/support/backend.h"

namespace tbe::test {

enum class Site : uint8_t { kCpu, kGpu, kBehindGpu };

inline constexpr int64_t kSmallCacheBytes = 16 << 10;

inline Device DeviceOf(Site site) { return site == Site::kCpu ? Device::kCpu : Device::kGpu; }

// So that the name of each test ends in /cpu or /gpu.
inline std::ostream& operator<<(std::ostream& out, Site site) { return out << DeviceOf(site); }

// Behind a GPU, all tables are on the host, and there is a small cache.
inline absl::StatusOr<std::unique_ptr<Engine>> CreateAt(Site site, const Model& model,
                                                        DeviceOptions options) {
  if (site == Site::kBehindGpu) {
    for (const Table& table : model.tables()) options.host_tables.push_back(table.name);
    options.gpu_cache_bytes = kSmallCacheBytes;
  }
  return CreateEngine(model, site == Site::kCpu ? "cpu" : "cuda", options);
}

// These name their tests Suite.Test/cpu, Suite.Test/gpu and HostTables/Suite.Test/gpu.
#define TBE_AT_SITES(Prefix, Suite, ...)                                \
  INSTANTIATE_TEST_SUITE_P(Prefix, Suite, testing::Values(__VA_ARGS__), \
                           testing::PrintToStringParamName())
#define TBE_ON_THE_CPU(Suite) TBE_AT_SITES(, Suite, Site::kCpu)
#define TBE_ON_THE_GPU(Suite) TBE_AT_SITES(, Suite, Site::kGpu)
#define TBE_BEHIND_THE_GPU(Suite) TBE_AT_SITES(HostTables, Suite, Site::kBehindGpu)
#define TBE_ON_BOTH_DEVICES(Suite) TBE_AT_SITES(, Suite, Site::kCpu, Site::kGpu)
#define TBE_AT_EVERY_SITE(Suite) \
  TBE_ON_BOTH_DEVICES(Suite);    \
  TBE_BEHIND_THE_GPU(Suite)

}  // namespace tbe::test
