// Writes a model file from tables that need not be in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "tbe/file/convert.h"
#include "tbe/model.h"

namespace tbe {

struct TableSource {
  // Its rows are not read, and may be null. Its remap is.
  Table table;

  // Puts `count` rows, from row `first` on, at `out`, `table.layout.stride` bytes apart. Several
  // threads call it at once, and ask for each row once. The writer zeroes what is not part of a
  // row.
  std::function<absl::Status(int64_t first, int64_t count, uint8_t* out)> fill;
};

struct WriteOptions {
  int threads = 0;  // 0: one for each usable core
  Progress progress = nullptr;
  bool force = false;                      // as in SaveOptions
  absl::Span<const int> given_order = {};  // as in Model. Empty: byte order
};

// Needs 1 MiB or one row for each thread. Replaces the file atomically. Of several failures it
// returns the first in the file, whose bytes depend on neither the order of `sources` nor the
// thread count.
absl::Status WriteModelFile(const std::string& path, std::vector<TableSource> sources,
                            const WriteOptions& options = {});

}  // namespace tbe
