// This header makes the benchmarks' random rows and ids. Each value is a pure function of its
// position, so either device can make them in parallel, and a check can regenerate a row instead of
// fetching it.
#pragma once

#include <cmath>
#include <cstdint>

#include "tbe/layout.h"

namespace tbe::bench {

TBE_HOST_DEVICE constexpr uint64_t RandomBits(uint64_t seed, uint64_t position) {
  return HashOfId(static_cast<int64_t>((seed + 1) * 0x9E3779B97F4A7C15 + position));
}

// RandomRows generates unpadded rows of one format and size. Their codes are random, and their
// scales, biases and floats are finite and of moderate size.
struct RandomRows {
  RowFormat format;
  int row_bytes;
  uint64_t seed;

  TBE_HOST_DEVICE constexpr int words() const { return (row_bytes + 3) / 4; }

  TBE_HOST_DEVICE constexpr uint32_t Word(int64_t row, int word) const {
    const auto bits = static_cast<uint32_t>(RandomBits(seed, row * words() + word));
    switch (format) {
      case RowFormat::kInt2:
      case RowFormat::kInt4:  // a scale in [2^-6, 2^-5), and a bias in (-2^-2, -2^-3]
        return word == 0 ? (bits & 0x03FF03FF) | 0xB0002400 : bits;
      case RowFormat::kInt8:  // a scale in [2^-10, 2^-9)
        return word == 0 ? (bits & 0x03FF03FF) | 0xB0001400 : bits;
      case RowFormat::kInt8F32:
        return word > 1 ? bits : (bits & 0x007FFFFF) | (word == 0 ? 0x3A800000 : 0xBE000000);
      case RowFormat::kFp8:
        return bits & 0xB7B7B7B7;
      case RowFormat::kFp16:  // the floats have either sign, and magnitudes in [2^-3, 2^-1)
        return (bits & 0x87FF87FF) | 0x30003000;
      case RowFormat::kBf16:
        return (bits & 0x80FF80FF) | 0x3E003E00;
      case RowFormat::kFp32:
        return (bits & 0x80FFFFFF) | 0x3E000000;
    }
    return 0;
  }

  // `to` is the start of the row, and is aligned to 4 bytes if `row_bytes` is a multiple of 4.
  TBE_HOST_DEVICE void StoreWord(int64_t row, int word, uint8_t* to) const {
    const uint32_t bits = Word(row, word);
    if (row_bytes % 4 == 0) {
      reinterpret_cast<uint32_t*>(to)[word] = bits;
      return;
    }
    for (int byte = 4 * word; byte < 4 * word + 4 && byte < row_bytes; ++byte) {
      to[byte] = static_cast<uint8_t>(bits >> (byte % 4 * 8));
    }
  }

  void StoreRow(int64_t row, uint8_t* to) const {
    for (int word = 0; word < words(); ++word) StoreWord(row, word, to);
  }
};

// IdSource generates ids from `first` up to `first + rows`, either uniformly or by Zipf's law.
struct IdSource {
  int64_t rows;
  bool zipf;
  uint64_t seed;
  int64_t first = 0;

  TBE_HOST_DEVICE int32_t Id(int64_t position) const {
    const uint64_t bits = RandomBits(seed, position);
    const uint64_t draw =
        zipf ? ZipfRank(static_cast<double>(bits >> 11) * 0x1p-53) * 2654435761 : bits;
    return static_cast<int32_t>(first + draw % rows);
  }

  // Turns a uniform number into a rank, counted from 0, by inverting the integral of x^-1.05. Rank
  // k gets the area from k + 0.5 to k + 1.5, and rank 0 an area of 1, which puts every probability
  // within 2% of Zipf's law.
  TBE_HOST_DEVICE uint64_t ZipfRank(double uniform) const {
    constexpr double kPower = 1 - 1.05;
    const double top = pow(1.5, kPower) - kPower;
    const double bottom = pow(static_cast<double>(rows) + 0.5, kPower);
    const double rank = pow(top + uniform * (bottom - top), 1 / kPower) - 0.5;
    return static_cast<uint64_t>(rank < 0 ? 0 : rank);
  }
};

}  // namespace tbe::bench
