#include "examples/recommender/recommender.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tbe/device/host_lookup.h"
#include "tbe/device/select.h"
#include "tbe/status_macros.h"

namespace recommender {

absl::StatusOr<Catalog> Catalog::Create(const tbe::Model& model, const std::string& table,
                                        const std::string& device) {
  tbe::DeviceOptions options;
  options.features = {{table, tbe::Pooling::kMean}};
  options.threads = 1;  // the requests bring the threads
  Catalog catalog;
  TBE_ASSIGN_OR_RETURN(catalog.engine, tbe::CreateEngine(model, device, options));

  const tbe::TableLayout& layout = model.tables()[*model.Find(table)].layout;
  if (layout.remap.kind != tbe::Remap::Kind::kNone) {
    return tbe::InvalidArgument("the table ", tbe::Quoted(table),
                                " has a remap, so its rows are not its items");
  }
  catalog.items = layout.rows;
  catalog.dim = layout.dim;

  // A sequence lookup of every id expands the table.
  TBE_ASSIGN_OR_RETURN(const auto context, catalog.engine->NewContext({catalog.items, 1}));
  std::vector<int32_t> ids(catalog.items);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<int64_t> offsets = {0, catalog.items};
  catalog.vectors.resize(catalog.items * catalog.dim);
  TBE_RETURN_IF_ERROR(
      tbe::SequenceFromHost(*catalog.engine, *context, {ids, offsets}, catalog.vectors));
  return catalog;
}

absl::StatusOr<Session> Session::Create(const Catalog& catalog, int64_t max_history) {
  const tbe::Engine& engine = *catalog.engine;
  Session session(catalog);
  TBE_ASSIGN_OR_RETURN(session.context_, engine.NewContext({max_history, 1}));
  TBE_ASSIGN_OR_RETURN(session.request_, engine.Allocate((1 + max_history) * sizeof(int64_t)));
  TBE_ASSIGN_OR_RETURN(session.taste_, engine.Allocate(catalog.dim * sizeof(float)));
  return session;
}

absl::StatusOr<std::vector<float>> Session::Pool(absl::Span<const int64_t> history) {
  const tbe::Engine& engine = *catalog_->engine;
  const auto length = static_cast<int64_t>(history.size());
  std::vector<int64_t> message = {length};
  message.insert(message.end(), history.begin(), history.end());
  const auto bytes = static_cast<int64_t>(message.size() * sizeof(int64_t));
  if (bytes > request_.size()) return tbe::InvalidArgument("a history of ", length, " is too long");
  TBE_RETURN_IF_ERROR(engine.Copy(request_.data(), message.data(), bytes));

  const auto* sent = reinterpret_cast<const int64_t*>(request_.data());
  tbe::Request request;
  request.lengths = {sent, 1};
  request.indices = {sent + 1, length};
  TBE_RETURN_IF_ERROR(
      context_->Pooled(request, {taste_.data(), catalog_->dim, tbe::FloatType::kF32}));
  TBE_RETURN_IF_ERROR(context_->Wait());  // a GPU's verdict on the ids

  std::vector<float> taste(catalog_->dim);
  TBE_RETURN_IF_ERROR(engine.Copy(taste.data(), taste_.data(), taste_.size()));
  return taste;
}

absl::StatusOr<std::vector<ScoredItem>> Session::Recommend(absl::Span<const int64_t> history,
                                                           int count) {
  std::vector<ScoredItem> best;
  if (history.empty()) return best;
  TBE_ASSIGN_OR_RETURN(const std::vector<float> taste, Pool(history));

  std::vector<bool> seen(catalog_->items);
  for (const int64_t item : history) {
    if (item != tbe::kPrunedId) seen[item] = true;  // the lookup has checked it
  }
  for (int64_t item = 0; item < catalog_->items; ++item) {
    if (seen[item]) continue;
    const float* vector = &catalog_->vectors[item * catalog_->dim];
    const float score = std::inner_product(taste.begin(), taste.end(), vector, 0.0F);
    if (!std::isnan(score)) best.push_back({item, score});
  }

  const auto last = best.begin() + std::clamp<int64_t>(count, 0, best.end() - best.begin());
  std::partial_sort(best.begin(), last, best.end(), [](const ScoredItem& a, const ScoredItem& b) {
    return std::pair(-a.score, a.item) < std::pair(-b.score, b.item);
  });
  return std::vector<ScoredItem>(best.begin(), last);
}

}  // namespace recommender
