#include "examples/recommender/data.h"

#include <random>
#include <utility>

#include "cli/request_file.h"
#include "tbe/file/quantize_table.h"
#include "tbe/status_macros.h"

namespace recommender {
namespace {

absl::StatusOr<std::vector<History>> Split(const tbe::Request& request) {
  const bool by_offsets = request.offsets.size > 0;
  if (by_offsets && request.offsets[0] != 0) return tbe::InvalidArgument("offsets must start at 0");
  std::vector<History> histories(by_offsets ? request.offsets.size - 1 : request.lengths.size);
  int64_t next = 0;
  for (int64_t user = 0; user < static_cast<int64_t>(histories.size()); ++user) {
    const int64_t bound = by_offsets ? request.offsets[user + 1] : request.lengths[user];
    const int64_t base = by_offsets ? next : 0;
    if (bound < base || bound - base > request.indices.size - next) {
      return tbe::InvalidArgument("the history of user ", user, " lies outside the indices");
    }
    for (int64_t i = base; i < bound; ++i) histories[user].push_back(request.indices[next++]);
  }
  if (next != request.indices.size) return tbe::InvalidArgument("some indices belong to no user");
  return histories;
}

}  // namespace

absl::StatusOr<Data> MakeData() {
  constexpr int64_t kGenres = 10, kPerGenre = 1000, kItems = kGenres * kPerGenre, kUsers = 100;
  constexpr int kDim = 32;
  std::mt19937 random(1);  // the same data on every run
  std::normal_distribution<float> noise(0, 0.1F);

  std::vector<float> floats(kItems * kDim);
  for (float& value : floats) value = noise(random);
  for (int64_t item = 0; item < kItems; ++item) floats[item * kDim + item / kPerGenre] += 1;
  TBE_ASSIGN_OR_RETURN(auto table, tbe::QuantizeTable("items", {floats.data(), kItems, kDim}));
  TBE_ASSIGN_OR_RETURN(auto model, tbe::Model::FromTables({std::move(table)}));

  std::vector<History> histories(kUsers);
  std::uniform_int_distribution<int64_t> in_genre(0, kPerGenre - 1);
  for (int64_t user = 0; user < kUsers; ++user) {
    histories[user].resize(5 + 3 * user);
    for (int64_t& item : histories[user]) item = user % kGenres * kPerGenre + in_genre(random);
  }
  return Data{std::move(model), std::move(histories)};
}

absl::StatusOr<Data> ReadData(const std::string& model_path, const std::string& histories_path) {
  TBE_ASSIGN_OR_RETURN(auto model, tbe::Model::Load(model_path));
  TBE_ASSIGN_OR_RETURN(const auto file, tbe::cli::RequestFile::Read(histories_path));
  const std::string name = tbe::Quoted(histories_path);
  if (file.has_weights) return tbe::InvalidArgument(name, ": histories take no weights");
  auto histories = Split(file.request);
  TBE_RETURN_IF_ERROR(tbe::Within(histories.status(), name));
  return Data{std::move(model), *std::move(histories)};
}

}  // namespace recommender
