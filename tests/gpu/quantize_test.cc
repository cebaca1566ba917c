// The GPU's quantizer, held to the CPU's bytes and refusals.
#include "tbe/cuda/quantize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "quant/scalar.h"
#include "tbe/cuda/engine.h"
#include "tbe/device/host_lookup.h"
#include "tests/support/backend.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

struct Matrix {
  Matrix(int64_t rows, int dim, FloatType type, int gap = 0)
      : bytes(rows * (dim + gap) * SizeOf(type), 0xFF),  // NaN between the rows
        view{bytes.data(), rows, dim, type, dim + gap} {}

  void Set(int64_t row, int column, float value) {
    StoreFloat(view.type, value, bytes.data(), row * view.row_stride + column);
  }

  Bytes bytes;
  FloatRows view;
};

// Rows that every format holds: wide, tiny, subnormal, constant, far from zero, full of ties, or
// with zeros of both signs at their ends.
void FillAwkwardly(Matrix& matrix, Random& random) {
  for (int64_t row = 0; row < matrix.view.rows; ++row) {
    const float spread = random.Pick({100.0F, 1.0F, 1e-3F, 1e-7F, 1e-40F, 0.0F});
    const float center = random.Pick({0.0F, 0.0F, 0.3F, -100.0F});
    const int kind = random.Between(0, 3);
    for (int column = 0; column < matrix.view.dim; ++column) {
      float value = center + spread * random.Signed();
      if (kind == 0) value = static_cast<float>(random.Between(0, 30)) / 2;
      if (kind == 1) value = random.Pick({0.0F, -0.0F, center});
      matrix.Set(row, column, value);
    }
  }
}

void ExpectSameAsCpu(const Matrix& matrix, RowFormat format, int padding = 0, int shift = 0) {
  SCOPED_TRACE(absl::StrCat(TraitsOf(format).name, ", dim ", matrix.view.dim, ", type ",
                            static_cast<int>(matrix.view.type), ", shift ", shift));
  const int stride = RowBytes(format, matrix.view.dim) + padding;
  Bytes expected(matrix.view.rows * stride, kSentinel);
  const Engine& gpu = MemoryOf(Device::kGpu);
  const GuardedBuffer floats(gpu, matrix.bytes.data(), static_cast<int64_t>(matrix.bytes.size()),
                             shift * SizeOf(matrix.view.type));
  const GuardedBuffer out(gpu, expected.data(), static_cast<int64_t>(expected.size()), shift);
  FloatRows on_gpu = matrix.view;
  on_gpu.data = floats.data();

  const absl::Status verdict =
      QuantizeRows(matrix.view, {format, QuantizeMethod::kMinMax, stride}, expected.data());
  ASSERT_EQ(QuantizeRowsOnGpu(on_gpu, out.data(), {format, stride}), verdict);
  if (!verdict.ok()) return;
  const Bytes got = out.Read();
  const auto at = std::mismatch(got.begin(), got.end(), expected.begin()).first - got.begin();
  EXPECT_EQ(at, got.size()) << "row " << at / stride << ", byte " << at % stride;
}

class GpuQuantizer : public testing::Test {
 protected:
  void SetUp() override { RequireGpu(); }
};

TEST_F(GpuQuantizer, MakesTheBytesOfTheCpu) {
  Random random(1);
  for (const FloatType type : {FloatType::kF32, FloatType::kF16, FloatType::kBf16}) {
    for (const int dim : {1, 3, 8, 13, 64, 128, 200, 1031, kMaxDim}) {
      for (const int odd : {0, 1}) {
        Matrix matrix(dim > 1000 ? 13 : 333, dim, type, odd * 3);
        FillAwkwardly(matrix, random);
        for (const RowFormat format : kRowFormats) {
          Bytes packed(matrix.view.rows * RowBytes(format, dim));
          ASSERT_OK(QuantizeRows(matrix.view, {format}, packed.data()));
          ExpectSameAsCpu(matrix, format, odd * 5, odd);
        }
      }
    }
  }
}

