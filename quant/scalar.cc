#include "quant/scalar.h"

#include <cmath>
#include <cstring>

#include "quant/recipe.h"

namespace tbe {
namespace {

template <typename T>
T Load(const void* array, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(array) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Store(T value, void* array, int64_t index) {
  std::memcpy(static_cast<char*>(array) + index * sizeof(T), &value, sizeof(T));
}

uint32_t ShiftToNearestEven(uint32_t bits, uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

// Decodes the exponent and mantissa of a float that is narrower than fp32. All its subnormals must
// be normal in fp32.
float NarrowMagnitude(uint32_t bits, int mantissa_bits, int exponent_bias) {
  if (bits >> mantissa_bits == 0) {
    return std::ldexp(static_cast<float>(bits), 1 - exponent_bias - mantissa_bits);
  }
  return BitCast<float>((bits << (23 - mantissa_bits)) + ((127 - exponent_bias) << 23));
}

}  // namespace

float HalfToFloat(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFF;
  const float magnitude = rest > 0x7C00    ? NAN
                          : rest == 0x7C00 ? INFINITY
                                           : NarrowMagnitude(rest, 10, 15);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float Bf16ToFloat(uint16_t bits) { return BitCast<float>(uint32_t{bits} << 16); }

float Fp8ToFloat(uint8_t bits) {
  const float magnitude = NarrowMagnitude(bits & 0x7F, 3, 7);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

uint16_t FloatToHalf(float value) {
  if (std::isnan(value)) return kNanBits16;
  const auto bits = BitCast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t rest = bits & 0x7FFFFFFF;
  const uint32_t exponent = rest >> 23;
  if (exponent >= 127 + 16) return sign | 0x7C00;
  // A carry out of the mantissa raises the exponent, up to infinity.
  if (exponent >= 127 - 14) return sign | ShiftToNearestEven(rest - ((127 - 15) << 23), 13);
  if (exponent < 127 - 25) return sign;
  return sign | ShiftToNearestEven((rest & 0x7FFFFF) | 0x800000, 126 - exponent);
}

uint16_t FloatToBf16(float value) {
  return std::isnan(value) ? kNanBits16 : ShiftToNearestEven(BitCast<uint32_t>(value), 16);
}

uint8_t FloatToE4m3(float value) {
  if (std::isnan(value)) return kNanBits8;
  const uint32_t sign = (BitCast<uint32_t>(value) >> 24) & 0x80;
  const auto rest = BitCast<uint32_t>(std::fmin(std::fabs(value), 448.0F));
  const uint32_t exponent = rest >> 23;
  if (exponent >= 127 - 6) return sign | ShiftToNearestEven(rest - ((127 - 7) << 23), 20);
  if (exponent < 127 - 10) return sign;
  return sign | ShiftToNearestEven((rest & 0x7FFFFF) | 0x800000, 141 - exponent);
}

float LoadFloat(FloatType type, const void* array, int64_t index) {
  switch (type) {
    case FloatType::kF32:
      return Load<float>(array, index);
    case FloatType::kF16:
      return HalfToFloat(Load<uint16_t>(array, index));
    case FloatType::kBf16:
      return Bf16ToFloat(Load<uint16_t>(array, index));
    case FloatType::kF8:
      const auto bits = Load<uint8_t>(array, index);
      if ((bits & kNanBits8) != kNanBits8) return Fp8ToFloat(bits);
  }
  return NAN;
}

void StoreFloat(FloatType type, float value, void* array, int64_t index) {
  switch (type) {
    case FloatType::kF32:
      return Store(std::isnan(value) ? kNanBits32 : BitCast<uint32_t>(value), array, index);
    case FloatType::kF16:
      return Store(FloatToHalf(value), array, index);
    case FloatType::kBf16:
      return Store(FloatToBf16(value), array, index);
    case FloatType::kF8:
      return Store(FloatToE4m3(value), array, index);
  }
}

RowHeader LoadHeader(RowFormat format, const uint8_t* row) {
  switch (TraitsOf(format).scale) {
    case ScaleType::kFp16:
      return {LoadFloat(FloatType::kF16, row, 0), LoadFloat(FloatType::kF16, row, 1)};
    case ScaleType::kFp32:
      return Load<RowHeader>(row, 0);
    case ScaleType::kNone:
      break;
  }
  return {1, 0};
}

float LoadStored(RowFormat format, const uint8_t* row, int column) {
  const FormatTraits traits = TraitsOf(format);
  const uint8_t* at = row + traits.header_bytes + column * traits.bits / 8;
  switch (traits.element) {
    case ElementKind::kCode:
      return static_cast<float>((*at >> (column * traits.bits % 8)) & ((1 << traits.bits) - 1));
    case ElementKind::kFp8:
      return Fp8ToFloat(*at);
    case ElementKind::kFp16:
      return LoadFloat(FloatType::kF16, at, 0);
    case ElementKind::kBf16:
      return LoadFloat(FloatType::kBf16, at, 0);
    case ElementKind::kFp32:
      return LoadFloat(FloatType::kF32, at, 0);
  }
  return NAN;
}

float DecodeElement(RowFormat format, const uint8_t* row, int column) {
  const float stored = LoadStored(format, row, column);
  if (!IsInteger(format)) return stored;
  const RowHeader header = LoadHeader(format, row);
  return std::fma(header.scale, stored, header.bias);
}

}  // namespace tbe
