// This file declares the reader of the safetensors files that torch.distributed.checkpoint writes.
//
// Each rank saves its part of a tensor under the tensor's own key. The file's metadata records
// where that part begins, but not how large the whole tensor is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/internal/convert/checkpoint.h"

namespace tbe {

// The metadata of a rank's file says under this key where its parts begin.
inline constexpr char kShardingKey[] = "DCP_SHARDING_INFO";

// Refuses `file`, which was opened at `path`, if it belongs to a single rank. That shows in a
// tensor that does not begin at 0, in the file's name, or in a file beside it that continues one of
// its tensors. A file without kShardingKey always passes.
absl::Status CheckTensorsAreWhole(const std::string& path, const Safetensors& file);

// Returns whether one of the files at `paths` belongs to a single rank.
bool HasFileOfARank(const std::vector<std::string>& paths);

// Joins the tensors of the ranks' files in `directory`. `paths` are all its files that end in
// ".safetensors", or all that end in ".distcp", in byte order. `shards` is as in ConvertOptions.
absl::StatusOr<Checkpoint> OpenDistributed(const std::string& directory,
                                           std::vector<std::string> paths, int64_t shards);

// Refuses a checkpoint that does not have `expected` shards, unless that is 0.
absl::Status CheckShardCount(int64_t found, int64_t expected);

}  // namespace tbe
