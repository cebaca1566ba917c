// Picking an engine by name, and lookups from host memory.
#include <cstdlib>
#include <string>
#include <vector>

#include "tbe/device/host_lookup.h"
#include "tbe/device/select.h"
#include "tests/support/backend.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using Floats = std::vector<float>;

Model SmallModel() { return Must(Model::FromTables({SmallTable()})); }

// CUDA reads its environment once, so this needs a process of its own.
[[noreturn]] void ServeWithTheGpuHidden() {
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  const absl::Status why = CudaEngine::CheckDevice();
  std::string log;
  const auto engine = Must(
      CreateEngine(SmallModel(), "auto", {{{}, [&](absl::string_view line) { log += line; }}}));
  const std::vector<int32_t> one = {1};
  Floats out(4);
  Must(Must(engine->NewContext())->Pooled({one, {}, one}, out));
  std::cerr << log;
  const bool as_expected = !engine->gpu() && out == Floats{15, 0, 3, 4} &&
                           absl::IsUnavailable(why) && absl::EndsWith(log, why.message()) &&
                           CreateEngine(SmallModel(), "cuda").status() == why;
  std::_Exit(as_expected ? 0 : 1);
}

TEST(Select, AutoFallsBackToTheCpuAndSaysWhy) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ServeWithTheGpuHidden(), testing::ExitedWithCode(0), "auto picked cpu .*: .+");
}

TEST(Select, PassesTheOptionsOn) {
  const auto engine = Must(CreateEngine(SmallModel(), "cpu", {{{{"a"}, {"a"}}}, 3}));
  EXPECT_EQ(engine->plan().width(), 8);
  EXPECT_TRUE(absl::StrContains(engine->description(), "3 threads")) << engine->description();
}

TEST(Select, AutoDoesNotHideAnUnknownTable) {
  EXPECT_TRUE(IsError(CreateEngine(SmallModel(), "auto", {{{{"b"}}}}).status(),
                      absl::StatusCode::kNotFound, R"(no table "b")"));
}

TEST(Select, KnowsItsNames) {
  for (const char* name : {"cpu", "auto", "cuda", "cuda:0", "cuda:12"}) {
    EXPECT_TRUE(IsDeviceName(name)) << name;
  }
  for (const char* name : {"", "gpu", "CPU", "cuda:", "cuda:-1", "cuda:x", "cuda0", "cpu:0"}) {
    EXPECT_FALSE(IsDeviceName(name)) << name;
    EXPECT_TRUE(IsInvalid(CreateEngine(SmallModel(), name).status(), "unknown device"));
  }
  EXPECT_TRUE(absl::IsUnavailable(CreateEngine(SmallModel(), "cuda:999").status()));
}

TBE_DEVICE_SUITE(FromHost);

TEST_P(FromHost, GivesTheOutputAndTheWholeVerdict) {
  const auto engine = Must(CreateEngine(SmallModel(), GetParam() == Device::kCpu ? "cpu" : "cuda"));
  const auto context = Must(engine->NewContext());
  std::vector<int64_t> ids = {1, 2};
  const std::vector<int32_t> lengths = {1, 1};
  const Floats weights = {2, -1};
  Floats out(9, 7);
  ASSERT_OK(PooledFromHost(*engine, *context, {ids, {}, lengths, weights.data()},
                           {out.data(), 9, FloatType::kF32, 5}));
  EXPECT_EQ(out, (Floats{30, 0, 6, 8, 7, -5, -15, 0, -6}));

  ids[0] = 3;
  EXPECT_TRUE(IsOutOfRange(SequenceFromHost(*engine, *context, {ids, {}, lengths}, out), "id 3"));
  EXPECT_EQ(out, (Floats{0, 0, 0, 0, 5, 15, 0, 6, -6}));

  EXPECT_TRUE(IsInvalid(PooledFromHost(*engine, *context, {ids, {}, lengths}, {}), "needs 8"));
  EXPECT_OK(PooledFromHost(*engine, *context, {}, {}));
}

}  // namespace
}  // namespace tbe::test
