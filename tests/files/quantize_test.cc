// The quantizer, on each instruction set, against PyTorch's bytes and a plain scalar one.
#include <algorithm>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "hwy/targets.h"
#include "quant/census.h"
#include "quant/recipe.h"
#include "quant/scalar.h"
#include "tbe/file/quantize_table.h"
#include "tests/files/files.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tbe::test {
namespace {

using Row = std::vector<float>;

constexpr RowFormat kSearched[] = {RowFormat::kInt2, RowFormat::kInt4, RowFormat::kInt8};

absl::StatusOr<Table> Quantized(const Row& values, int dim, const QuantizeOptions& options,
                                QuantizationError* error = nullptr) {
  return QuantizeTable("t", {values.data(), static_cast<int64_t>(values.size()) / dim, dim},
                       options, error);
}

// One row alone is stored however small it is.
std::string Packed(const Row& row, RowFormat format,
                   QuantizeMethod method = QuantizeMethod::kMinMax) {
  const int dim = static_cast<int>(row.size());
  std::string out(RowBytes(format, dim), '?');
  Must(
      QuantizeRows({row.data(), 1, dim}, {format, method}, reinterpret_cast<uint8_t*>(out.data())));
  return out;
}

Row Served(const Row& row, RowFormat format, QuantizeMethod method = QuantizeMethod::kMinMax) {
  const std::string packed = Packed(row, format, method);
  const auto* data = reinterpret_cast<const uint8_t*>(packed.data());
  return ValuesOf(
      {"t", {data, 1, static_cast<int>(row.size()), static_cast<int>(packed.size()), format}});
}

Row Uniform(float bound, int count) {
  Random random(7);
  Row values(count);
  for (float& value : values) value = bound * random.Signed();
  return values;
}

float ToHalf(float value) { return HalfToFloat(FloatToHalf(value)); }

uint8_t NearestFp8(float value) {
  int best = 0;
  for (int code = 1; code < 0x80; ++code) {
    const double middle = (double{Fp8ToFloat(code - 1)} + Fp8ToFloat(code)) / 2;
    if (std::abs(value) > middle || (std::abs(value) == middle && code % 2 == 0)) best = code;
  }
  return best | (std::signbit(value) ? 0x80 : 0);
}

// Shares no arithmetic with quant/recipe.h.
std::string ScalarPacked(const Row& row, RowFormat format) {
  const FormatTraits traits = TraitsOf(format);
  const int dim = static_cast<int>(row.size());
  std::string out(RowBytes(format, dim), '\0');
  if (!IsInteger(format)) {
    for (int j = 0; j < dim; ++j) {
      if (format == RowFormat::kFp8) out[j] = static_cast<char>(NearestFp8(row[j]));
      if (format == RowFormat::kFp16) StoreFloat(FloatType::kF16, row[j], out.data(), j);
      if (format == RowFormat::kBf16) StoreFloat(FloatType::kBf16, row[j], out.data(), j);
      if (format == RowFormat::kFp32) StoreFloat(FloatType::kF32, row[j], out.data(), j);
    }
    return out;
  }
  const auto [lo, hi] = std::minmax_element(row.begin(), row.end(), [](float a, float b) {
    return a < b || (a == b && std::signbit(a) && !std::signbit(b));
  });
  const bool wide = format == RowFormat::kInt8F32;
  const auto top = static_cast<float>((1 << traits.bits) - 1);
  const float bias = wide ? *lo : ToHalf(*lo);
  float scale = wide ? (*hi - bias) / top : ToHalf((*hi - bias) / top);
  if (!wide && scale == 0) scale = *hi == bias ? 1 : std::copysign(HalfToFloat(1), *hi - bias);
  const float inverse = wide ? top / (*hi - bias + 1e-8F) : 1 / scale;
  StoreFloat(wide ? FloatType::kF32 : FloatType::kF16, scale, out.data(), 0);
  StoreFloat(wide ? FloatType::kF32 : FloatType::kF16, bias, out.data(), 1);
  for (int j = 0; j < dim; ++j) {
    const int code = static_cast<int>(std::clamp(std::rint((row[j] - bias) * inverse), 0.0F, top));
    char& byte = out[traits.header_bytes + j * traits.bits / 8];
    byte = static_cast<char>(byte | code << (j * traits.bits % 8));
  }
  return out;
}

// Below 240 in magnitude: wide, narrow, constant, tiny, heavy-tailed, or full of ties and zeros.
Row RandomRow(Random& random, int dim) {
  const float mean = random.Pick({0.0F, 0.0F, 0.3F, -100.0F});
  const float spread = random.Pick({0.0F, 1e-41F, 1e-7F, 1e-4F, 0.02F, 1.0F, 100.0F});
  const int kind = random.Between(0, 3);
  Row row(dim);
  for (float& value : row) {
    value = random.Signed();
    if (kind == 0) value = std::pow(value, 15.0F);
    value = kind == 1 ? std::rint(value * 31) / 32 * spread : mean + value * spread;
  }
  return row;
}

double SquaredError(const Row& a, const Row& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b[i], 2);
  return sum;
}

