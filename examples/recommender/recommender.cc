#include "examples/recommender/recommender.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "tbe/device/select.h"
#include "tbe/status_macros.h"

namespace recommender {

absl::StatusOr<Recommender> Recommender::Create(const tbe::Model& model,
                                                const std::string& device) {
  if (model.features().size() < 2) {
    return tbe::InvalidArgument(
        "the model must store a feature for the history, and then one for the candidates");
  }
  tbe::DeviceOptions options;  // It names no features, so the engine has the stored ones.
  options.threads = 1;         // Each request runs on the thread that makes it.
  TBE_ASSIGN_OR_RETURN(auto engine, tbe::CreateEngine(model, device, options));
  if (engine->plan().min_dim() != engine->plan().max_dim()) {
    return tbe::InvalidArgument("the tables of the model's features differ in dim");
  }
  return Recommender(std::move(engine));
}

absl::StatusOr<std::vector<float>> Recommender::Score(const Items& history,
                                                      const Items& candidates) const {
  // Each of the user's features has one bag, and the last feature has a bag for each candidate.
  const tbe::Plan& plan = engine_->plan();
  std::vector<int64_t> indices, lengths, batch_sizes;
  for (int f = 0; f < plan.feature_count() - 1; ++f) {
    indices.insert(indices.end(), history.begin(), history.end());
    lengths.push_back(static_cast<int64_t>(history.size()));
    batch_sizes.push_back(1);
  }
  indices.insert(indices.end(), candidates.begin(), candidates.end());
  lengths.insert(lengths.end(), candidates.size(), 1);
  batch_sizes.push_back(static_cast<int64_t>(candidates.size()));

  tbe::Request request = {indices};
  request.lengths = lengths;
  request.batch_sizes = batch_sizes;
  request.expand = false;  // The user's vectors are written once, and not for each candidate.
  TBE_ASSIGN_OR_RETURN(const tbe::OutputShape shape, plan.PooledOutputShape(request));
  TBE_ASSIGN_OR_RETURN(std::vector<tbe::OutputPart> parts, plan.PooledPartsByFeature(request));
  std::vector<float> out(shape.size());
  TBE_RETURN_IF_ERROR(engine_->Pooled(request, out));

  const tbe::OutputPart items = parts.back();
  parts.pop_back();
  std::vector<float> taste(plan.max_dim());  // This becomes the sum of the user's vectors.
  for (const tbe::OutputPart& part : parts) {
    for (int64_t i = 0; i < part.size(); ++i) taste[i % taste.size()] += out[part.offset + i];
  }
  std::vector<float> scores(items.rows);
  for (int64_t i = 0; i < items.rows; ++i) {
    const float* item = &out[items.offset + i * items.columns];
    scores[i] = std::inner_product(taste.begin(), taste.end(), item, 0.0F);
  }
  return scores;
}

absl::StatusOr<std::vector<ScoredItem>> Recommender::Rank(const Items& history,
                                                          const Items& candidates,
                                                          size_t count) const {
  std::vector<ScoredItem> best;
  if (history.empty()) return best;
  TBE_ASSIGN_OR_RETURN(const std::vector<float> scores, Score(history, candidates));

  std::unordered_set<int64_t> taken(history.begin(), history.end());
  taken.insert(tbe::kPrunedId);
  for (size_t i = 0; i < candidates.size(); ++i) {
    const bool is_new = taken.insert(candidates[i]).second;
    if (is_new && !std::isnan(scores[i])) best.push_back({candidates[i], scores[i]});
  }
  std::sort(best.begin(), best.end(), [](const ScoredItem& a, const ScoredItem& b) {
    return std::pair(-a.score, a.item) < std::pair(-b.score, b.item);
  });
  best.resize(std::min(count, best.size()));
  return best;
}

}  // namespace recommender
