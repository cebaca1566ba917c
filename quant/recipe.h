// The arithmetic of the min/max quantizer, one row and one element at a time. It needs neither
// Abseil nor CUDA, so that every device makes the same bytes. It presumes IEEE arithmetic with
// subnormals, and no contraction.
#pragma once

#include <cstdint>
#include <cstring>

#include "tbe/quant/format.h"

namespace tbe {

template <typename To, typename From>
TBE_HOST_DEVICE inline To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// Turns the bits of floats into integers of the same order, and back. A row's minimum and maximum
// are taken in this order: -0 is below +0 and NaNs lie beyond the infinities, so neither depends
// on the order of the scan.
TBE_HOST_DEVICE constexpr int32_t FlipOrder(int32_t bits) {
  return bits ^ ((bits >> 31) & INT32_MAX);
}

TBE_HOST_DEVICE inline uint32_t MagnitudeBits(float value) {
  return BitCast<uint32_t>(value) & INT32_MAX;
}

TBE_HOST_DEVICE inline bool IsFinite(float value) { return MagnitudeBits(value) < 0x7F800000; }

// Whether `value`, rounded to a float format, is finite. FP8 stops at 240, as FBGEMM's does.
TBE_HOST_DEVICE inline bool FitsFloatFormat(RowFormat format, float value) {
  switch (format) {
    case RowFormat::kFp8:
      return MagnitudeBits(value) < MagnitudeBits(248.0F);
    case RowFormat::kFp16:
      return MagnitudeBits(value) < MagnitudeBits(65520.0F);
    case RowFormat::kBf16:
      return MagnitudeBits(value) < 0x7F7F8000;
    default:
      return IsFinite(value);
  }
}

struct RoundedHalf {
  float value;
  uint32_t bits;
};

// For a value that fits fp16. Adding a power of two whose last place is the half's does the
// rounding, and leaves the half's mantissa in the low bits of the sum.
TBE_HOST_DEVICE inline RoundedHalf RoundToHalf(float value) {
  constexpr uint32_t kLeastExponent = 127 - 14;
  const uint32_t magnitude = MagnitudeBits(value);
  const uint32_t sign = BitCast<uint32_t>(value) ^ magnitude;
  const uint32_t exponent = magnitude >> 23 < kLeastExponent ? kLeastExponent : magnitude >> 23;
  const auto power = BitCast<float>((exponent + 13) << 23);
  const float sum = BitCast<float>(magnitude) + power;
  return {BitCast<float>(BitCast<uint32_t>(sum - power) | sign),
          (sign >> 16) + ((exponent - kLeastExponent) << 10) + (BitCast<uint32_t>(sum) & 0xFFF)};
}

TBE_HOST_DEVICE constexpr float MaxCode(RowFormat format) {
  return static_cast<float>((uint64_t{1} << TraitsOf(format).bits) - 1);
}

// The code of x in an integer row is `clamp(rint((x - bias) * inverse), 0, MaxCode(format))`.
struct RowScaling {
  bool fits = false;  // if not, the row is refused and the rest means nothing
  float scale = 0;
  float bias = 0;
  float inverse = 0;
  uint64_t header = 0;  // the row's first `header_bytes`, little-endian
};

TBE_HOST_DEVICE inline RowScaling HalfScaling(RoundedHalf scale, RoundedHalf bias) {
  return {true, scale.value, bias.value, 1 / scale.value, scale.bits | (bias.bits << 16)};
}

// The scale of a row whose step rounds to 0 in fp16. FBGEMM always takes 1, which turns every code
// into 0. That stays only for a row that has no `span` between its bias and its greatest element.
// Any other gets the least scale that fp16 holds, with the sign of its span.
TBE_HOST_DEVICE inline RoundedHalf ScaleAfterUnderflow(float span) {
  if (span == 0) return {1, 0x3C00};
  return span > 0 ? RoundedHalf{0x1p-24F, 0x0001} : RoundedHalf{-0x1p-24F, 0x8001};
}

// For a row whose least and greatest elements are `lo` and `hi`. The integer formats follow
// FBGEMM's and PyTorch's CPU quantizers, operation for operation, except for ScaleAfterUnderflow.
// A float format has only `fits`.
TBE_HOST_DEVICE inline RowScaling MinMaxScaling(RowFormat format, float lo, float hi) {
  if (!IsInteger(format)) return {FitsFloatFormat(format, lo) && FitsFloatFormat(format, hi)};
  if (format == RowFormat::kInt8F32) {
    const float range = hi - lo;
    const float scale = range / 255;
    const auto top = static_cast<float>(double{scale} * 255 + lo);
    return {IsFinite(top), scale, lo, 255 / (range + 1e-8F),
            BitCast<uint32_t>(scale) | (uint64_t{BitCast<uint32_t>(lo)} << 32)};
  }
  if (!FitsFloatFormat(RowFormat::kFp16, lo)) return {};
  const RoundedHalf bias = RoundToHalf(lo);
  const float step = (hi - bias.value) / MaxCode(format);
  if (!FitsFloatFormat(RowFormat::kFp16, step)) return {};
  const RoundedHalf scale = RoundToHalf(step);
  return HalfScaling(scale.value == 0 ? ScaleAfterUnderflow(hi - bias.value) : scale, bias);
}

}  // namespace tbe
