#include "tbe/file/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "tbe/file/json.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"
#include "tbe/work.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::string> FindInDirectory(const std::string& directory) {
  for (const char* suffix : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(directory, error)) {
      const std::string name = entry.path().filename();
      if (name[0] != '.' && absl::EndsWith(name, suffix)) found.push_back(entry.path());
    }
    if (error) return absl::ErrnoToStatus(error.value(), Quoted(directory));
    if (found.size() == 1) return found.front();
    if (found.size() > 1) {
      return InvalidArgument(Quoted(directory), " has ", found.size(), " files named *", suffix,
                             ": name the one to read");
    }
  }
  return InvalidArgument(Quoted(directory), " is a directory with no safetensors file or index");
}

absl::StatusOr<Json> ReadIndex(const std::string& path) {
  TBE_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  if (file->size() > kMaxJsonBytes) {
    return InvalidArgument("its ", file->size(), " bytes are past the limit of ", kMaxJsonBytes);
  }
  std::string text(file->size(), '\0');
  TBE_RETURN_IF_ERROR(file->Read(0, file->size(), text.data()));
  return ParseJson(text);
}

// An index that came with a download must not lead to other files of the machine.
bool StaysInDirectory(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() &&
         std::find(relative.begin(), relative.end(), "..") == relative.end();
}

absl::StatusOr<Checkpoint> OpenShards(const std::string& index_path) {
  TBE_ASSIGN_OR_RETURN(const Json index, ReadIndex(index_path));
  const Json* weight_map = index.Find("weight_map", Json::Kind::kObject);
  if (weight_map == nullptr) return InvalidArgument("it is no index: it has no weight_map");
  Checkpoint checkpoint = {{}, {index_path}};
  std::map<std::string, Safetensors> shards;
  for (const Json& entry : weight_map->children) {
    if (!StaysInDirectory(entry.text)) {
      return InvalidArgument("tensor ", Quoted(entry.key), " is not in a file beside the index");
    }
    const auto [shard, is_new] = shards.try_emplace(entry.text);
    if (is_new) {
      checkpoint.paths.push_back(fs::path(index_path).parent_path() / entry.text);
      TBE_ASSIGN_OR_RETURN(shard->second, Safetensors::Open(checkpoint.paths.back()));
    }
    const FileTensor* tensor = shard->second.Find(entry.key);
    if (tensor == nullptr) {
      return InvalidArgument(Quoted(entry.text), " has no tensor ", Quoted(entry.key));
    }
    checkpoint.contents.tensors.push_back(*tensor);
  }
  for (const auto& [name, shard] : shards) {
    for (const FileTensor& tensor : shard.tensors) {
      if (checkpoint.contents.Find(tensor.name) != nullptr) continue;
      return InvalidArgument("it does not list tensor ", Quoted(tensor.name), " of ", Quoted(name));
    }
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> OpenAny(std::string path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    TBE_ASSIGN_OR_RETURN(path, FindInDirectory(path));
  }
  if (absl::EndsWithIgnoreCase(path, ".json")) {
    absl::StatusOr<Checkpoint> checkpoint = OpenShards(path);
    if (!checkpoint.ok()) return Within(checkpoint.status(), Quoted(path));
    return checkpoint;
  }
  TBE_ASSIGN_OR_RETURN(Safetensors file, Safetensors::Open(path));
  return Checkpoint{{std::move(file.tensors), {}}, {path}};
}

}  // namespace

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& path) {
  return CatchExceptions([&] { return OpenAny(path); });
}

absl::Status CheckNotAnInput(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code ignored;
    if (!fs::equivalent(output, input, ignored)) continue;
    return InvalidArgument("the output ", Quoted(output), " is the input ", Quoted(input),
                           ", which would be lost");
  }
  return absl::OkStatus();
}

}  // namespace tbe
