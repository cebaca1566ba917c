// What the pooled kernel presumes of its launch. These need the CUDA headers, but no GPU.
#include "cuda/kernels/launch_shape.h"

#include <vector>

#include "cuda/kernels/tuning.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

namespace tbe::cuda {
namespace {

using test::Must;
using test::Random;

TEST(Divisor, DividesEveryDividendItIsMeantFor) {
  Random random(1);
  for (int trial = 0; trial < 100000; ++trial) {
    const auto divisor =
        static_cast<uint32_t>(1 + random.Below(int64_t{1} << random.Between(0, 30)));
    const auto multiple = static_cast<uint32_t>((1 + random.Below(INT32_MAX / divisor)) * divisor);
    for (const uint32_t dividend : {0U, multiple - 1, multiple, uint32_t{INT32_MAX}}) {
      ASSERT_EQ(Divisor(divisor).Divide(dividend), dividend / divisor)
          << dividend << "/" << divisor;
    }
  }
}

TEST(LaunchShapes, TilesCoverTheLineAndFitTheirSharedMemory) {
  Random random(2);
  for (int trial = 0; trial < 20000; ++trial) {
    const int dim = random.Pick({1, 16, 100, 128, 520, kMaxDim});
    const RowFormat format = kRowFormats[random.Below(std::size(kRowFormats))];
    const Model model =
        Must(Model::FromTables({{"a", {nullptr, 0, dim, RowBytes(format, dim), format}}}));
    const int features = random.Pick({1, 2, 26, 300});
    const LaunchShapes shapes(
        Must(Plan::Create(model, std::vector<Feature>(features, {"a"}))),
        {random.Pick({1, 14, 108, 132}), random.Pick({4, 8}), random.Pick({3, 7})});
    const auto up_to = [&](int64_t limit) {
      return static_cast<int32_t>(random.Below((limit >> random.Between(0, 30)) + 1));
    };
    const int batch = up_to(kMaxBags / features);
    const int bags = batch * features;
    const int64_t equal = int64_t{bags} * random.Between(0, 40);
    const int ids = random.OneIn(2) && equal <= kMaxIds ? static_cast<int>(equal) : up_to(kMaxIds);
    const bool weighted = random.OneIn(2);
    const PooledShape shape = shapes.Pooled({BagMap(batch), bags, ids, false}, weighted);

    SCOPED_TRACE(trial);
    const int64_t window = 2 * int64_t{shape.half_window};
    ASSERT_GT(window, 0);
    ASSERT_LE(window, tuning::kMaxWindow);
    ASSERT_LE(window, int64_t{shape.bag_cost} * (tuning::kThreads - 1));
    ASSERT_GE(shape.wholes, 0);
    ASSERT_LE(shape.halves_first + shape.wholes, shape.tiles);
    ASSERT_GT(shape.prefetch_blocks, 0);
    const int64_t last_place = ids + int64_t{shape.bag_cost} * bags + window * (features - 1);
    ASSERT_GT((int64_t{shape.tiles} + shape.wholes) * shape.half_window, last_place);
  }
}

}  // namespace
}  // namespace tbe::cuda
