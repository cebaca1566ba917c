// This file has the arithmetic of the min/max quantizer, for one row or one element at a time. The
// CPU and the GPU both compile it, so that they make the same bytes. It needs IEEE arithmetic with
// subnormals, and a compiler that does not fuse multiplications with additions.
#pragma once

#include <cmath>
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

// Turns the bits of floats into integers that sort as the floats do, and turns those back again. A
// row's minimum and maximum are taken in this order. In it, -0 is below +0 and NaNs lie beyond the
// infinities, so the result does not depend on the order in which the elements are read.
TBE_HOST_DEVICE constexpr int32_t FlipOrder(int32_t bits) {
  return bits ^ ((bits >> 31) & INT32_MAX);
}

TBE_HOST_DEVICE inline uint32_t MagnitudeBits(float value) {
  return BitCast<uint32_t>(value) & INT32_MAX;
}

// FormatLimits says which magnitudes are too large for a format, and which may be too small.
struct FormatLimits {
  // An element of a float row must be below this, or it would round to more than the format holds.
  // In an integer row, the scale and the bias must be.
  float overflow;

  // A row can be lost only if all its elements are below this (see row_fate.h). It is eight times
  // the least step of fp8, or of fp16. The other formats lose no larger row than fp16 does.
  float tiny;

  // This explains `overflow` to a user whose row has been refused.
  const char* message;
};

TBE_HOST_DEVICE constexpr FormatLimits LimitsOf(RowFormat format) {
  switch (format) {
    case RowFormat::kInt2:
    case RowFormat::kInt4:
    case RowFormat::kInt8:
      return {65520, 0x1p-21F, "its fp16 scale and bias end at 65504"};
    case RowFormat::kInt8F32:
      return {INFINITY, 0x1p-21F, "a row's range ends at 3.4e38"};
    case RowFormat::kFp8:  // The bits reach 480, but the quantizer stops where FBGEMM's does.
      return {248, 0x1p-6F, "its values end at 240"};
    case RowFormat::kFp16:
      return {65520, 0x1p-21F, "its values end at 65504"};
    case RowFormat::kBf16:
      return {0x1.FFp127F, 0x1p-21F, "its values end at 3.39e38"};
    case RowFormat::kFp32:
      return {INFINITY, 0x1p-21F, "its values end at 3.4e38"};
  }
  return {};
}

// Returns whether `value` is below the format's FormatLimits::overflow. A NaN never is.
template <RowFormat kFormat>
TBE_HOST_DEVICE inline bool Fits(float value) {
  constexpr float kOverflow = LimitsOf(kFormat).overflow;
  return MagnitudeBits(value) < MagnitudeBits(kOverflow);
}

struct RoundedHalf {
  float value;
  uint32_t bits;
};

// Rounds a value that fits fp16 to the nearest fp16. It adds a power of two so large that the last
// place of the sum is that of the fp16 value. The addition then does the rounding, and leaves the
// fp16 mantissa in the low bits of the sum.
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

// A RowScaling says how the elements of one row become codes. The code of x is `clamp(rint((x -
// bias) * inverse), 0, MaxCode(format))`.
struct RowScaling {
  bool fits = false;  // If this is false, the row is refused and the other fields mean nothing.
  float scale = 0;
  float bias = 0;
  float inverse = 0;
  uint64_t header = 0;  // the row's first `header_bytes`, little-endian
};

TBE_HOST_DEVICE inline RowScaling HalfScaling(RoundedHalf scale, RoundedHalf bias) {
  return {true, scale.value, bias.value, 1 / scale.value, scale.bits | (bias.bits << 16)};
}

// Returns the scale of a row whose step between codes rounds to 0 in fp16. `span` is the row's
// greatest element less its bias. FBGEMM always takes a scale of 1 here, which turns every code
// into 0. This does so only if the span is 0. Otherwise it takes the least scale that fp16 holds,
// with the sign of the span.
TBE_HOST_DEVICE inline RoundedHalf ScaleAfterUnderflow(float span) {
  if (span == 0) return {1, 0x3C00};
  return span > 0 ? RoundedHalf{0x1p-24F, 0x0001} : RoundedHalf{-0x1p-24F, 0x8001};
}

// Returns the scaling of a row whose least and greatest elements are `lo` and `hi`. The integer
// formats follow the CPU quantizers of FBGEMM and PyTorch, operation for operation, except for
// ScaleAfterUnderflow. For a float format, only `fits` is set.
template <RowFormat kFormat>
TBE_HOST_DEVICE inline RowScaling MinMaxScaling(float lo, float hi) {
  constexpr float kMaxCode = MaxCode(kFormat);
  if constexpr (TraitsOf(kFormat).scale == ScaleType::kNone) {
    return {Fits<kFormat>(lo) && Fits<kFormat>(hi)};
  } else if constexpr (TraitsOf(kFormat).scale == ScaleType::kFp32) {
    const float scale = (hi - lo) / kMaxCode;
    const auto top = static_cast<float>(double{scale} * kMaxCode + lo);
    return {Fits<kFormat>(top), scale, lo, kMaxCode / (hi - lo + 1e-8F),
            BitCast<uint32_t>(scale) | (uint64_t{BitCast<uint32_t>(lo)} << 32)};
  } else {
    static_assert(TraitsOf(kFormat).scale == ScaleType::kFp16, "no recipe makes this scale");
    if (!Fits<kFormat>(lo)) return {};
    const RoundedHalf bias = RoundToHalf(lo);
    const float step = (hi - bias.value) / kMaxCode;
    if (!Fits<kFormat>(step)) return {};
    const RoundedHalf scale = RoundToHalf(step);
    return HalfScaling(scale.value == 0 ? ScaleAfterUnderflow(hi - bias.value) : scale, bias);
  }
}

}  // namespace tbe