// The targets that the quantizer is compiled for, and that this processor has.
std::vector<int64_t> Targets() {
  std::vector<int64_t> targets;
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2, HWY_NEON_WITHOUT_AES}) {
    if ((hwy::SupportedTargets() & target) != 0) targets.push_back(target);
  }
  return targets;
}

class Quantizer : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(, Quantizer, testing::ValuesIn(Targets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST_P(Quantizer, MakesTheBytesOfPyTorchAndFbgemm) {
  const Row row = {-1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2};
  EXPECT_EQ(Packed(row, RowFormat::kInt4), FromHex("66 32 00 bc  30 65 a8 fd"));
  EXPECT_EQ(Packed(row, RowFormat::kInt2), FromHex("00 3c 00 bc  50 ea"));
  EXPECT_EQ(Packed(row, RowFormat::kInt8), FromHex("06 22 00 bc  00 2b 55 6a 80 aa d5 ff"));
  EXPECT_EQ(Packed(row, RowFormat::kInt8F32),
            FromHex("c1 c0 40 3c 00 00 80 bf  00 2a 55 6a 80 aa d4 ff"));
  EXPECT_EQ(Packed(Row(8, 1), RowFormat::kInt4), FromHex("00 3c 00 3c  00 00 00 00"));
  EXPECT_EQ(Packed(Row(8, 0.3F), RowFormat::kInt4), FromHex("37 80 cd 34  ff ff ff ff"));
}

TEST_P(Quantizer, AgreesWithAScalarOneAtAnyDimAlignmentAndStride) {
  Random random(1);
  for (int trial = 0; trial < 1200; ++trial) {
    const RowFormat format = kRowFormats[trial % 8];
    const auto type = static_cast<FloatType>(trial % 3);
    const int dim = trial < 8 ? kMaxDim : random.Between(1, trial % 5 == 0 ? 700 : 70);
    const int rows = trial < 8 ? 1 : random.Between(1, 19);
    const int row_stride = dim + random.Pick({0, 0, 3});
    const int stride = RowBytes(format, dim) + random.Pick({0, 0, 5});
    // Each buffer ends with its last element, and the gaps of the input hold NaNs.
    std::vector<uint8_t> input(1 + int64_t{(rows - 1) * row_stride + dim} * SizeOf(type), 0xFF);
    std::string expected = "?";
    for (int64_t i = 0; i < rows; ++i) {
      Row row = RandomRow(random, dim);
      for (int j = 0; j < dim; ++j) {
        StoreFloat(type, row[j], &input[1], i * row_stride + j);
        row[j] = LoadFloat(type, &input[1], i * row_stride + j);
      }
      expected += ScalarPacked(row, format) + std::string(stride - RowBytes(format, dim), '\0');
    }
    std::string out(expected.size() + 64, '?');
    ASSERT_OK(QuantizeRows({&input[1], rows, dim, type, row_stride},
                           {format, QuantizeMethod::kMinMax, stride},
                           reinterpret_cast<uint8_t*>(&out[1])));
    ASSERT_EQ(out, expected + std::string(64, '?')) << TraitsOf(format).name << " dim " << dim;
  }
}

TEST_P(Quantizer, RoundsEveryHalfAndItsNeighbourhoodToNearestEven) {
  Row halves;
  Row small;
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float tie = (HalfToFloat(bits) + HalfToFloat(bits + 1)) / 2;
    for (const float value :
         {HalfToFloat(bits), tie, -tie, std::nextafter(tie, 0.0F), std::nextafter(tie, FLT_MAX)}) {
      ASSERT_EQ(RoundToHalf(value).bits, FloatToHalf(value));
      halves.push_back(value);
      if (bits % 64 == 0 && std::abs(value) < 248) small.push_back(value);
    }
  }
  EXPECT_EQ(RowsOf(Must(Quantized(halves, 5, {RowFormat::kFp16}))),
            ScalarPacked(halves, RowFormat::kFp16));
  EXPECT_EQ(Packed(small, RowFormat::kFp8), ScalarPacked(small, RowFormat::kFp8));
}

TEST_P(Quantizer, TakesMinusZeroAsTheMinimumWhereverItIs) {
  for (int column = 0; column < 40; ++column) {
    Row row(40, 0);
    row[column] = -0.0F;
    EXPECT_EQ(Packed(row, RowFormat::kInt4).substr(0, 4), FromHex("00 3c 00 80"));
  }
}

TEST_P(Quantizer, RefusesNanAndInfinityAnywhereInAnyFormat) {
  for (const RowFormat format : kRowFormats) {
    for (int column = 0; column < 19; ++column) {
      for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
        Row values(11 * 19, 1);
        values[9 * 19 + column] = bad;
        ASSERT_TRUE(IsInvalid(Quantized(values, 19, {format}).status(),
                              std::isnan(bad) ? R"(table "t": row 9 has a NaN)"
                                              : R"(table "t": row 9 has an infinity)"));
      }
    }
  }
}

