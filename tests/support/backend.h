// The engines under test, and the fixture that runs a test on each device.
#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/engine.h"

namespace tbe::test {

enum class Device : uint8_t { kCpu, kGpu };

std::ostream& operator<<(std::ostream& out, Device device);

// For SetUp. Without a usable GPU it skips the test, or fails it if there ought to be one: with
// TBE_REQUIRE_GPU=1, or in a CUDA build on a machine with NVIDIA's driver.
void RequireGpu();

// An engine that lives as long as the program, for its Allocate and Copy.
const Engine& MemoryOf(Device device);

struct Backend {
  std::string name;
  std::unique_ptr<Engine> engine;
};

// On the CPU, each target with one thread and with several, and tables behind a RowSource. On the
// GPU, tables that are uploaded, served in place, left on the host with and without a cache that
// evicts, and a mix with remote ones. Tables served in place lie between guards, with the stride
// and the alignment that they have in `model`.
std::vector<Backend> BackendsOf(Device device, const Model& model,
                                const std::vector<Feature>& features);

// From now on, BackendsOf returns the engines of `make` instead. Call it before the tests run.
void ReplaceBackends(
    std::function<std::vector<Backend>(Device, const Model&, const std::vector<Feature>&)> make);

class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() == Device::kGpu) RequireGpu();
  }
};

// Declares a suite whose tests are named Suite.Test/cpu and Suite.Test/gpu.
// NOLINTBEGIN(bugprone-macro-parentheses): `Suite` is a name.
#define TBE_DEVICE_SUITE(Suite)                                                                   \
  using Suite = ::tbe::test::DeviceTest;                                                          \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                               \
                           testing::Values(::tbe::test::Device::kCpu, ::tbe::test::Device::kGpu), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tbe::test
