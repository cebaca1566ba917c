// The items and the users' histories: made up, or read from files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/model.h"

namespace recommender {

using History = std::vector<int64_t>;

struct Data {
  tbe::Model model;
  std::vector<History> histories;  // one for each user
};

// Item i is of genre i / 1000, of ten, and user u has seen only items of genre u % 10.
absl::StatusOr<Data> MakeData();

// A model file, and a request file as `tbe lookup` takes it, with a bag for each user.
absl::StatusOr<Data> ReadData(const std::string& model_path, const std::string& histories_path);

}  // namespace recommender
