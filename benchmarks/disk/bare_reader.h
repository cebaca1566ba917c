// This is the baseline of the disk benchmark. It reads blocks with io_uring and O_DIRECT, keeps its
// queue full at all times, and does nothing with the bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace tbe::bench {

// Reads `bytes` bytes at each offset that `next` returns, until that returns none.
absl::Status ReadBare(const std::string& path, int depth, int bytes,
                      absl::FunctionRef<std::optional<int64_t>()> next);

}  // namespace tbe::bench
