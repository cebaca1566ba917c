// This file declares the reader of a request that was saved as a safetensors file, which is how
// `tbe lookup` and QuantizeFileOptions::requests take one. docs/command.md lists its tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/engine.h"
#include "tbe/memory.h"
#include "tbe/request.h"

namespace tbe {

// A RequestFile is a lookup's request that was read from a safetensors file. It owns the memory
// that `request` points to.
struct RequestFile {
  // Reads the tensor `indices`, one of `offsets` and `lengths`, and whichever of `weights`,
  // `batch_sizes` and `inverse_indices` are there. If the file has both offsets and lengths, they
  // must agree, and the request gets the offsets.
  //
  // The integers may be of any type. An unsigned id keeps its 64 bits, so that it can be a key. But
  // 2^64 - 1 would then pass for the pruned id, so it is refused unless `bad_ids` says to skip it.
  //
  // A file that breaks these rules is an error that names it. The values of the ids and the offsets
  // are left for the lookup to check. Any number of calls may run at once.
  static absl::StatusOr<RequestFile> Read(const std::string& path, BadIds bad_ids = BadIds::kError);

  Request request;
  std::vector<Buffer> buffers;
  int64_t skipped_ids = 0;  // This many ids were 2^64 - 1, and are -1 in the request.
  // If there are inverse indices, this is their first dimension.
  std::optional<int64_t> inverse_rows;
  bool has_weights = false;          // This is set even if there are no ids, and so no weights.
  std::vector<std::string> ignored;  // These are the names of the file's other tensors.
};

}  // namespace tbe
