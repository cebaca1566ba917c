// This file declares how a sample of requests is turned into a weight for each row that it reads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/model.h"

namespace tbe {

// A UsedRow says how much of a row's squared error reaches the outputs of the requests. Each id
// that reads the row adds the square of the factor by which its pooling multiplies the row.
struct UsedRow {
  int64_t row;
  double weight;
};

struct RowUsage {
  // Reads the request in the file at `path`, which is for the default features of `model`. It
  // refuses what a lookup would refuse, and a request that reads no row. It reads the model's
  // remaps but not its rows. Messages name the file.
  static absl::StatusOr<RowUsage> Read(const std::string& path, const Model& model);

  // For each of Model::tables(), this has the rows that are read, each once and in rising order.
  std::vector<std::vector<UsedRow>> tables;
  double weight_of_an_id = 0;  // This is the mean of what one id adds.
};

}  // namespace tbe
