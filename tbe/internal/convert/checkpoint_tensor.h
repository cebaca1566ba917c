// This file declares a tensor of a checkpoint, which may be in several parts, and how its rows are
// read.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tbe/internal/file/safetensors.h"

namespace tbe {

// A CheckpointTensor keeps the files of its parts open. Any number of threads may read it at once.
struct CheckpointTensor : TensorInfo {
  // A Part is a block of the tensor. It has a shape of its own, and the tensor's type and rank.
  struct Part : FileTensor {
    std::vector<int64_t> begin;  // The block begins at this index in each dimension of the tensor.
    std::string path;
  };

  // Checks that the parts have the tensor's type and rank, and that they cover its shape without a
  // gap or an overlap. It then drops the empty parts, and sets `bytes`. The message does not name
  // the tensor.
  absl::Status Join();

  // Returns whether a part of this 2-D tensor has only some of its columns.
  bool IsCutByColumns() const;

  // Reads `count` rows from row `first` on, and passes them to `take` a few at a time, so that they
  // stay in the processor's cache. The tensor must be 2-D with at least one column, or 1-D, in
  // which case each element is a row. This fails if a file has been written to since it was opened,
  // which happens when a trainer saves its next checkpoint.
  absl::Status ReadRows(
      int64_t first, int64_t count,
      absl::FunctionRef<absl::Status(int64_t first, int64_t count, const uint8_t* rows)> take)
      const;

  std::vector<Part> parts;
};

}  // namespace tbe
