// This file decides whether a row survives quantizing, or is too small for its format. The CPU and
// the GPU both compile it, so that they refuse the same tables.
#pragma once

#include <cmath>
#include <cstdint>

#include "quant/dispatch.h"
#include "quant/recipe.h"

namespace tbe {

// A RowFate says what quantizing does to a row. A row's magnitude is that of its largest element,
// and the row is tiny if that is below FormatLimits::tiny. A row is lost if its relative error
// under min/max scaling is more than a half, which can happen only to a tiny row.
enum class RowFate : uint8_t {
  kZero,      // All its elements are zero.
  kOrdinary,  // It is not tiny.
  kKept,      // It is tiny, but not lost.
  kLost,      // It is lost, though int8 would hold it.
  kVanished,  // It is lost, and would be tiny in int8 too.
};
inline constexpr int kRowFates = 5;

TBE_HOST_DEVICE inline float RowMagnitude(float lo, float hi) { return -lo > hi ? -lo : hi; }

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
  return magnitude < LimitsOf(RowFormat::kInt8).tiny ? RowFate::kVanished : RowFate::kLost;
}

// Returns the value that an element of a tiny row has once it is stored. In fp8 such an element is
// subnormal, so it rounds to a multiple of 2^-9.
TBE_HOST_DEVICE inline float StoredTinyValue(RowFormat format, const RowScaling& scaling,
                                             float value) {
  const auto bits = BitCast<uint32_t>(value);
  const float code = fminf(fmaxf((value - scaling.bias) * scaling.inverse, 0), MaxCode(format));
  switch (TraitsOf(format).element) {
    case ElementKind::kCode:
      return rintf(code) * scaling.scale + scaling.bias;
    case ElementKind::kFp8:
      return rintf(value * 0x1p9F) * 0x1p-9F;
    case ElementKind::kFp16:
      return RoundToHalf(value).value;
    case ElementKind::kBf16:
      return BitCast<float>((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
    case ElementKind::kFp32:
      break;
  }
  return value;
}

// Returns the fate of a row. This is the definition: the GPU runs it, and the CPU's vector code is
// tested against it. `element(column)` must return a finite float. For an ordinary row it usually
// returns after the first element.
template <typename Element>
TBE_HOST_DEVICE RowFate FateOfRow(RowFormat format, int dim, const Element& element) {
  int32_t least = INT32_MAX;
  int32_t greatest = INT32_MIN;
  for (int column = 0; column < dim; ++column) {
    const float value = element(column);
    if (fabsf(value) >= LimitsOf(format).tiny) return RowFate::kOrdinary;
    const int32_t rank = FlipOrder(BitCast<int32_t>(value));
    least = rank < least ? rank : least;
    greatest = rank > greatest ? rank : greatest;
  }
  const auto lo = BitCast<float>(FlipOrder(least));
  const auto hi = BitCast<float>(FlipOrder(greatest));
  const float magnitude = RowMagnitude(lo, hi);
  if (magnitude == 0) return RowFate::kZero;
  const RowScaling scaling =
      Dispatch<kRowFormats>(format, [&](auto known) { return MinMaxScaling<known()>(lo, hi); });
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
