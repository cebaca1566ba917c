// A request in a safetensors file.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/memory.h"
#include "tbe/request.h"

namespace tbe::cli {

struct RequestFile {
  // Reads `indices`, `offsets` or `lengths`, and `weights` if they are there. Where the file has
  // both offsets and lengths, they must agree, and the request has the offsets.
  static absl::StatusOr<RequestFile> Read(const std::string& path);

  Request request;
  std::vector<Buffer> buffers;       // what it points to
  bool has_weights = false;          // even if there are no ids
  std::vector<std::string> ignored;  // the file's other tensors
};

}  // namespace tbe::cli
