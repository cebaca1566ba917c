// Recommends the items whose rows have the greatest dot product with the mean of a user's history.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/engine.h"

namespace recommender {

struct ScoredItem {
  int64_t item;
  float score;
};

// What all request threads share. Immutable.
struct Catalog {
  // `device` is "cpu", "cuda", "cuda:N" or "auto".
  static absl::StatusOr<Catalog> Create(const tbe::Model& model, const std::string& table,
                                        const std::string& device);

  std::unique_ptr<tbe::Engine> engine;
  int64_t items = 0;
  int dim = 0;
  std::vector<float> vectors;  // [items, dim], on the host, which does the ranking
};

// What one request thread owns: a context, and buffers on the engine's device.
class Session {
 public:
  // `catalog` must outlive the session.
  static absl::StatusOr<Session> Create(const Catalog& catalog, int64_t max_history);

  // The `count` best items that are not in `history`, best first, and none for an empty history.
  // An id outside the catalog is an error, after which the session serves as before.
  absl::StatusOr<std::vector<ScoredItem>> Recommend(absl::Span<const int64_t> history, int count);

 private:
  explicit Session(const Catalog& catalog) : catalog_(&catalog) {}

  absl::StatusOr<std::vector<float>> Pool(absl::Span<const int64_t> history);

  const Catalog* catalog_;
  std::unique_ptr<tbe::Context> context_;
  tbe::Buffer request_;  // the length of the history, then its ids
  tbe::Buffer taste_;    // the pooled row
};

}  // namespace recommender
