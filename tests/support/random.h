#pragma once

#include <cstdint>
#include <initializer_list>

#include "tbe/layout.h"

namespace tbe::test {

// Unlike the distributions of <random>, it gives the same values with every standard library.
class Random {
 public:
  explicit Random(int64_t seed) : state_(HashOfId(seed)) {}

  uint64_t Bits() { return HashOfId(static_cast<int64_t>(state_ += 0x9E3779B97F4A7C15)); }
  int64_t Below(int64_t limit) { return static_cast<int64_t>(Bits() % limit); }
  int Between(int low, int high) { return low + static_cast<int>(Below(high - low + 1)); }
  bool OneIn(int count) { return Below(count) == 0; }

  // From -1 to 1, with a full mantissa.
  float Signed() { return static_cast<float>(static_cast<int64_t>(Bits())) * 0x1p-63F; }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(static_cast<int64_t>(choices.size()))];
  }

 private:
  uint64_t state_;
};

}  // namespace tbe::test
