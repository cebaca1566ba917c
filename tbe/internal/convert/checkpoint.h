// A checkpoint: one safetensors file, or several shards that each hold some of the tensors.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/internal/file/safetensors.h"

namespace tbe {

struct Checkpoint {
  // `path` is a safetensors file; an index, whose name ends in ".json" and whose "weight_map" gives
  // each tensor's file; or a directory that holds one checkpoint, as docs/command.md describes.
  // Refuses a checkpoint that lacks a shard, or that has only part of a tensor. The error is
  // NotFound only if `path` or a shard is missing.
  static absl::StatusOr<Checkpoint> Open(const std::string& path);

  Safetensors contents;            // of all the files, without their metadata
  std::vector<std::string> paths;  // of all that was read
};

}  // namespace tbe
