// This file defines what the bytes of a row mean, with plain code that reads one element at a time.
// The reference lookup uses these functions, and the kernels of both devices are tested against it.
#pragma once

#include <cstdint>

#include "tbe/quant/format.h"

namespace tbe {

float HalfToFloat(uint16_t bits);
float Bf16ToFloat(uint16_t bits);
float Fp8ToFloat(uint8_t bits);

// These two round to nearest even, overflow to infinity, and give kNanBits16 for a NaN.
uint16_t FloatToHalf(float value);
uint16_t FloatToBf16(float value);
uint8_t FloatToE4m3(float value);  // It saturates, as FloatType::kF8 says.

// These two read and write element `index` of an array of `type`, which need not be aligned.
// StoreFloat writes any NaN as FloatTraits::nan_bits.
float LoadFloat(FloatType type, const void* array, int64_t index);
void StoreFloat(FloatType type, float value, void* array, int64_t index);

struct RowHeader {
  float scale;
  float bias;
};

// Returns the scale and the bias of a row. For a float format they are 1 and 0.
RowHeader LoadHeader(RowFormat format, const uint8_t* row);

// Returns element `column` as it is stored, which is a code in an integer row and a value in a
// float row.
float LoadStored(RowFormat format, const uint8_t* row, int column);

// Returns the value of element `column`. In an integer row that is `fma(scale, code, bias)`.
float DecodeElement(RowFormat format, const uint8_t* row, int column);

}  // namespace tbe
