// A Plan is a list of features that has been checked against a model. It says which table each
// feature reads and where its result goes in the output. Engine::plan() returns an engine's.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tbe/feature.h"
#include "tbe/model.h"
#include "tbe/request.h"

namespace tbe {

// A PlannedFeature is a Feature whose tables have been found. The fields that both have are
// described there.
struct PlannedFeature {
  // Returns how many columns a bag takes in a pooled output. With Pooling::kNone, each id takes
  // that many.
  int32_t columns() const { return layout.dim * (pooling == Pooling::kPadded ? max_length : 1); }

  int table;           // This is the table's index in Model::tables().
  TableLayout layout;  // This is the table's layout.
  Pooling pooling;
  int32_t column;  // The feature's result begins at this column of a pooled output.
  int32_t max_length = 0;
  std::optional<int64_t> padding_id = std::nullopt;
  bool modulo = false;
  std::optional<int> position_weights = std::nullopt;  // This is an index in Model::tables() too.
};

// An output is a matrix whose rows follow one another.
struct OutputShape {
  int64_t size() const { return rows * columns; }

  int64_t rows;
  int64_t columns;
};

// An OutputPart is the matrix of one feature, in an output that has such a matrix for each.
struct OutputPart : OutputShape {
  int64_t offset;  // The matrix begins at this element of the output.
};

// A plan never changes, so any number of threads may use it at once. It keeps its model alive.
class Plan {
 public:
  // The features may come in any order, and several may read one table. A table that the model
  // lacks is NotFound, and options that do not go together are InvalidArgument.
  //
  // With no features, the plan has those that are stored in the model (Model::features). If there
  // are none either, each table has one that sums, in the order of Model::tables(). If a caller
  // could mistake that order (Model::OrderInDoubt), the plan's lookups are refused.
  static absl::StatusOr<Plan> Create(const Model& model, absl::Span<const Feature> features = {});

  // These two return the shape of an output that is large enough for a request. A pooled output has
  // a row for each sample and width() columns, and a sequence has a row for each id and max_dim()
  // columns. They read only the sizes in `request`, and refuse sizes that a lookup would refuse. So
  // a sequence's shape is only an upper bound if the features differ in dim, or if the request has
  // `indices_are_capacity`. If `request.expand` is false, a pooled output is described as one row,
  // whose length is an upper bound if some feature has Pooling::kNone.
  absl::StatusOr<OutputShape> PooledOutputShape(const Request& request) const;
  absl::StatusOr<OutputShape> SequenceOutputShape(const Request& request) const;

  // If the features differ in dim, a sequence lookup writes one matrix for each feature, each right
  // after the one before, without gaps. It leaves the rest of the output untouched. This returns
  // the exact shapes of those matrices. It checks and reads the offsets or lengths, which must be
  // in host memory.
  absl::StatusOr<std::vector<OutputShape>> SequenceShapesByFeature(const Request& request) const;

  // Returns where each feature's matrix is in a pooled output whose request has `expand` set to
  // false. If some feature has Pooling::kNone, this checks and reads the offsets or lengths, which
  // must then be in host memory. Otherwise it reads only the sizes.
  absl::StatusOr<std::vector<OutputPart>> PooledPartsByFeature(const Request& request) const;

  const Model& model() const { return model_; }
  absl::Span<const PlannedFeature> features() const { return features_; }
  int feature_count() const { return static_cast<int>(features_.size()); }

  // Returns the error that each lookup gets because the order of the features is in doubt, or OK.
  const absl::Status& order_status() const { return order_status_; }

  // Returns the indices of the tables that the features read, each once and in rising order. They
  // include the tables of position weights.
  std::vector<int> tables() const;

  // Returns the count of columns in a pooled output, which is the sum of the features' columns().
  int64_t width() const { return width_; }

  // Returns whether some feature has this pooling.
  bool has(Pooling pooling) const { return (poolings_ >> static_cast<int>(pooling) & 1) != 0; }

  // These return the least and the greatest dim, and size of a packed row, among the features.
  int min_dim() const { return min_dim_; }
  int max_dim() const { return max_dim_; }
  int min_row_bytes() const { return min_row_bytes_; }
  int max_row_bytes() const { return max_row_bytes_; }

 private:
  explicit Plan(Model model) : model_(std::move(model)) {}
  absl::Status Add(const Feature& feature);

  Model model_;
  std::vector<PlannedFeature> features_;
  absl::Status order_status_;
  int32_t width_ = 0;
  uint32_t poolings_ = 0;  // It has a bit for each Pooling.
  int min_dim_ = INT32_MAX;
  int max_dim_ = 0;
  int min_row_bytes_ = INT32_MAX;
  int max_row_bytes_ = 0;
};

}  // namespace tbe
