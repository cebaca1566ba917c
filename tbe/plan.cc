#include "tbe/plan.h"

#include <algorithm>
#include <set>

#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

static_assert(int64_t{kMaxFeatures} * kMaxDim <= INT32_MAX && kMaxTables <= kMaxFeatures);

absl::StatusOr<int> FindTable(const Model& model, const std::string& name) {
  if (const std::optional<int> table = model.Find(name)) return *table;
  return absl::NotFoundError(absl::StrCat("the model has no table ", Quoted(name)));
}

absl::Status CheckOptions(const Feature& feature, const TableLayout& table) {
  if (feature.pooling > Pooling::kNone) return InvalidArgument("unknown pooling");
  if (feature.max_length < 0) {
    return InvalidArgument("a max_length of ", feature.max_length, " is negative");
  }
  if (feature.pooling == Pooling::kPadded && feature.max_length == 0) {
    return InvalidArgument("padded pooling needs a max_length");
  }
  if (feature.modulo && table.remap.kind == Remap::Kind::kHash) {
    return InvalidArgument("modulo does not apply to table ", Quoted(feature.table),
                           ", which is keyed and so takes any id as it is");
  }
  return absl::OkStatus();
}

absl::StatusOr<int> FindPositionWeights(const Model& model, const Feature& feature) {
  if (!AddsRows(feature.pooling)) {
    return InvalidArgument("position_weights need the pooling sum or mean, not ",
                           kPoolingNames[static_cast<int>(feature.pooling)]);
  }
  TBE_ASSIGN_OR_RETURN(const int table, FindTable(model, feature.position_weights));
  const TableLayout& layout = model.tables()[table].layout;
  if (layout.dim == 1 && layout.remap.kind != Remap::Kind::kHash) return table;
  return InvalidArgument("position_weights need a table of dim 1 that is not keyed, but ",
                         Quoted(feature.position_weights),
                         layout.dim == 1 ? " is keyed" : absl::StrCat(" has dim ", layout.dim));
}

// Returns how many ids each feature has, after checking the offsets or lengths.
absl::StatusOr<std::vector<int64_t>> CountIds(const Plan& plan, RequestShape shape,
                                              const Request& request) {
  std::vector<int32_t> first_bags(plan.feature_count() + 1);
  shape.map.Number(request.batch_sizes, first_bags.data());
  TBE_RETURN_IF_ERROR(CheckOffsets(plan, shape, request));
  std::vector<int64_t> counts(plan.feature_count());
  const IndexSpan& offsets = request.offsets;
  for (int f = 0; f < plan.feature_count(); ++f) {
    for (int32_t bag = shape.map.FirstBag(f); bag < shape.map.FirstBag(f + 1); ++bag) {
      counts[f] += offsets.size != 0 ? offsets[bag + 1] - offsets[bag] : request.lengths[bag];
    }
  }
  return counts;
}

}  // namespace

absl::StatusOr<Plan> Plan::Create(const Model& model, absl::Span<const Feature> features) {
  if (features.empty()) features = model.features();
  if (features.size() > kMaxFeatures) {
    return InvalidArgument(features.size(), " features are more than the limit of ", kMaxFeatures);
  }
  Plan plan(model);
  if (features.empty()) {
    plan.order_status_ = model.CheckDefaultOrder();
    for (const Table& table : model.tables()) TBE_RETURN_IF_ERROR(plan.Add({table.name}));
  }
  for (size_t f = 0; f < features.size(); ++f) {
    TBE_RETURN_IF_ERROR(Within(plan.Add(features[f]), "feature ", f));
  }
  return plan;
}

absl::StatusOr<OutputShape> Plan::PooledOutputShape(const Request& request) const {
  TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                       CheckSizes(*this, kLargestContext, Operation::kPooled, request));
  if (request.expand) return OutputShape{shape.samples, width_};
  return OutputShape{1, CompactSizeOf(*this, shape, request).most};
}

absl::StatusOr<OutputShape> Plan::SequenceOutputShape(const Request& request) const {
  TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                       CheckSizes(*this, kLargestContext, Operation::kSequence, request));
  return OutputShape{shape.ids, max_dim_};
}

absl::StatusOr<std::vector<OutputShape>> Plan::SequenceShapesByFeature(
    const Request& request) const {
  TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                       CheckSizes(*this, kLargestContext, Operation::kSequence, request));
  return CatchExceptions([&]() -> absl::StatusOr<std::vector<OutputShape>> {
    TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, CountIds(*this, shape, request));
    std::vector<OutputShape> shapes(ids.size());
    for (size_t f = 0; f < ids.size(); ++f) shapes[f] = {ids[f], features_[f].layout.dim};
    return shapes;
  });
}

absl::StatusOr<std::vector<OutputPart>> Plan::PooledPartsByFeature(const Request& request) const {
  if (request.expand) return InvalidArgument("an expanded output is one matrix, and has no parts");
  TBE_ASSIGN_OR_RETURN(const RequestShape shape,
                       CheckSizes(*this, kLargestContext, Operation::kPooled, request));
  return CatchExceptions([&]() -> absl::StatusOr<std::vector<OutputPart>> {
    std::vector<int64_t> ids;
    if (has(Pooling::kNone)) {
      TBE_ASSIGN_OR_RETURN(ids, CountIds(*this, shape, request));
    }
    std::vector<OutputPart> parts(features_.size());
    int64_t pooled_end = 0;
    int64_t unpooled_end = CompactSizeOf(*this, shape, request).pooled;
    for (int f = 0; f < feature_count(); ++f) {
      const bool is_pooled = features_[f].pooling != Pooling::kNone;
      int64_t& end = is_pooled ? pooled_end : unpooled_end;
      parts[f] = {{is_pooled ? BatchSizeOf(shape, request, f) : ids[f], features_[f].columns()},
                  end};
      end += parts[f].size();
    }
    return parts;
  });
}

std::vector<int> Plan::tables() const {
  std::set<int> used;
  for (const PlannedFeature& feature : features_) {
    used.insert({feature.table, feature.position_weights.value_or(feature.table)});
  }
  return {used.begin(), used.end()};
}

absl::Status Plan::Add(const Feature& feature) {
  TBE_ASSIGN_OR_RETURN(const int table, FindTable(model_, feature.table));
  const TableLayout& layout = model_.tables()[table].layout;
  TBE_RETURN_IF_ERROR(CheckOptions(feature, layout));
  const int64_t rows = feature.pooling == Pooling::kPadded ? feature.max_length : 1;
  if (width_ + rows * layout.dim > INT32_MAX) {
    return InvalidArgument("it takes the output past the limit of ", INT32_MAX, " columns");
  }
  PlannedFeature planned = {
      table,         layout, feature.pooling, width_, feature.max_length, feature.padding_id,
      feature.modulo};
  if (!feature.position_weights.empty()) {
    TBE_ASSIGN_OR_RETURN(planned.position_weights, FindPositionWeights(model_, feature));
  }
  features_.push_back(planned);
  width_ += planned.columns();
  poolings_ |= 1U << static_cast<int>(feature.pooling);
  min_dim_ = std::min(min_dim_, layout.dim);
  max_dim_ = std::max(max_dim_, layout.dim);
  min_row_bytes_ = std::min(min_row_bytes_, layout.row_bytes());
  max_row_bytes_ = std::max(max_row_bytes_, layout.row_bytes());
  return absl::OkStatus();
}

}  // namespace tbe
