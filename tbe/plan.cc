#include "tbe/plan.h"

#include <algorithm>
#include <set>

#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {

static_assert(int64_t{kMaxFeatures} * kMaxDim <= INT32_MAX && kMaxTables <= kMaxFeatures);

absl::StatusOr<Plan> Plan::Create(const Model& model, absl::Span<const Feature> features) {
  if (features.size() > kMaxFeatures) {
    return InvalidArgument(features.size(), " features are more than the limit of ", kMaxFeatures);
  }
  Plan plan(model);
  if (features.empty()) {
    plan.order_status_ = model.CheckDefaultOrder();
    for (size_t table = 0; table < model.tables().size(); ++table) {
      plan.Add(static_cast<int>(table), Pooling::kSum);
    }
  }
  for (const Feature& feature : features) {
    const std::optional<int> table = model.Find(feature.table);
    if (!table) {
      return absl::NotFoundError(absl::StrCat("feature ", plan.feature_count(),
                                              ": the model has no table ", Quoted(feature.table)));
    }
    if (feature.pooling != Pooling::kSum && feature.pooling != Pooling::kMean) {
      return InvalidArgument("feature ", plan.feature_count(), ": unknown pooling");
    }
    plan.Add(*table, feature.pooling);
  }
  return plan;
}

absl::StatusOr<OutputShape> Plan::PooledOutputShape(const Request& request) const {
  TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSizes(*this, kLargestContext, request));
  return OutputShape{shape.map.samples(), width_};
}

absl::StatusOr<OutputShape> Plan::SequenceOutputShape(const Request& request) const {
  TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSizes(*this, kLargestContext, request));
  return OutputShape{shape.ids, max_dim_};
}

absl::StatusOr<std::vector<OutputShape>> Plan::SequenceShapesByFeature(
    const Request& request) const {
  TBE_ASSIGN_OR_RETURN(const RequestShape shape, CheckSizes(*this, kLargestContext, request));
  TBE_RETURN_IF_ERROR(CheckOffsets(*this, shape, request));
  return CatchExceptions([&]() -> absl::StatusOr<std::vector<OutputShape>> {
    std::vector<OutputShape> shapes;
    shapes.reserve(features_.size());
    for (const PlannedFeature& feature : features_) shapes.push_back({0, feature.layout.dim});
    const IndexSpan& offsets = request.offsets;
    for (int32_t bag = 0; bag < shape.bags; ++bag) {
      shapes[shape.map.FeatureOf(bag)].rows +=
          offsets.size != 0 ? offsets[bag + 1] - offsets[bag] : request.lengths[bag];
    }
    return shapes;
  });
}

std::vector<int> Plan::tables() const {
  std::set<int> used;
  for (const PlannedFeature& feature : features_) used.insert(feature.table);
  return {used.begin(), used.end()};
}

void Plan::Add(int table, Pooling pooling) {
  const TableLayout& layout = model_.tables()[table].layout;
  features_.push_back({table, layout, pooling, width_});
  width_ += layout.dim;
  min_dim_ = std::min(min_dim_, layout.dim);
  max_dim_ = std::max(max_dim_, layout.dim);
  min_row_bytes_ = std::min(min_row_bytes_, layout.row_bytes());
  max_row_bytes_ = std::max(max_row_bytes_, layout.row_bytes());
}

}  // namespace tbe
