// A plan: which table, pooling and output columns each feature has. It is kept apart from the
// tables, so that several plans can share one copy of them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/model.h"

namespace tbe {

inline constexpr int kMaxFeatures = 1 << 16;

enum class Pooling : uint8_t { kSum, kMean };

struct Feature {
  std::string table;
  Pooling pooling = Pooling::kSum;  // of no concern to a sequence lookup
};

struct PlannedFeature {
  int table;           // its index in Model::tables()
  TableLayout layout;  // of that table
  Pooling pooling;
  int32_t column;  // its first in the pooled output
};

// Immutable, so any number of threads may read it. It keeps the model's rows alive.
class Plan {
 public:
  // Features may come in any order and share tables. No features means one for each table, in the
  // model's order, that sums. A table that the model lacks is NotFound. Where that order is in
  // doubt (Model::OrderInDoubt), the plan is made, but its lookups are refused.
  static absl::StatusOr<Plan> Create(const Model& model, absl::Span<const Feature> features = {});

  const Model& model() const { return model_; }
  absl::Span<const PlannedFeature> features() const { return features_; }
  int feature_count() const { return static_cast<int>(features_.size()); }

  // The error that each lookup gets because the order of the features is in doubt, or else OK.
  const absl::Status& order_status() const { return order_status_; }

  // The indices of the tables that the features use, each once and in order.
  std::vector<int> tables() const;

  // The columns of a pooled output: the sum of the features' dims.
  int64_t width() const { return width_; }

  int min_dim() const { return min_dim_; }
  int max_dim() const { return max_dim_; }
  int min_row_bytes() const { return min_row_bytes_; }
  int max_row_bytes() const { return max_row_bytes_; }

 private:
  explicit Plan(Model model) : model_(std::move(model)) {}
  void Add(int table, Pooling pooling);

  Model model_;
  std::vector<PlannedFeature> features_;
  absl::Status order_status_;
  int32_t width_ = 0;
  int min_dim_ = INT32_MAX;
  int max_dim_ = 0;
  int min_row_bytes_ = INT32_MAX;
  int max_row_bytes_ = 0;
};

}  // namespace tbe
