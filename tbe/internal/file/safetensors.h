// This file declares the reader and the writer of safetensors files. Such a file has an 8-byte
// length, a JSON header of that length, and then the bytes of its tensors.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tbe/internal/file/input_file.h"
#include "tbe/memory.h"
#include "tbe/model.h"
#include "tbe/quant/format.h"
#include "tbe/request.h"

namespace tbe {

// In the files that tbe writes, the data starts at a multiple of this many bytes.
inline constexpr int64_t kFileAlignment = Allocator::kAlignment;

// A file begins with the length of its header, in this many bytes.
inline constexpr int64_t kLengthBytes = sizeof(uint64_t);

// A TensorInfo is what the header says about one tensor.
struct TensorInfo {
  std::string name;
  std::string dtype;  // Examples are "F32", "U8" and "I64".
  std::vector<int64_t> shape;
  int64_t bytes = 0;

  // Returns the type and the shape, such as "F32 [3, 4]", in a form that is safe to print.
  std::string Describe() const;

  // Returns the size that the type and the shape make. It returns nothing if the type is unknown,
  // or if the shape is negative or too large.
  std::optional<int64_t> BytesOfShape() const;
};

// Integers holds the elements of a tensor of ids, offsets or row numbers.
struct Integers {
  Buffer buffer;
  IndexSpan values;  // These point into `buffer`.
};

// A FileTensor is a tensor of an open file, which it keeps open. Any number of threads may read it
// at once.
struct FileTensor : TensorInfo {
  std::shared_ptr<const InputFile> file;
  int64_t offset = 0;  // This counts from the start of the file.

  // Reads `count` bytes, starting at byte `first` of the tensor.
  absl::Status Read(int64_t first, int64_t count, void* to) const {
    return file->Read(offset + first, count, to);
  }

  // Reads the whole tensor into new memory, which is aligned even if the tensor in the file is not.
  absl::StatusOr<Buffer> ReadAll() const;

  // Returns whether ReadIntegers takes this tensor. An empty tensor may have any type, because
  // NumPy and PyTorch make floats of an empty list.
  bool HoldsIntegers() const;

  // Returns all the elements of a tensor that HoldsIntegers. I32 stays as it is, and the other
  // types become int64. An unsigned value of 2^63 or more is an OutOfRange error. If the tensor
  // `has_keys`, such a value keeps its bits instead, and only 2^64 - 1 is an error.
  absl::StatusOr<Integers> ReadIntegers(bool has_keys = false) const;
};

// A Safetensors is the parsed header of a file.
struct Safetensors {
  // Reads the header. It checks that each tensor's size matches its shape, and that the tensors
  // cover the data without gaps or overlaps. If the file is of another known kind, such as a
  // pickle, the error says so. Messages name the file.
  static absl::StatusOr<Safetensors> Open(const std::string& path);

  // Returns the tensor with this name, or null.
  const FileTensor* Find(absl::string_view name) const;

  std::vector<FileTensor> tensors;  // These are in byte order of their names.
  Metadata metadata;
};

// Returns the length and the header of a file whose data is that of `tensors`, in this order.
absl::StatusOr<std::string> EncodeHeader(absl::Span<const TensorInfo> tensors,
                                         const Metadata& metadata);

// A MemoryTensor is a tensor to be written, whose bytes the caller owns.
struct MemoryTensor : TensorInfo {
  const void* data = nullptr;
};

// Writes a file of `tensors`, which replaces the one at `path` atomically.
absl::Status WriteSafetensors(const std::string& path, absl::Span<const MemoryTensor> tensors,
                              const Metadata& metadata = {});

// These two convert between a FloatType and its name in a header.
const char* DtypeOf(FloatType type);
std::optional<FloatType> FloatTypeOf(absl::string_view dtype);

}  // namespace tbe
