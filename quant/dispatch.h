// This file turns a run-time format or float type into a template argument. The lookup kernels and
// the quantizers of both devices use it to choose their code.
#pragma once

#include <type_traits>

#include "tbe/quant/format.h"

namespace tbe {

// Calls `body` with `value` as a std::integral_constant, and returns its result. `kValues` is
// kRowFormats or kFloatTypes, so `body` must compile for every value that exists. The caller has
// checked that `value` is one of those from number `kIndex` on.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // This lets `body` be either host code or device code.
#endif
template <const auto& kValues, size_t kIndex = 0, typename Enum, typename Body>
TBE_HOST_DEVICE inline __attribute__((always_inline)) auto Dispatch(Enum value, Body body) {
  constexpr std::integral_constant<Enum, kValues[kIndex]> kValue;
  if constexpr (kIndex + 1 < std::size(kValues)) {
    return value == kValue() ? body(kValue) : Dispatch<kValues, kIndex + 1>(value, body);
  } else {
    return body(kValue);
  }
}

// Returns SizeOf(type) for a type that the caller has checked. Kernels use it because it needs
// neither a test of the range nor a load from a table.
TBE_HOST_DEVICE inline int ElementBytes(FloatType type) {
  return Dispatch<kFloatTypes>(type, [](FloatType known) { return SizeOf(known); });
}

}  // namespace tbe
