// This program does what a server does: it loads a model file, looks up a request with two
// features, and changes the tables while it runs. Its argument is a path at which it first saves
// that model.
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "tbe/tbe.h"

namespace {

absl::Status SaveModel(const std::string& path) {
  const std::vector<float> user_rows = {0, 15, 15, 0};
  const std::vector<float> item_rows = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};
  auto users = tbe::QuantizeTable("users", {user_rows.data(), 2, 2});
  if (!users.ok()) return users.status();
  auto items = tbe::QuantizeTable("items", {item_rows.data(), 3, 4});
  if (!items.ok()) return items.status();
  auto model = tbe::Model::FromTables({*users, *items});
  return model.ok() ? model->Save(path) : model.status();
}

absl::Status Serve(const std::string& path, const std::string& next_path) {
  auto model = tbe::Model::Load(path);
  if (!model.ok()) return model.status();
  tbe::DeviceOptions options;
  options.features = {{"users"}, {"items", tbe::Pooling::kSum}};  // the table of each feature
  auto created = tbe::CreateEngine(*model, "cpu", options);
  if (!created.ok()) return created.status();
  tbe::Engine& engine = **created;

  const std::vector<int64_t> indices = {1, 0, 0, 1, 2, 2}, offsets = {0, 1, 2, 5, 6};
  const tbe::Request request = {indices, offsets};
  auto shape = engine.plan().PooledOutputShape(request);  // or SequenceOutputShape
  if (!shape.ok()) return shape.status();
  std::vector<float> out(shape->size());
  absl::Status status = engine.Pooled(request, out);  // or Sequence
  if (!status.ok()) return status;

  const std::vector<int64_t> ids = {2};
  const std::vector<float> row = {15, 0, 0, 0};
  auto version = engine.Update({tbe::RowChange::Floats("items", ids, {row.data(), 1, 4})});
  if (version.ok()) version = engine.SwapFrom([&] { return tbe::Model::Load(next_path); });
  if (!version.ok()) return version.status();

  for (float value : out) std::cout << value << ' ';  // 15 0 20 16 5 25 0 15 5 15 0 6
  std::cout << "version " << *version << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  absl::Status status = argc == 2 ? SaveModel(argv[1]) : absl::InvalidArgumentError("give a path");
  if (status.ok()) status = Serve(argv[1], argv[1]);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