TEST_F(GpuQuantizer, RoundsEveryHalfThatFp8Holds) {
  Matrix matrix(0x5BC0 / 8, 16, FloatType::kF32);  // 0x5BC0 is 248
  for (int bits = 0; bits < 0x5BC0; ++bits) {
    matrix.Set(bits / 8, bits % 8, HalfToFloat(bits));
    matrix.Set(bits / 8, 8 + bits % 8, -std::nextafter(HalfToFloat(bits), INFINITY));
  }
  for (const RowFormat format : kRowFormats) ExpectSameAsCpu(matrix, format);
}

TEST_F(GpuQuantizer, RefusesTheFirstRowThatTheCpuRefuses) {
  Random random(2);
  for (const float value : {NAN, -NAN, INFINITY, -INFINITY, -70000.0F, 1e6F, 248.0F, 3.4e38F}) {
    Matrix matrix(500, 70, FloatType::kF32);
    FillAwkwardly(matrix, random);
    matrix.Set(77, 69, value);
    matrix.Set(400, 0, value);
    for (const RowFormat format : kRowFormats) ExpectSameAsCpu(matrix, format);
  }
}

TEST_F(GpuQuantizer, StoresAndRefusesTinyRowsAsTheCpuDoes) {
  Random random(3);
  int refusals = 0;
  for (const FloatType type : {FloatType::kF32, FloatType::kF16, FloatType::kBf16}) {
    // Some bounds put the rows on either side of being lost. The message has the count of each.
    for (const float bound : {1e-41F, 6e-9F, 6e-8F, 3e-6F, 7e-4F, 1.8e-3F}) {
      for (const int dim : {5, 64}) {
        Matrix matrix(700, dim, type);
        for (int i = 0; i < 700 * dim; ++i) matrix.Set(i / dim, i % dim, bound * random.Signed());
        for (const RowFormat format : kRowFormats) {
          Bytes packed(700 * RowBytes(format, dim));
          refusals += QuantizeRows(matrix.view, {format}, packed.data()).ok() ? 0 : 1;
          ExpectSameAsCpu(matrix, format);
        }
      }
    }
  }
  EXPECT_GT(refusals, 40);
}

TEST_F(GpuQuantizer, RefusesEvenASmallTableThatItsFormatWouldLose) {
  std::vector<float> floats = {7e-4F, -7e-4F, 0, 0};
  const GuardedBuffer on_gpu(MemoryOf(Device::kGpu), floats.data(), 4 * sizeof(float));
  EXPECT_TRUE(IsInvalid(QuantizeTableOnGpu("a", {on_gpu.data(), 2, 2}, {RowFormat::kFp8}).status(),
                        "1 of 1 rows would be off by more than half. Use int8"));
  EXPECT_OK(QuantizeTableOnGpu("a", {on_gpu.data(), 2, 2}, {RowFormat::kInt8}).status());
}

TEST_F(GpuQuantizer, MakesATableThatIsServedInPlace) {
  std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4};
  EXPECT_TRUE(IsInvalid(QuantizeTableOnGpu("a", {floats.data(), 2, 4}).status(),
                        "table \"a\": GPU 0 cannot reach the floats"));
  const GuardedBuffer on_gpu(MemoryOf(Device::kGpu), floats.data(), 8 * sizeof(float));
  const Table table = Must(QuantizeTableOnGpu("a", {on_gpu.data(), 2, 4}));
  const auto engine = Must(CudaEngine::Create(Must(Model::FromTables({table}))));
  EXPECT_EQ(engine->model().tables()[0].layout.data, table.layout.data);

  const std::vector<int32_t> ids = {0, 1};
  const std::vector<int32_t> offsets = {0, 2};
  std::vector<float> sum(4);
  EXPECT_OK(PooledFromHost(*engine, *Must(engine->NewContext()), {ids, offsets}, sum));
  EXPECT_EQ(sum, (std::vector<float>{15, 1, 5, 19}));
}

}  // namespace
}  // namespace tbe::test
