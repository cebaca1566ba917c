#include "tbe/internal/file/whole_tensors.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tbe/internal/file/foreign_file.h"
#include "tbe/internal/file/json.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

constexpr char kShardingKey[] = "DCP_SHARDING_INFO";

// By a tensor's name: where its part begins in each dimension of the whole.
using Offsets = std::map<std::string, std::vector<int64_t>>;

absl::StatusOr<Offsets> OffsetsOf(const Safetensors& file) {
  Offsets offsets;
  const auto found = file.metadata.find(kShardingKey);
  if (found == file.metadata.end()) return offsets;
  const absl::StatusOr<Json> sharding = ParseJson(found->second);
  TBE_RETURN_IF_ERROR(Within(sharding.status(), "its ", kShardingKey));
  if (sharding->kind != Json::Kind::kObject) {
    return InvalidArgument("its ", kShardingKey, " is no JSON object");
  }
  const auto is_count = [](const Json& value) { return value.kind == Json::Kind::kCount; };
  for (const Json& tensor : sharding->children) {
    const Json* saved = tensor.Find("saved_offsets", Json::Kind::kArray);
    if (saved == nullptr ||
        !std::all_of(saved->children.begin(), saved->children.end(), is_count)) {
      return InvalidArgument("its ", kShardingKey, " has no offsets for ", Quoted(tensor.key));
    }
    std::vector<int64_t>& of_tensor = offsets[tensor.key];
    for (const Json& offset : saved->children) of_tensor.push_back(offset.count);
  }
  return offsets;
}

// PyTorch names the file of a rank "shard-00001-model-..." or "__0_0.distcp".
bool IsNamedForARank(const fs::path& path) {
  return absl::StartsWith(path.filename().string(), "shard-") || path.extension() == ".distcp";
}

// Returns a tensor of `file` that has a further part in the file at `other_path`, or null.
const FileTensor* FindContinuedTensor(const Safetensors& file, const std::string& other_path) {
  const absl::StatusOr<Safetensors> other = Safetensors::Open(other_path);
  if (!other.ok()) return nullptr;
  const absl::StatusOr<Offsets> offsets = OffsetsOf(*other);
  if (!offsets.ok()) return nullptr;
  for (const auto& [name, begin] : *offsets) {
    const FileTensor* tensor = file.Find(name);
    if (tensor == nullptr || tensor->shape.size() != begin.size()) continue;
    for (size_t i = 0; i < begin.size(); ++i) {
      if (begin[i] != 0 && begin[i] >= tensor->shape[i]) return tensor;
    }
  }
  return nullptr;
}

absl::Status Check(const std::string& path, const Safetensors& file) {
  TBE_ASSIGN_OR_RETURN(const Offsets offsets, OffsetsOf(file));
  if (offsets.empty()) return absl::OkStatus();
  for (const auto& [name, begin] : offsets) {
    if (std::all_of(begin.begin(), begin.end(), [](int64_t at) { return at == 0; })) continue;
    return ExplainDistributedCheckpoint(
        path, absl::StrCat("it has only the part of tensor ", Quoted(name), " that begins at [",
                           absl::StrJoin(begin, ", "), "]"));
  }
  if (IsNamedForARank(path)) {
    return ExplainDistributedCheckpoint(path, "it has only what one rank has saved");
  }
  const fs::path directory = fs::absolute(path).parent_path();
  const auto others = NamesInDirectory(directory);
  if (!others.ok()) return absl::OkStatus();
  for (const std::string& other : *others) {
    if (fs::path(other).extension() != fs::path(path).extension()) continue;
    if (const FileTensor* tensor = FindContinuedTensor(file, directory / other)) {
      return ExplainDistributedCheckpoint(path, absl::StrCat("its tensor ", Quoted(tensor->name),
                                                             " is continued in ", Quoted(other)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTensorsAreWhole(const std::string& path, const Safetensors& file) {
  return Within(Check(path, file), Quoted(path));
}

}  // namespace tbe
