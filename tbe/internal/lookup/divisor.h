// A Divisor divides by a number that is fixed for many operations. It multiplies and shifts, which
// is several times faster than a division, above all on a GPU.
#pragma once

#include <cstdint>

#include "tbe/quant/format.h"

namespace tbe {

class Divisor {
 public:
  Divisor() = default;

  // A divisor of 0 acts as 1.
  explicit Divisor(uint32_t divisor) : multiplier_(0), shift_(0) {
    if (divisor <= 1) return;
    shift_ = 32 - __builtin_clz(divisor - 1);
    multiplier_ = (((uint64_t{1} << shift_) - divisor) << 32) / divisor + 1;
  }

  // The dividend must be below 2^31.
  TBE_HOST_DEVICE int Divide(uint32_t dividend) const {
    return static_cast<int>(
        (static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> 32) + dividend) >> shift_);
  }

 private:
  // These have no initializers, because a variable in a GPU's shared memory cannot have any.
  uint32_t multiplier_;
  uint32_t shift_;
};

}  // namespace tbe
