#include "examples/recommender/data.h"

#include <numeric>
#include <random>
#include <utility>

#include "tbe/file/quantize_table.h"
#include "tbe/file/request_file.h"
#include "tbe/status_macros.h"

namespace recommender {
namespace {

absl::StatusOr<std::vector<Items>> Split(const tbe::Request& request) {
  const bool by_offsets = request.offsets.size > 0;
  if (by_offsets && request.offsets[0] != 0) return tbe::InvalidArgument("offsets must start at 0");
  std::vector<Items> bags(by_offsets ? request.offsets.size - 1 : request.lengths.size);
  int64_t next = 0;
  for (int64_t user = 0; user < static_cast<int64_t>(bags.size()); ++user) {
    const int64_t bound = by_offsets ? request.offsets[user + 1] : request.lengths[user];
    const int64_t base = by_offsets ? next : 0;
    if (bound < base || bound - base > request.indices.size - next) {
      return tbe::InvalidArgument("the bag of user ", user, " lies outside the indices");
    }
    for (int64_t i = base; i < bound; ++i) bags[user].push_back(request.indices[next++]);
  }
  if (next != request.indices.size) return tbe::InvalidArgument("some indices belong to no user");
  return bags;
}

absl::StatusOr<std::vector<Items>> ReadBags(const std::string& path) {
  TBE_ASSIGN_OR_RETURN(const auto file, tbe::RequestFile::Read(path));
  if (file.has_weights || file.request.batch_sizes.size != 0 || file.inverse_rows) {
    return tbe::InvalidArgument(tbe::Quoted(path),
                                " must have only indices, and offsets or lengths");
  }
  return tbe::Within(Split(file.request), tbe::Quoted(path));
}

absl::StatusOr<tbe::Model> ReadModel(const std::string& path, std::string table) {
  TBE_ASSIGN_OR_RETURN(tbe::Model model, tbe::Model::Load(path));
  if (table.empty()) {
    if (!model.features().empty()) return model;
    if (model.tables().size() > 1) {
      return tbe::InvalidArgument("the model has several tables: name one with --table");
    }
    table = model.tables()[0].name;
  }
  return model.WithFeatures({{table, tbe::Pooling::kMean}, {table}});
}

// Returns the ids of all the rows of the table that the candidates read.
absl::StatusOr<Items> AllItems(const tbe::Model& model) {
  const tbe::Table& table = model.tables()[*model.Find(model.features().back().table)];
  if (table.layout.remap.kind != tbe::Remap::Kind::kNone) {
    return tbe::InvalidArgument("the table ", tbe::Quoted(table.name),
                                " has a remap, so its rows are not its items: give --candidates");
  }
  Items items(table.layout.rows);
  std::iota(items.begin(), items.end(), 0);
  return items;
}

}  // namespace

absl::StatusOr<Data> MakeData() {
  constexpr int64_t kGenres = 10, kPerGenre = 1000, kRows = kGenres * kPerGenre;
  constexpr int kDim = 32, kUsers = 100, kCandidates = 500, kRemembered = 50, kLatest = 3;
  std::mt19937 random(1);  // Every run has the same data.
  std::normal_distribution<float> noise(0, 0.1F);

  std::vector<float> floats(kRows * kDim);
  for (float& value : floats) value = noise(random);
  for (int64_t row = 0; row < kRows; ++row) floats[row * kDim + row / kPerGenre] += 1;
  TBE_ASSIGN_OR_RETURN(auto table, tbe::QuantizeTable("items", {floats.data(), kRows, kDim}));
  TBE_ASSIGN_OR_RETURN(tbe::Model model, tbe::Model::FromTables({std::move(table)}));

  // The ids are far larger than the table, so every feature maps them to rows by their remainder.
  std::vector<tbe::Feature> features = {{"items", tbe::Pooling::kMean, kRemembered},
                                        {"items", tbe::Pooling::kPadded, kLatest},
                                        {"items"}};
  for (tbe::Feature& feature : features) feature.modulo = true;
  TBE_ASSIGN_OR_RETURN(model, model.WithFeatures(std::move(features)));

  std::uniform_int_distribution<int64_t> any_id(0, 999'999'999'999'999'999);
  const auto item_of = [&](int64_t genre) {
    const int64_t id = any_id(random);
    return id - id % kRows + genre % kGenres * kPerGenre + id % kPerGenre;
  };
  Data data = {std::move(model), std::vector<Items>(kUsers), std::vector<Items>(kUsers)};
  for (int user = 0; user < kUsers; ++user) {
    // The first user's history is too short to fill the padded feature, and the later ones are
    // longer than the mean keeps.
    const int earlier = user < kRemembered ? 0 : 10 * user;
    for (int i = 0; i < earlier; ++i) data.histories[user].push_back(item_of(user + 1));
    for (int i = 0; i <= user; ++i) data.histories[user].push_back(item_of(user));
    for (int i = 0; i < kCandidates; ++i) data.candidates[user].push_back(item_of(i));
  }
  return data;
}

absl::StatusOr<Data> ReadData(const Sources& sources) {
  TBE_ASSIGN_OR_RETURN(tbe::Model model, ReadModel(sources.model, sources.table));
  TBE_ASSIGN_OR_RETURN(std::vector<Items> histories, ReadBags(sources.histories));
  std::vector<Items> candidates;
  if (sources.candidates.empty()) {
    TBE_ASSIGN_OR_RETURN(candidates.emplace_back(), AllItems(model));
  } else {
    TBE_ASSIGN_OR_RETURN(candidates, ReadBags(sources.candidates));
  }
  if (candidates.size() != 1 && candidates.size() != histories.size()) {
    return tbe::InvalidArgument(tbe::Quoted(sources.candidates), " has ", candidates.size(),
                                " bags, but there are ", histories.size(), " histories");
  }
  return Data{std::move(model), std::move(histories), std::move(candidates)};
}

}  // namespace recommender
