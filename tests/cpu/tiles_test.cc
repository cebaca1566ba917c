// These tests aim at the seams of the CPU's pooled kernel. It has code for each width of tile, and
// chooses a method by the mean length of the bags. It also prefetches in another way, and finds
// fewer rows at a time, if the tables are too large for the cache.
#include <cstdint>

#include "tests/support/harness.h"

namespace tbe::test {
namespace {

// With AVX2, the dims up to this one give every width of tile, both alone in a row and repeated.
constexpr int kLastDim = 27 * 8;

// Runs bags of one id, short bags and long ones, each kind in a request of its own.
void RunEachMethod(const TableSpec& spec, Random& random) {
  SCOPED_TRACE(testing::Message() << TraitsOf(spec.format).name << ", dim " << spec.dim);
  Harness harness(Device::kCpu, RandomModel({spec}, random));
  for (const Ints& lengths : {Ints(19, 1), Ints{3, 0, 1, 5, 2, 4}, Ints{7, 0, 67, 1}}) {
    harness.RunPooled(RandomBatch(harness.plan(), lengths, random), random);
  }
}

TEST(Tiles, OfEveryWidthHaveTheBitsOfTheReference) {
  Random random(1);
  for (const RowFormat format : kRowFormats) {
    for (int dim = 8; dim <= kLastDim; dim += 8) {
      const int missing = random.Pick({0, 0, 1, 4, 7});
      const Placement placement = random.Pick({Placement::kTight, Placement::kOdd});
      RunEachMethod({format, dim - missing, 13, placement}, random);
    }
  }
}

// Some methods scale the sums by a power of two, which must not make one overflow or underflow.
TEST(Tiles, KeepExtremeValues) {
  Random random(2);
  for (const RowFormat format : {RowFormat::kInt4, RowFormat::kInt8, RowFormat::kBf16}) {
    for (const Values values : kAllValues) {
      for (const int dim : {8, 56, 64, 101, 136}) {
        RunEachMethod({format, dim, 61, Placement::kTight, values}, random);
      }
    }
  }
}

TEST(RowWindow, SlidesOverShortAndLongBagsInSmallAndLargeTables) {
  Random random(3);
  for (const int64_t rows : {61, 20'000}) {
    Harness harness(Device::kCpu, RandomModel({{RowFormat::kInt4, 136, rows}}, random));
    Ints mixed = RandomLengths(1500, 3, random);
    mixed[40] = 512;
    mixed[41] = 513;
    mixed[900] = 1100;
    for (const Ints& lengths : {Ints(4200, 1), RandomLengths(3000, 3, random), mixed}) {
      harness.RunPooled(RandomBatch(harness.plan(), lengths, random), random);
    }
  }
}

}  // namespace
}  // namespace tbe::test
