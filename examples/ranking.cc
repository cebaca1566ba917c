// This program ranks three candidates for one user, as docs/ranking.md describes. Its argument is a
// path at which it first saves the model.
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "tbe/status_macros.h"
#include "tbe/tbe.h"

namespace {

absl::Status SaveModel(const std::string& path) {
  const std::vector<float> user_rows = {5, 5, 7, 8};
  const std::vector<float> item_rows = {0, 1, 2, 3, 4, 5, 6, 7};
  const tbe::RowFormat format = tbe::RowFormat::kFp16;
  TBE_ASSIGN_OR_RETURN(auto users, tbe::QuantizeTable("users", {user_rows.data(), 2, 2}, {format}));
  TBE_ASSIGN_OR_RETURN(auto items, tbe::QuantizeTable("items", {item_rows.data(), 4, 2}, {format}));

  const std::vector<int64_t> keys = {0, 9001};
  TBE_ASSIGN_OR_RETURN(users, tbe::WithKeys(users, keys));
  TBE_ASSIGN_OR_RETURN(users, tbe::WithDefaultRow(users, 0));

  tbe::Feature clicks = {"items", tbe::Pooling::kMean};
  clicks.max_length = 2;
  tbe::Feature candidate = {"items"};
  candidate.modulo = true;
  TBE_ASSIGN_OR_RETURN(tbe::Model model, tbe::Model::FromTables({users, items}));
  TBE_ASSIGN_OR_RETURN(model, model.WithFeatures({{"users"}, clicks, candidate}));
  return model.Save(path);
}

absl::Status Rank(const std::string& path) {
  TBE_ASSIGN_OR_RETURN(const tbe::Model model, tbe::Model::Load(path));
  TBE_ASSIGN_OR_RETURN(const auto engine, tbe::CreateEngine(model, "auto"));

  const std::vector<int64_t> indices = {9001, 3, 0, 1, 102, 103, 100};
  const std::vector<int32_t> lengths = {1, 3, 1, 1, 1}, batch_sizes = {1, 1, 3};
  tbe::Request request = {indices};
  request.lengths = lengths;
  request.batch_sizes = batch_sizes;
  TBE_ASSIGN_OR_RETURN(tbe::OutputShape shape, engine->plan().PooledOutputShape(request));
  std::vector<float> out(shape.size());
  TBE_RETURN_IF_ERROR(engine->Pooled(request, out));
  for (float value : out) std::cout << value << ' ';  // 7 8 1 2 4 5 7 8 1 2 6 7 7 8 1 2 0 1

  request.expand = false;
  TBE_ASSIGN_OR_RETURN(shape, engine->plan().PooledOutputShape(request));
  out.resize(shape.size());
  TBE_RETURN_IF_ERROR(engine->Pooled(request, out));  // 7 8 1 2 4 5 6 7 0 1
  TBE_ASSIGN_OR_RETURN(const auto parts, engine->plan().PooledPartsByFeature(request));
  const float* candidates = out.data() + parts[2].offset;  // This has 3 rows of 2 columns.

  std::cout << "and";
  for (int64_t i = 0; i < parts[2].size(); ++i) std::cout << ' ' << candidates[i];
  std::cout << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  absl::Status status = argc == 2 ? SaveModel(argv[1]) : absl::InvalidArgumentError("give a path");
  if (status.ok()) status = Rank(argv[1]);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
