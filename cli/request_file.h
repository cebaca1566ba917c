// A request in a safetensors file.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/engine.h"
#include "tbe/memory.h"
#include "tbe/request.h"

namespace tbe::cli {

struct RequestFile {
  // Reads `indices`, `offsets` or `lengths`, and `weights` if they are there. Where the file has
  // both offsets and lengths, they must agree, and the request has the offsets.
  //
  // The integers may be of any type. An unsigned id of 2^63 or more is in no table, so it is
  // refused, unless `bad_ids` says to skip it.
  static absl::StatusOr<RequestFile> Read(const std::string& path, BadIds bad_ids = BadIds::kError);

  Request request;
  std::vector<Buffer> buffers;       // what it points to
  bool has_weights = false;          // even if there are no ids
  std::vector<std::string> ignored;  // the file's other tensors
};

}  // namespace tbe::cli