TEST_P(Quantizer, RefusesWhatTheFormatCannotHold) {
  const struct {
    RowFormat format;
    Row held;
    Row refused;
  } cases[] = {
      {RowFormat::kInt4, {-65519, 0}, {-70000, 0}},
      {RowFormat::kInt4, {0, 9e5}, {0, 1e6}},
      {RowFormat::kInt2, {0, 1.9e5}, {0, 2e5}},
      {RowFormat::kInt8, {65519, 1e7}, {65520, 1e7}},
      {RowFormat::kInt8F32, {-1e38, 1e38}, {-2e38, 2e38}},
      {RowFormat::kFp8, {-247.9, 240}, {0, 248}},
      {RowFormat::kFp16, {0, 65519}, {-65520, 0}},
      {RowFormat::kBf16, {0, 3.38e38}, {0, FLT_MAX}},
  };
  for (const auto& [format, held, refused] : cases) {
    for (const QuantizeMethod method : {QuantizeMethod::kMinMax, QuantizeMethod::kSearch}) {
      for (const float value : ValuesOf(Must(Quantized(held, 2, {format, method})))) {
        EXPECT_TRUE(std::isfinite(value));
      }
      EXPECT_TRUE(IsInvalid(Quantized(refused, 2, {format, method}).status(),
                            absl::StrCat(TraitsOf(format).name, " cannot hold")));
    }
  }
}

TEST_P(Quantizer, HoldsTinyAndConstantRows) {
  EXPECT_EQ(ValuesOf(Must(Quantized({0, 1e-7, 2, 2}, 2, {}))), (Row{0, 0x1p-23F, 2, 2}));
}

TEST_P(Quantizer, GivesTheLeastScaleToRowsWhoseScaleRoundsToZero) {
  const Row values = Uniform(3e-6F, 100 * 64);
  for (const QuantizeMethod method : {QuantizeMethod::kMinMax, QuantizeMethod::kSearch}) {
    QuantizationError error;
    const Table table = Must(Quantized(values, 64, {RowFormat::kInt8, method}, &error));
    const Row served = ValuesOf(table);
    for (size_t i = 0; i < values.size(); ++i) ASSERT_NEAR(served[i], values[i], 0x1p-25);
    for (int i = 0; i < 100; ++i) {
      ASSERT_EQ(LoadHeader(RowFormat::kInt8, table.layout.row(i)).scale, 0x1p-24F);
    }
    EXPECT_LT(error.relative(), 0.011);
  }
  // The first row's bias rounds up past it. The second's is exact, so it keeps FBGEMM's scale of 1.
  EXPECT_EQ(Served(Row(4, 1 - 0x1p-20F), RowFormat::kInt8), Row(4, 1 - 0x1p-20F));
  EXPECT_EQ(Packed(Row(4, 1), RowFormat::kInt8), FromHex("00 3c 00 3c  00 00 00 00"));
}

