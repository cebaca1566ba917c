// A Request holds the ids of one lookup, and an Output says where its result goes. tbe/tbe.h has a
// picture of both, and tbe/engine.h says what a lookup does with bad input.
//
// The types in this file only point to buffers. The caller owns the buffers, and keeps them alive
// and unchanged until the lookup has finished. A buffer needs only the alignment of its elements. A
// lookup never writes to its inputs, so lookups that run at once may share them.
#pragma once

#include <cstdint>
#include <vector>

#include "tbe/quant/format.h"

namespace tbe {

// One request may have at most this many ids, and this many bags.
inline constexpr int64_t kMaxIds = (int64_t{1} << 31) - (1 << 16);
inline constexpr int64_t kMaxBags = int64_t{1} << 30;

// A request with `inverse_indices` may have at most this many samples.
inline constexpr int64_t kMaxIndexedSamples = 1 << 20;

// An IndexSpan points to an array of int32 or int64 values, such as ids or offsets. A std::vector
// of either type converts to one, unless it is a temporary.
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

// A Request has the bags of a batch of samples, laid out as in TorchRec's KeyedJaggedTensor. With T
// features and B samples, bag `t * B + b` holds the ids of feature t for sample b.
//
// Give either `offsets` or `lengths` to say where the bags are. The engine knows T, and works out B
// from the size of that array. A request with neither has no samples. With `batch_sizes`, each
// feature has its own count of bags, and the sum of those counts takes the place of T * B.
struct Request {
  IndexSpan indices = {};  // This has the ids of all the bags, one bag after another.
  IndexSpan offsets = {};  // This has T * B + 1 values, which rise from 0 to the count of ids.
  IndexSpan lengths = {};  // This has T * B values, which add up to the count of ids.

  // If this is not null, it has a weight for each element of `indices`, by which a sum or a mean
  // multiplies that id's row. Features with another pooling ignore their weights, and a lookup that
  // has no sum and no mean refuses them.
  const float* weights = nullptr;

  // If this is set, `indices` may be longer than the request needs. The count of ids is then the
  // last offset, or the sum of the lengths, and the rest of `indices` is ignored. That lets one
  // captured CUDA graph, whose buffers have fixed sizes, serve requests with any count of ids.
  bool indices_are_capacity = false;

  // If this is not empty, it has each feature's count of bags. It is always in host memory, and is
  // read only during the call, so a CUDA graph keeps the sizes that it was captured with.
  //
  // In a pooled output, a feature with one bag is pooled once and written to every sample. All the
  // other features must have the same count of bags, which is the count of samples. With
  // `inverse_indices`, or if `expand` is false, the counts may be anything.
  IndexSpan batch_sizes = {};

  // If its `data` is not null, this has T * S values for an output of S samples. Value `t * S + s`
  // says which of feature t's own bags, counted from 0, sample s takes. Each bag is pooled once,
  // however many samples take it. The values are checked as ids are: -1 gives zeros, and any other
  // that names no bag gives zeros too, but is a bad id. Only a pooled lookup takes this.
  IndexSpan inverse_indices = {};

  // If this is false, a pooled lookup does not spread the bags out over samples. It writes a matrix
  // for each feature, with a row for each bag, or for each id if the feature has Pooling::kNone.
  // The matrices follow one another without gaps, in the order of the features, except that those
  // of Pooling::kNone come last. Plan::PooledPartsByFeature (tbe/plan.h) says where each is.
  bool expand = true;
};

// An Output is the buffer into which a lookup writes its floats. A std::vector<float> converts to
// one. Plan (tbe/plan.h) tells how large it must be. It may be larger, and the rest then stays
// untouched. It must not overlap the request.
struct Output {
  void* data = nullptr;
  int64_t size = 0;  // This counts elements, and not bytes.
  FloatType type = FloatType::kF32;

  // This is the distance in elements from one sample's row of a pooled output to the next. 0 means
  // that the rows have no gaps between them. A lookup leaves the gaps untouched, so the output can
  // be some columns of a wider matrix. Other lookups, and those that do not expand, require 0.
  int64_t row_stride = 0;

  Output() = default;
  Output(void* data, int64_t size, FloatType type, int64_t row_stride = 0)
      : data(data), size(size), type(type), row_stride(row_stride) {}
  Output(std::vector<float>& values)  // NOLINT(google-explicit-constructor)
      : data(values.data()), size(static_cast<int64_t>(values.size())) {}
};

// A PackedOutput is the buffer into which Context::GatherPacked writes. It needs no alignment.
struct PackedOutput {
  void* data = nullptr;
  int64_t bytes = 0;
};

// PackedRows points to packed rows of one format and dim, with no padding between them. That is how
// Context::GatherPacked writes the rows of a feature, and how Context::Dequantize and
// RowChange::Packed read them.
struct PackedRows {
  const void* data = nullptr;  // This has `rows * RowBytes(format, dim)` bytes, at any address.
  int64_t rows = 0;
  int dim = 0;
  RowFormat format = RowFormat::kInt4;
};

}  // namespace tbe
