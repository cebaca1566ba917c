// This file declares how the rows of an open model file are read and verified after Model::Load has
// returned, which is how streamed tables and disk tables get them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "tbe/internal/file/safetensors.h"

namespace tbe {

// A StoredPart is the tensor of a table's rows or of its remap. It keeps the file open. Any number
// of threads may use it at once.
struct StoredPart {
  // Reads `count` rows, from row `first` on, into `out`.
  absl::Status Read(int64_t first, int64_t count, uint8_t* out) const;

  // Compares the rows from `begin` up to `end`, which are one whole chunk, with their checksum.
  absl::Status VerifyChunk(int64_t begin, int64_t end, const uint8_t* rows) const;

  std::string table_name;
  bool is_remap;
  FileTensor tensor;
  std::string checksums;
  bool verify;
};

// This is the Table::read of a table that is streamed from a model file. An engine recognizes it by
// its type, and so learns where in the file the rows are.
struct FileRows {
  absl::Status operator()(int64_t first, int64_t count, uint8_t* out) const;

  std::shared_ptr<const StoredPart> part;
  std::string quoted_path;
};

}  // namespace tbe