TEST_P(Quantizer, RefusesATableThatItsFormatWouldMostlyLose) {
  const struct {
    float bound;
    RowFormat losing;
    RowFormat fitting;
  } cases[] = {
      {7e-4F, RowFormat::kFp8, RowFormat::kInt8},   {1e-8F, RowFormat::kFp8, RowFormat::kBf16},
      {1e-8F, RowFormat::kFp16, RowFormat::kBf16},  {1e-8F, RowFormat::kInt2, RowFormat::kBf16},
      {1e-8F, RowFormat::kInt4, RowFormat::kBf16},  {1e-8F, RowFormat::kInt8, RowFormat::kBf16},
      {1e-42F, RowFormat::kBf16, RowFormat::kFp32}, {1e-10F, RowFormat::kInt8F32, RowFormat::kBf16},
  };
  for (const auto& [bound, losing, fitting] : cases) {
    for (const int rows : {1, 9000}) {
      const Row values = Uniform(bound, rows * 33);
      for (const QuantizeMethod method : {QuantizeMethod::kMinMax, QuantizeMethod::kSearch}) {
        EXPECT_TRUE(IsInvalid(Quantized(values, 33, {losing, method}).status(),
                              absl::StrCat(rows, " of ", rows, " rows would be off by more than ",
                                           "half. Use ", TraitsOf(fitting).name)));
      }
      QuantizationError error;
      EXPECT_OK(Quantized(values, 33, {fitting}, &error).status());
      EXPECT_LT(error.relative(), 0.01);
    }
  }
}

TEST_P(Quantizer, WeighsLostRowsAgainstKeptOnesOnly) {
  const auto verdict = [](RowFormat format, float bound, int small, int ordinary, int zero) {
    Row values = Uniform(bound, small * 8);
    for (const float value : Uniform(1, ordinary * 8)) values.push_back(value);
    values.resize(values.size() + zero * 8);
    return Quantized(values, 8, {format}).status();
  };
  EXPECT_OK(verdict(RowFormat::kFp8, 7e-4F, 50, 50, 0));
  EXPECT_TRUE(IsInvalid(verdict(RowFormat::kFp8, 7e-4F, 51, 50, 1000), "51 of 101 rows"));
  EXPECT_OK(verdict(RowFormat::kFp8, 7e-4F, 0, 0, 10));
  EXPECT_OK(verdict(RowFormat::kInt4, 1e-20F, 1000, 1, 0));  // as weight decay leaves them
}

TEST_P(Quantizer, RefusesABatchThatLosesManyRows) {
  const Row values = Uniform(7e-4F, 64 * 8);
  std::vector<uint8_t> out(values.size());
  EXPECT_OK(QuantizeRows({values.data(), 63, 8}, {RowFormat::kFp8}, out.data()));
  EXPECT_TRUE(
      IsInvalid(QuantizeRows({values.data(), 64, 8}, {RowFormat::kFp8}, out.data()), "Use int8"));
}

// FateOfRow is what the GPU runs.
TEST_P(Quantizer, CountsARowAsLostIfItIsServedWithAnErrorOverAHalf) {
  Random random(6);
  RowCensus seen;
  for (int trial = 0; trial < 8000; ++trial) {
    const RowFormat format = kRowFormats[trial % 8];
    const int dim = random.Between(1, 70);
    const float bound = random.Pick({0.0F, 1e-41F, 1e-40F, 6e-9F, 6e-8F, 4e-7F, 2e-3F, 1e-2F});
    Row row(dim);
    for (float& value : row) value = bound * random.Signed();
    const RowFate fate = FateOfRow(format, dim, [&](int column) { return row[column]; });
    std::vector<uint8_t> out(RowBytes(format, dim));
    RowCensus census;
    ASSERT_OK(QuantizePiece({row.data(), 1, dim}, {format}, out.data(), 0, nullptr, census));
    ASSERT_EQ(census[fate], 1) << trial;
    seen.Add(census);
    if (fate == RowFate::kZero || fate == RowFate::kOrdinary) continue;
    const double error =
        std::sqrt(SquaredError(Served(row, format), row) / SquaredError(row, Row(dim)));
    ASSERT_TRUE(fate == RowFate::kKept ? error < 0.51 : error > 0.49) << trial << ": " << error;
  }
  for (const int64_t count : seen.counts) EXPECT_GT(count, 20);
}

TEST_P(Quantizer, IgnoresTheFloatModesOfTheProcess) {
  const Row row = {1e-41F, 0.3F, 0.7F, 1e-6F, -1e-42F};
  for (const RowFormat format : kRowFormats) {
    const std::string expected = ScalarPacked(row, format);
    std::fenv_t saved;
    std::fegetenv(&saved);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);  // flush to zero, and denormals are zero
#endif
    const std::string packed = Packed(row, format);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetenv(&saved);
    EXPECT_EQ(packed, expected) << TraitsOf(format).name;
  }
}

