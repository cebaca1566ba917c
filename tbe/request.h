// What a lookup reads and writes. These are views: the caller owns every buffer, keeps it alive
// and unchanged until the lookup has finished, and places it where the engine's device can reach
// it. Buffers need only the alignment of their elements. Inputs are never written.
#pragma once

#include <cstdint>
#include <vector>

#include "tbe/quant/format.h"

namespace tbe {

inline constexpr int64_t kMaxIds = (int64_t{1} << 31) - (1 << 16);  // in one request
inline constexpr int64_t kMaxBags = int64_t{1} << 30;               // features times batch size

// int32 or int64 values.
struct IndexSpan {
  const void* data = nullptr;
  int64_t size = 0;
  bool is_int64 = false;

  // NOLINTBEGIN(google-explicit-constructor)
  IndexSpan() = default;
  IndexSpan(const int32_t* data, int64_t size) : data(data), size(size) {}
  IndexSpan(const int64_t* data, int64_t size) : data(data), size(size), is_int64(true) {}
  template <typename Int>
  IndexSpan(const std::vector<Int>& values) : IndexSpan(values.data(), values.size()) {}
  template <typename Int>
  IndexSpan(const std::vector<Int>&& dangling) = delete;
  // NOLINTEND(google-explicit-constructor)

  TBE_HOST_DEVICE int64_t operator[](int64_t i) const {
    return is_int64 ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
  TBE_HOST_DEVICE int element_bytes() const { return is_int64 ? 8 : 4; }
  TBE_HOST_DEVICE int64_t bytes() const { return size * element_bytes(); }
};

// A batch in TorchRec's jagged layout. With T features and B samples, bag `t * B + b` holds the
// ids of feature t for sample b. B follows from the size of `offsets` or `lengths`: give one of
// the two. With neither, the batch is empty.
struct Request {
  IndexSpan indices = {};
  IndexSpan offsets = {};  // T * B + 1 values that rise from 0 to the count of ids
  IndexSpan lengths = {};  // T * B values that add up to the count of ids

  // One for each of `indices`, or null. Pooled lookups only.
  const float* weights = nullptr;

  // If set, `indices.size` is only a capacity: the count of ids is the last offset, or the sum of
  // the lengths, and the rest is ignored. One captured graph then serves requests of any size.
  bool indices_are_capacity = false;
};

struct Output {
  void* data = nullptr;
  int64_t size = 0;  // in elements; more than the lookup needs is fine, and stays untouched
  FloatType type = FloatType::kF32;

  // Pooled lookups only: elements from one sample to the next, or 0 for the sum of the dims. The
  // gaps stay untouched, so the output can be columns of a wider matrix.
  int64_t row_stride = 0;

  Output() = default;
  Output(void* data, int64_t size, FloatType type, int64_t row_stride = 0)
      : data(data), size(size), type(type), row_stride(row_stride) {}
  Output(std::vector<float>& values)  // NOLINT(google-explicit-constructor)
      : data(values.data()), size(static_cast<int64_t>(values.size())) {}
};

// Where GatherPacked writes. Any alignment will do.
struct PackedOutput {
  void* data = nullptr;
  int64_t bytes = 0;
};

// Rows that follow one another without padding, as GatherPacked writes them for one feature.
struct PackedRows {
  const void* data = nullptr;  // `rows * RowBytes(format, dim)` bytes, at any address
  int64_t rows = 0;
  int dim = 0;
  RowFormat format = RowFormat::kInt4;
};

}  // namespace tbe
