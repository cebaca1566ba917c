// A checkpoint: one safetensors file, or several with an index.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/file/safetensors.h"

namespace tbe {

struct Checkpoint {
  // `path` is a safetensors file; an index, whose name ends in ".json" and whose "weight_map" gives
  // each tensor's file; or a directory that has one index, or else one safetensors file.
  static absl::StatusOr<Checkpoint> Open(const std::string& path);

  Safetensors contents;            // of all the files, without their metadata
  std::vector<std::string> paths;  // of all that was read
};

// Refuses an `output` that is one of `inputs` under any name.
absl::Status CheckNotAnInput(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace tbe