TEST_P(Quantizer, SearchIsNeverWorseAndTheSameOnEveryTarget) {
  Random random(2);
  for (int trial = 0; trial < 3000; ++trial) {
    const RowFormat format = kSearched[trial % 3];
    const int dim = trial < 3 ? kMaxDim : random.Between(1, 70);
    Row row = RandomRow(random, dim);
    const float factor = random.Pick({1.0F, 1.0F, 300.0F});
    for (float& value : row) value *= factor;
    hwy::SetSupportedTargetsForTest(0);
    const std::string on_best = Packed(row, format, QuantizeMethod::kSearch);
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_EQ(Packed(row, format, QuantizeMethod::kSearch), on_best) << trial;
    ASSERT_LE(SquaredError(Served(row, format, QuantizeMethod::kSearch), row),
              SquaredError(Served(row, format), row));
  }
}

TEST_P(Quantizer, SearchCutsTheErrorOfBellShapedRows) {
  Random random(3);
  Row values(200 * 64);
  for (float& value : values) value = random.Signed() + random.Signed() + random.Signed();
  for (const RowFormat format : kSearched) {
    const Table searched = Must(Quantized(values, 64, {format, QuantizeMethod::kSearch}));
    EXPECT_LT(SquaredError(ValuesOf(searched), values),
              0.88 * SquaredError(ValuesOf(Must(Quantized(values, 64, {format}))), values));
  }
}

TEST_P(Quantizer, ReportsTheErrorThatALookupShows) {
  Random random(4);
  Row values(30 * 21);
  for (float& value : values) value = random.Signed();
  std::fill_n(values.begin(), 21, 0);
  for (const RowFormat format : kRowFormats) {
    QuantizationError error;
    const Row decoded = ValuesOf(Must(Quantized(values, 21, {format}, &error)));
    EXPECT_NEAR(error.relative(),
                std::sqrt(SquaredError(decoded, values) / SquaredError(values, Row(values.size()))),
                1e-6);
    int64_t worst_row = -1;
    double worst = 0;
    for (int64_t i = 1; i < 30; ++i) {
      const Row row(&values[i * 21], &values[i * 21] + 21);
      const double ratio =
          SquaredError(row, {&decoded[i * 21], &decoded[i * 21] + 21}) / SquaredError(row, Row(21));
      if (ratio > worst) worst_row = i;
      worst = std::max(worst, ratio);
    }
    EXPECT_EQ(error.worst_row, worst_row);
    EXPECT_NEAR(error.worst_row_error, std::sqrt(worst), 1e-6);
  }
}

TEST(QuantizeTable, GivesTheSameBytesAndFirstFaultOnAnyNumberOfThreads) {
  Random random(5);
  Row values(40000 * 33);
  for (float& value : values) value = random.Signed();
  QuantizeOptions options;
  options.threads = 1;
  const std::string serial = RowsOf(Must(Quantized(values, 33, options)));
  options.threads = 5;
  EXPECT_EQ(RowsOf(Must(Quantized(values, 33, options))), serial);
  std::fill(values.begin() + 15000 * 33, values.end(), NAN);
  EXPECT_TRUE(IsInvalid(Quantized(values, 33, options).status(), "row 15000 "));
}

TEST(QuantizeTable, ReadsOnlyTheColumnsOfAView) {
  const Row wide = {0, 15, 99, 15, 0, 99};
  EXPECT_EQ(ValuesOf(Must(QuantizeTable("t", {wide.data(), 2, 2, FloatType::kF32, 3}))),
            (Row{0, 15, 15, 0}));
  // The rows of a transposed view are one element apart.
  EXPECT_TRUE(IsInvalid(QuantizeTable("t", {wide.data(), 3, 2, FloatType::kF32, 1}).status(),
                        "row stride"));
}

TEST(QuantizeTable, RefusesBadShapes) {
  const float value = 0;
  EXPECT_EQ(Must(QuantizeTable("t", {nullptr, 0, 4})).layout.rows, 0);
  EXPECT_TRUE(IsInvalid(QuantizeTable("t", {nullptr, 1, 4}).status(), "null"));
  EXPECT_TRUE(IsInvalid(QuantizeTable("t", {&value, 1, 0}).status(), "dim 0"));
  EXPECT_TRUE(IsInvalid(QuantizeTable("t", {&value, 1, kMaxDim + 1}).status(), "dim 16385"));
  EXPECT_TRUE(IsInvalid(QuantizeTable("t", {&value, -1, 1}).status(), "-1"));
  EXPECT_TRUE(IsInvalid(QuantizeTable("t", {&value, kMaxRows + 1, 1}).status(), "row count"));
  EXPECT_TRUE(IsInvalid(
      QuantizeTable("t", {&value, 1, 1}, {RowFormat::kInt4, QuantizeMethod::kMinMax, 4}).status(),
      "stride of 4"));
}

}  // namespace
}  // namespace tbe::test
