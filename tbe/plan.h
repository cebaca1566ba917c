// A Plan is a list of features that has been checked against a model. It says which table each
// feature reads and where its result goes in the output. Engine::plan() returns an engine's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/model.h"
#include "tbe/request.h"

namespace tbe {

inline constexpr int kMaxFeatures = 1 << 16;

// This says how a pooled lookup combines the rows of a bag. A mean divides the sum by the count of
// the bag's ids, including pruned ones. An empty bag gives zeros.
enum class Pooling : uint8_t { kSum, kMean };

// A feature is one input of a request, such as the items that a user has clicked.
struct Feature {
  std::string table;
  Pooling pooling = Pooling::kSum;  // A sequence lookup ignores it.
};

struct PlannedFeature {
  int table;           // This is the table's index in Model::tables().
  TableLayout layout;  // This is the table's layout.
  Pooling pooling;
  int32_t column;  // The feature's result begins at this column of a pooled output.
};

// An output is a matrix whose rows follow one another.
struct OutputShape {
  int64_t size() const { return rows * columns; }

  int64_t rows;
  int64_t columns;
};

// A plan never changes, so any number of threads may use it at once. It keeps its model alive.
class Plan {
 public:
  // The features may come in any order, and several may read one table. A table that the model
  // lacks is NotFound. With no features, each table has one that sums, in the order of
  // Model::tables(). If a caller could mistake that order (Model::OrderInDoubt), the plan's lookups
  // are refused.
  static absl::StatusOr<Plan> Create(const Model& model, absl::Span<const Feature> features = {});

  // These two return the shape of an output that is large enough for a request. A pooled output has
  // a row for each sample and width() columns, and a sequence has a row for each id and max_dim()
  // columns. They read only the sizes in `request`, and refuse sizes that a lookup would refuse. So
  // a sequence's shape is only an upper bound if the features differ in dim, or if the request has
  // `indices_are_capacity`.
  absl::StatusOr<OutputShape> PooledOutputShape(const Request& request) const;
  absl::StatusOr<OutputShape> SequenceOutputShape(const Request& request) const;

  // If the features differ in dim, a sequence lookup writes one matrix for each feature, each right
  // after the one before, without gaps. It leaves the rest of the output untouched. This returns
  // the exact shapes of those matrices. It checks and reads the offsets or lengths, which must be
  // in host memory.
  absl::StatusOr<std::vector<OutputShape>> SequenceShapesByFeature(const Request& request) const;

  const Model& model() const { return model_; }
  absl::Span<const PlannedFeature> features() const { return features_; }
  int feature_count() const { return static_cast<int>(features_.size()); }

  // Returns the error that each lookup gets because the order of the features is in doubt, or OK.
  const absl::Status& order_status() const { return order_status_; }

  // Returns the indices of the tables that the features read, each once and in rising order.
  std::vector<int> tables() const;

  // Returns the sum of the features' dims, which is the count of columns in a pooled output.
  int64_t width() const { return width_; }

  // These return the least and the greatest dim, and size of a packed row, among the features.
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
