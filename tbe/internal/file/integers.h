// Reads ids, offsets and row numbers from a tensor of any integer type.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/memory.h"
#include "tbe/request.h"

namespace tbe {

struct Integers {
  Buffer buffer;
  IndexSpan values;  // in `buffer`
};

// Whether ReadIntegers takes the tensor. An empty one may have any type, because NumPy and PyTorch
// make floats of an empty list.
bool HoldsIntegers(const TensorInfo& tensor);

// Returns all the elements of a tensor that HoldsIntegers. I32 stays as it is, and the other types
// become int64. An unsigned value of 2^63 or more becomes `too_large` if that is given, and is
// OutOfRange otherwise.
absl::StatusOr<Integers> ReadIntegers(const FileTensor& tensor,
                                      std::optional<int64_t> too_large = std::nullopt);

}  // namespace tbe
