// These tests check the conversions of quant/scalar.h against arithmetic that shares no code with
// them.
#include "quant/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "absl/base/casts.h"
#include "gtest/gtest.h"

namespace tbe {
namespace {

// A Narrow describes a float type that is narrower than fp32, and computes its values in double.
struct Narrow {
  int exponent_bits;
  int mantissa_bits;

  uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t infinity() const { return sign() - (1U << mantissa_bits); }

  // Returns the value of `bits`. It treats the highest exponent as an ordinary one, so the bits of
  // infinity give the power of two that follows the greatest finite value.
  double Value(uint32_t bits) const {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const int exponent = static_cast<int>((bits & ~sign()) >> mantissa_bits);
    const double fraction = std::ldexp(bits % (1U << mantissa_bits), -mantissa_bits);
    const double magnitude =
        exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
    return (bits & sign()) != 0 ? -magnitude : magnitude;
  }
};

constexpr Narrow kHalf = {5, 10};
constexpr Narrow kBf16 = {8, 7};
constexpr Narrow kFp8 = {4, 3};

uint64_t BitsOf(double value) { return absl::bit_cast<uint64_t>(value); }

void ExpectWidensEveryPattern(const Narrow& narrow, float (*widen)(uint16_t)) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const uint32_t magnitude = bits & 0x7FFF;
    if (magnitude > narrow.infinity()) {
      ASSERT_TRUE(std::isnan(widen(bits))) << bits;
    } else {
      const double factor = magnitude == narrow.infinity() ? INFINITY : 1;
      ASSERT_EQ(BitsOf(widen(bits)), BitsOf(narrow.Value(bits) * factor)) << bits;
    }
  }
}

// Tries each value of the type, the tie between it and the next, and the floats on both sides of
// that tie.
void ExpectRoundsToNearestEven(const Narrow& narrow, uint16_t (*round)(float)) {
  for (const uint32_t sign : {0U, narrow.sign()}) {
    for (uint32_t low = sign; low < (sign | narrow.infinity()); ++low) {
      const auto tie = static_cast<float>((narrow.Value(low) + narrow.Value(low + 1)) / 2);
      ASSERT_EQ(round(static_cast<float>(narrow.Value(low))), low);
      ASSERT_EQ(round(std::nextafter(tie, 0.0F)), low);
      ASSERT_EQ(round(tie), low + low % 2);
      ASSERT_EQ(round(std::nextafter(tie, tie * INFINITY)), low + 1);
    }
    const float one = sign == 0 ? 1 : -1;
    EXPECT_EQ(round(one * INFINITY), sign | narrow.infinity());
    EXPECT_EQ(round(one * std::numeric_limits<float>::max()), sign | narrow.infinity());
    EXPECT_EQ(round(one * std::numeric_limits<float>::denorm_min()), sign);
  }
  for (const uint32_t nan : {0x7F800001U, 0xFF800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_EQ(round(absl::bit_cast<float>(nan)), kNanBits16);
  }
}

TEST(Scalar, WidensEveryHalf) { ExpectWidensEveryPattern(kHalf, HalfToFloat); }
TEST(Scalar, WidensEveryBf16) { ExpectWidensEveryPattern(kBf16, Bf16ToFloat); }
TEST(Scalar, RoundsToHalf) { ExpectRoundsToNearestEven(kHalf, FloatToHalf); }
TEST(Scalar, RoundsToBf16) { ExpectRoundsToNearestEven(kBf16, FloatToBf16); }

TEST(Scalar, WidensEveryFp8) {
  for (uint32_t bits = 0; bits <= 0xFF; ++bits) {
    ASSERT_EQ(BitsOf(Fp8ToFloat(bits)), BitsOf(kFp8.Value(bits))) << bits;
  }
  EXPECT_EQ(Fp8ToFloat(0x7F), 480);
}

TEST(Scalar, RoundsToE4m3AndSaturates) {
  for (const uint32_t sign : {0U, kFp8.sign()}) {
    for (uint32_t low = sign; low < (sign | 0x7E); ++low) {
      const auto tie = static_cast<float>((kFp8.Value(low) + kFp8.Value(low + 1)) / 2);
      ASSERT_EQ(FloatToE4m3(static_cast<float>(kFp8.Value(low))), low);
      ASSERT_EQ(FloatToE4m3(std::nextafter(tie, 0.0F)), low);
      ASSERT_EQ(FloatToE4m3(tie), low + low % 2);
      ASSERT_EQ(FloatToE4m3(std::nextafter(tie, tie * INFINITY)), low + 1);
    }
    const float one = sign == 0 ? 1 : -1;
    for (const float large : {448.0F, 465.0F, 480.0F, 1e38F, INFINITY}) {
      EXPECT_EQ(FloatToE4m3(one * large), sign | 0x7E);
    }
    EXPECT_EQ(FloatToE4m3(one * std::numeric_limits<float>::denorm_min()), sign);
    const uint8_t codes[] = {static_cast<uint8_t>(sign | 0x7E), static_cast<uint8_t>(sign | 0x7F)};
    EXPECT_EQ(LoadFloat(FloatType::kF8, codes, 0), one * 448);
    EXPECT_TRUE(std::isnan(LoadFloat(FloatType::kF8, codes, 1)));
  }
}

TEST(Scalar, CodesStartInTheLowBitsAfterScaleAndBias) {
  const uint8_t row[] = {0x00, 0x40, 0x00, 0xBC, 0b11100100, 0x07};  // scale 2, bias -1
  for (int column = 0; column < 4; ++column) {
    EXPECT_EQ(DecodeElement(RowFormat::kInt2, row, column), 2 * column - 1);
  }
  EXPECT_EQ(DecodeElement(RowFormat::kInt4, row, 0), 7);
  EXPECT_EQ(DecodeElement(RowFormat::kInt4, row, 1), 27);
  EXPECT_EQ(DecodeElement(RowFormat::kInt4, row, 2), 13);
  EXPECT_EQ(DecodeElement(RowFormat::kInt8, row, 0), 455);
}

TEST(Scalar, TraitsAgreeWithTheLayoutOfRows) {
  for (const RowFormat format : kRowFormats) {
    const FormatTraits traits = TraitsOf(format);
    const int scale_bytes = traits.scale == ScaleType::kFp32   ? 4
                            : traits.scale == ScaleType::kFp16 ? 2
                                                               : 0;
    EXPECT_EQ(traits.header_bytes, 2 * scale_bytes) << traits.name;
    EXPECT_EQ(IsInteger(format), traits.scale != ScaleType::kNone) << traits.name;
  }
}

TEST(Scalar, EachTypeStoresTheNanOfItsTraits) {
  for (const FloatType type : kFloatTypes) {
    uint32_t bits = 0;
    StoreFloat(type, -NAN, &bits, 0);
    EXPECT_EQ(bits, TraitsOf(type).nan_bits) << TraitsOf(type).name;
    EXPECT_TRUE(std::isnan(LoadFloat(type, &bits, 0))) << TraitsOf(type).name;
  }
  EXPECT_EQ(TraitsOf(static_cast<FloatType>(200)).bytes, 0);
}

TEST(Scalar, AnElementIsRoundedOnce) {
  const float header[] = {1 + 0x1p-23F, -3};
  uint8_t row[9] = {};
  std::memcpy(row, header, sizeof(header));
  row[8] = 3;
  EXPECT_EQ(DecodeElement(RowFormat::kInt8F32, row, 0), 3 * 0x1p-23F);
}

}  // namespace
}  // namespace tbe
