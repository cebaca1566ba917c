// This file declares how the files of a training checkpoint are found and opened.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/checkpoint_tensor.h"
#include "tbe/internal/file/safetensors.h"

namespace tbe {

// A Checkpoint is one file, or several files, called shards, that each hold some of the tensors or
// some parts of them.
struct Checkpoint {
  // Opens the checkpoint at `path`. That is a safetensors file, a directory that holds one
  // checkpoint (see docs/checkpoints.md), or an index. An index has a name that ends in ".json",
  // and its "weight_map" gives each tensor's file. `shards` is as in ConvertOptions.
  //
  // A checkpoint that lacks a shard, or has only part of a tensor, is refused. The error is
  // NotFound only if `path` or a shard is missing.
  static absl::StatusOr<Checkpoint> Open(const std::string& path, int64_t shards = 0);

  // Opens the files of a checkpoint that the caller has listed.
  static absl::StatusOr<Checkpoint> FromList(const std::vector<ListedTensor>& tensors);

  // Returns the tensor with this key, or null.
  const CheckpointTensor* Find(const std::string& key) const;

  // Counts the file at `path` as a shard, and takes in its metadata, but not its tensors.
  void AddShard(const std::string& path, const Metadata& of_shard);

  std::map<std::string, CheckpointTensor> tensors;
  std::vector<std::string> paths;  // These are the files that were read, including an index.
  int64_t shards = 0;
  std::vector<std::string> notes;  // These go into the ConvertReport.

  // This has the metadata of all the files, without the keys that describe the files themselves. A
  // key has no value if the files give it different ones.
  std::map<std::string, std::optional<std::string>> metadata;
};

// Opens one safetensors file, and refuses it if it belongs to a single rank of a PyTorch
// distributed checkpoint, because its tensors may then be only parts of tables. The message names
// the file.
absl::StatusOr<Safetensors> OpenWhole(const std::string& path);

}  // namespace tbe
