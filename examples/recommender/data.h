// This file declares the example's model and requests, which are made up or read from files.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/recommender/recommender.h"
#include "tbe/model.h"

namespace recommender {

struct Data {
  const Items& CandidatesOf(size_t user) const {
    return candidates[candidates.size() == 1 ? 0 : user];
  }

  tbe::Model model;
  std::vector<Items> histories;   // Each user has one, with the oldest item first.
  std::vector<Items> candidates;  // Each user has a list, or all share a single one.
};

// Makes up 100 users with 500 candidates each. An item's id has up to 18 digits, and the fourth
// digit from the end is its genre. User u has lately seen only genre u % 10. The users from 50 on
// saw much more of another genre before that, which the model's features leave out.
absl::StatusOr<Data> MakeData();

// These say where ReadData finds the data. Histories and candidates are request files, as `tbe
// lookup` takes them, with a bag for each user.
struct Sources {
  std::string model;
  std::string histories;

  // This file may have one bag for all users. Without it, every row is a candidate.
  std::string candidates;

  // If this names a table, or if the model has one table and stores no features, the features are
  // the mean of the history and the candidate's row in that table.
  std::string table;
};

absl::StatusOr<Data> ReadData(const Sources& sources);

}  // namespace recommender
