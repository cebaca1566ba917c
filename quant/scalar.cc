#include "quant/scalar.h"

#include <cmath>
#include <cstring>

#include "absl/base/casts.h"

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

// The magnitude of a float narrower than fp32, all of whose subnormals are normal in fp32.
float NarrowMagnitude(uint32_t bits, int mantissa_bits, int exponent_bias) {
  if (bits >> mantissa_bits == 0) {
    return std::ldexp(static_cast<float>(bits), 1 - exponent_bias - mantissa_bits);
  }
  return absl::bit_cast<float>((bits << (23 - mantissa_bits)) + ((127 - exponent_bias) << 23));
}

}  // namespace

float HalfToFloat(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFF;
  const float magnitude = rest > 0x7C00    ? NAN
                          : rest == 0x7C00 ? INFINITY
                                           : NarrowMagnitude(rest, 10, 15);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

float Bf16ToFloat(uint16_t bits) { return absl::bit_cast<float>(uint32_t{bits} << 16); }

float Fp8ToFloat(uint8_t bits) {
  const float magnitude = NarrowMagnitude(bits & 0x7F, 3, 7);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

uint16_t FloatToHalf(float value) {
  if (std::isnan(value)) return kNanBits16;
  const auto bits = absl::bit_cast<uint32_t>(value);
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
  return std::isnan(value) ? kNanBits16 : ShiftToNearestEven(absl::bit_cast<uint32_t>(value), 16);
}

float LoadFloat(FloatType type, const void* array, int64_t index) {
  if (type == FloatType::kF32) return Load<float>(array, index);
  const auto bits = Load<uint16_t>(array, index);
  return type == FloatType::kF16 ? HalfToFloat(bits) : Bf16ToFloat(bits);
}

void StoreFloat(FloatType type, float value, void* array, int64_t index) {
  if (type == FloatType::kF32) {
    Store(std::isnan(value) ? kNanBits32 : absl::bit_cast<uint32_t>(value), array, index);
  } else {
    Store(type == FloatType::kF16 ? FloatToHalf(value) : FloatToBf16(value), array, index);
  }
}

RowHeader LoadHeader(RowFormat format, const uint8_t* row) {
  const FloatType type = TraitsOf(format).header_bytes == 8 ? FloatType::kF32 : FloatType::kF16;
  return {LoadFloat(type, row, 0), LoadFloat(type, row, 1)};
}

float LoadStored(RowFormat format, const uint8_t* row, int column) {
  switch (format) {
    case RowFormat::kFp8:
      return Fp8ToFloat(row[column]);
    case RowFormat::kFp16:
      return LoadFloat(FloatType::kF16, row, column);
    case RowFormat::kBf16:
      return LoadFloat(FloatType::kBf16, row, column);
    case RowFormat::kFp32:
      return LoadFloat(FloatType::kF32, row, column);
    default: {
      const FormatTraits traits = TraitsOf(format);
      const int bit = column * traits.bits;
      const int byte = row[traits.header_bytes + bit / 8];
      return static_cast<float>((byte >> (bit % 8)) & ((1 << traits.bits) - 1));
    }
  }
}

float DecodeElement(RowFormat format, const uint8_t* row, int column) {
  const float stored = LoadStored(format, row, column);
  if (!IsInteger(format)) return stored;
  const RowHeader header = LoadHeader(format, row);
  return std::fma(header.scale, stored, header.bias);
}

}  // namespace tbe
