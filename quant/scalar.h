// One element at a time: the definition of what the bytes of a row mean. The kernels of both
// engines are held to these functions.
#pragma once

#include <cstdint>

#include "tbe/quant/format.h"

namespace tbe {

float HalfToFloat(uint16_t bits);
float Bf16ToFloat(uint16_t bits);
float Fp8ToFloat(uint8_t bits);

// Both round to nearest even, overflow to infinity, and give kNanBits16 for a NaN.
uint16_t FloatToHalf(float value);
uint16_t FloatToBf16(float value);

// Element `index` of an array of `type`, which need not be aligned. A stored NaN is canonical.
float LoadFloat(FloatType type, const void* array, int64_t index);
void StoreFloat(FloatType type, float value, void* array, int64_t index);

struct RowHeader {
  float scale;
  float bias;
};

// For integer formats only.
RowHeader LoadHeader(RowFormat format, const uint8_t* row);

// Element `column` as it is stored: the code of an integer row, the value of a float row.
float LoadStored(RowFormat format, const uint8_t* row, int column);

// The value of element `column`: `fma(scale, code, bias)` in an integer row.
float DecodeElement(RowFormat format, const uint8_t* row, int column);

}  // namespace tbe
