#include "tbe/internal/convert/row_usage.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tbe/cancel.h"
#include "tbe/file/request_file.h"
#include "tbe/internal/lookup/id_rule.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/plan.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A RowCounter notes each id of a request that reads a row.
struct RowCounter {
  // Notes the ids of feature `f` from position `begin` up to `end`, which are one bag.
  absl::Status AddBag(int f, int64_t begin, int64_t end) {
    const PlannedFeature& feature = plan.features()[f];
    const IdRule rule(feature.max_length, feature.padding_id, feature.modulo, feature.layout);
    begin = end - rule.Kept(static_cast<int32_t>(end - begin));
    double divisor = 1;
    if (feature.pooling == Pooling::kMean) {
      divisor = 0;
      for (int64_t i = begin; i < end; ++i) divisor += rule.IsPadding(request.indices[i]) ? 0 : 1;
    }
    for (int64_t i = begin; i < end; ++i) {
      const int64_t id = request.indices[i];
      const FoundRow found = Resolve(feature.layout, rule.Apply(id), /*lacks_weight=*/false);
      if (found.is_bad) return FaultStatus(plan, shape, Fault::OfId(f, feature.layout, i, id));
      if (found.row == kNoRow) continue;
      const bool is_weighted = request.weights != nullptr && AddsRows(feature.pooling);
      const double factor = (is_weighted ? request.weights[i] : 1.0) / divisor;
      if (!std::isfinite(factor)) return InvalidArgument("weight ", i, " is ", factor);
      if (factor != 0) usage.tables[feature.table].push_back({found.row, factor * factor});
    }
    return absl::OkStatus();
  }

  const Plan& plan;
  const Request& request;
  const RequestShape& shape;
  RowUsage& usage;
};

// Sorts the rows, and adds up the weights of each.
void Merge(std::vector<UsedRow>& rows) {
  std::sort(rows.begin(), rows.end(), [](const UsedRow& a, const UsedRow& b) {
    return std::tie(a.row, a.weight) < std::tie(b.row, b.weight);
  });
  size_t kept = 0;
  for (const UsedRow used : rows) {
    if (kept != 0 && rows[kept - 1].row == used.row) {
      rows[kept - 1].weight += used.weight;
    } else {
      rows[kept++] = used;
    }
  }
  rows.resize(kept);
  rows.shrink_to_fit();
}

absl::StatusOr<RowUsage> Count(Request request, const Model& model) {
  // Each bag counts once, however many samples take it.
  request.inverse_indices = {};
  request.expand = false;
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model));
  TBE_ASSIGN_OR_RETURN(RequestShape shape,
                       CheckSizes(plan, kLargestContext, Operation::kPooled, request));
  std::vector<int32_t> first_bags(plan.feature_count() + 1);
  shape.map.Number(request.batch_sizes, first_bags.data());
  TBE_RETURN_IF_ERROR(CheckOffsets(plan, shape, request));

  RowUsage usage;
  usage.tables.resize(model.tables().size());
  RowCounter counter = {plan, request, shape, usage};
  int64_t begin = 0;
  for (int f = 0; f < plan.feature_count(); ++f) {
    TBE_RETURN_IF_ERROR(CheckCancelled());
    for (int32_t bag = shape.map.FirstBag(f); bag < shape.map.FirstBag(f + 1); ++bag) {
      const int64_t end =
          request.offsets.size != 0 ? request.offsets[bag + 1] : begin + request.lengths[bag];
      TBE_RETURN_IF_ERROR(counter.AddBag(f, begin, end));
      begin = end;
    }
  }
  double ids = 0;
  for (std::vector<UsedRow>& rows : usage.tables) {
    ids += static_cast<double>(rows.size());
    Merge(rows);
    for (const UsedRow& used : rows) usage.weight_of_an_id += used.weight;
  }
  if (ids == 0) return InvalidArgument("it looks up no row");
  usage.weight_of_an_id /= ids;
  return usage;
}

}  // namespace

absl::StatusOr<RowUsage> RowUsage::Read(const std::string& path, const Model& model) {
  TBE_ASSIGN_OR_RETURN(const RequestFile file, RequestFile::Read(path));
  return Within(Count(file.request, model), Quoted(path));
}

}  // namespace tbe
