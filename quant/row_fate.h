// Tells whether a row survives quantizing, or is too small for its format. Like recipe.h, it needs
// neither Abseil nor CUDA, so that every device comes to the same verdict.
#pragma once

#include <cmath>
#include <cstdint>

#include "quant/recipe.h"
#include "tbe/quant/format.h"

namespace tbe {

// A row's magnitude is that of its largest element. Only a row whose magnitude is below TinyBound
// can be lost, which means that its relative error under min/max scaling is more than a half.
enum class RowFate : uint8_t {
  kZero,
  kOrdinary,  // not tiny
  kKept,      // tiny, but not lost
  kLost,      // lost, though int8 would hold it
  kVanished,  // lost, and tiny for int8 too
};
inline constexpr int kRowFates = 5;

// Eight times the least step of fp8, or else of fp16. The other formats lose no larger row either.
TBE_HOST_DEVICE constexpr float TinyBound(RowFormat format) {
  return format == RowFormat::kFp8 ? 0x1p-6F : 0x1p-21F;
}

TBE_HOST_DEVICE inline float RowMagnitude(float lo, float hi) { return -lo > hi ? -lo : hi; }

TBE_HOST_DEVICE inline bool IsTiny(RowFormat format, float magnitude) {
  return magnitude != 0 && magnitude < TinyBound(format);
}

// A row's excess is the sum of `rint((2 * error)^2 - value^2)` over its elements, and the row is
// lost if that is positive. The terms are integers, so that the order of the sum does not matter.
// Values and errors are first multiplied by kExcessBoost, and then by ExcessFactor, which brings
// the magnitude to 32. One factor alone would overflow for a subnormal row.
inline constexpr float kExcessBoost = 0x1p64F;
TBE_HOST_DEVICE inline float ExcessFactor(float magnitude) {
  return 32 / (magnitude * kExcessBoost);
}

TBE_HOST_DEVICE inline RowFate FateOfTinyRow(float magnitude, int32_t excess) {
  if (excess <= 0) return RowFate::kKept;
  return IsTiny(RowFormat::kInt8, magnitude) ? RowFate::kVanished : RowFate::kLost;
}

// What an element of a tiny row stands for once it is stored. In fp8 such an element is subnormal,
// so it rounds to a multiple of 2^-9.
TBE_HOST_DEVICE inline float StoredTinyValue(RowFormat format, const RowScaling& scaling,
                                             float value) {
  if (IsInteger(format)) {
    const float code = fminf(fmaxf((value - scaling.bias) * scaling.inverse, 0), MaxCode(format));
    return rintf(code) * scaling.scale + scaling.bias;
  }
  if (format == RowFormat::kFp8) return rintf(value * 0x1p9F) * 0x1p-9F;
  if (format == RowFormat::kFp16) return RoundToHalf(value).value;
  if (format == RowFormat::kFp32) return value;
  const auto bits = BitCast<uint32_t>(value);
  return BitCast<float>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
}

// The definition of a row's fate, which the GPU runs and the CPU's vector code is held to.
// `element(column)` returns a finite float. An ordinary row is usually known by its first element.
template <typename Element>
TBE_HOST_DEVICE RowFate FateOfRow(RowFormat format, int dim, const Element& element) {
  int32_t least = INT32_MAX;
  int32_t greatest = INT32_MIN;
  for (int column = 0; column < dim; ++column) {
    const float value = element(column);
    if (fabsf(value) >= TinyBound(format)) return RowFate::kOrdinary;
    const int32_t rank = FlipOrder(BitCast<int32_t>(value));
    least = rank < least ? rank : least;
    greatest = rank > greatest ? rank : greatest;
  }
  const auto lo = BitCast<float>(FlipOrder(least));
  const auto hi = BitCast<float>(FlipOrder(greatest));
  const float magnitude = RowMagnitude(lo, hi);
  if (magnitude == 0) return RowFate::kZero;
  const RowScaling scaling = MinMaxScaling(format, lo, hi);
  const float factor = ExcessFactor(magnitude);
  int32_t excess = 0;
  for (int column = 0; column < dim; ++column) {
    const float value = element(column);
    const float size = value * kExcessBoost * factor;
    const float twice_error =
        (value - StoredTinyValue(format, scaling, value)) * (2 * kExcessBoost) * factor;
    excess += static_cast<int32_t>(rintf(twice_error * twice_error - size * size));
  }
  return FateOfTinyRow(magnitude, excess);
}

}  // namespace tbe
