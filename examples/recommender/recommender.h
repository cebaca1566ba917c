// A Recommender ranks candidate items for a user, with one lookup for each request.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tbe/engine.h"

namespace recommender {

using Items = std::vector<int64_t>;

struct ScoredItem {
  int64_t item;
  float score;
};

// The model's stored features say what becomes of the ids, so this class passes them on as they
// are. The last feature reads the candidates. Each of the others reads the user's history, and
// makes one or more vectors of it. A candidate's score is the sum of its dot products with those
// vectors, which stands in for the dense layers of a real model.
//
// Any number of threads may use a Recommender at once.
class Recommender {
 public:
  // `device` is "cpu", "cuda", "cuda:N" or "auto". The model must store two features or more, whose
  // tables have the same dim.
  static absl::StatusOr<Recommender> Create(const tbe::Model& model, const std::string& device);

  // Returns the `count` best candidates that are not in `history`, best first. An empty history
  // gets none. A bad id is an error, and the next request is served as usual.
  absl::StatusOr<std::vector<ScoredItem>> Rank(const Items& history, const Items& candidates,
                                               size_t count) const;

 private:
  explicit Recommender(std::unique_ptr<tbe::Engine> engine) : engine_(std::move(engine)) {}

  absl::StatusOr<std::vector<float>> Score(const Items& history, const Items& candidates) const;

  std::unique_ptr<tbe::Engine> engine_;
};

}  // namespace recommender
