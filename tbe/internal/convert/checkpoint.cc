// This file finds the files of a checkpoint, and makes sure that no part of it is missing.
#include "tbe/internal/convert/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tbe/cancel.h"
#include "tbe/internal/convert/distributed.h"
#include "tbe/internal/file/json.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

constexpr absl::string_view kFileSuffix = ".safetensors";
constexpr absl::string_view kIndexSuffix = ".index.json";

// These keys of the metadata describe a checkpoint's files, so they would be untrue of a model.
constexpr absl::string_view kKeysOfFiles[] = {kShardingKey, "DCP_VERSION", "format", "total_size"};

void AddMetadata(const Metadata& entries, Checkpoint& checkpoint) {
  for (const auto& [key, value] : entries) {
    if (std::count(std::begin(kKeysOfFiles), std::end(kKeysOfFiles), key) != 0) continue;
    std::optional<std::string>& kept = checkpoint.metadata.try_emplace(key, value).first->second;
    if (kept != value) kept.reset();
  }
}

// Adds a tensor that the file at `path` has all of, and returns false if the key is taken.
bool AddWhole(const std::string& path, const FileTensor& tensor, Checkpoint& checkpoint) {
  const CheckpointTensor::Part part = {tensor, std::vector<int64_t>(tensor.shape.size()), path};
  return checkpoint.tensors.emplace(tensor.name, CheckpointTensor{tensor, {part}}).second;
}

// Joins the tensors of the files at `paths`.
absl::StatusOr<Checkpoint> OpenFiles(const Paths& paths) {
  Checkpoint checkpoint;
  for (const std::string& path : paths) {
    TBE_ASSIGN_OR_RETURN(const Safetensors file, OpenWhole(path));
    checkpoint.AddShard(path, file.metadata);
    for (const FileTensor& tensor : file.tensors) {
      if (AddWhole(path, tensor, checkpoint)) continue;
      return InvalidArgument(Quoted(path), ": an earlier shard has tensor ", Quoted(tensor.name),
                             " too, so each may have only a part of it");
    }
  }
  return checkpoint;
}

// Returns whether a path from an index stays within the index's directory. An index that came with
// a download must not lead to other files of the machine.
bool StaysInDirectory(const fs::path& relative) {
  return !relative.empty() && relative.is_relative() &&
         std::find(relative.begin(), relative.end(), "..") == relative.end();
}

struct Index {
  std::map<std::string, std::string> shards;  // This maps a tensor's key to the path of its shard.
  Metadata metadata;                          // This has the strings and counts of "metadata".
};

absl::StatusOr<Index> ReadIndex(const std::string& path) {
  TBE_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  if (file->size() > kMaxJsonBytes) {
    return InvalidArgument("its ", file->size(), " bytes are past the limit of ", kMaxJsonBytes);
  }
  std::string text(file->size(), '\0');
  TBE_RETURN_IF_ERROR(file->Read(0, file->size(), text.data()));
  TBE_ASSIGN_OR_RETURN(const Json root, ParseJson(text));
  const Json* entries = root.Find("weight_map", Json::Kind::kObject);
  if (entries == nullptr) return InvalidArgument("it is no index: it has no weight_map");
  Index index;
  for (const Json& entry : entries->children) {
    if (!StaysInDirectory(entry.text)) {
      return InvalidArgument("tensor ", Quoted(entry.key), " is not in a file beside the index");
    }
    index.shards[entry.key] = fs::path(path).parent_path() / entry.text;
  }
  if (const Json* metadata = root.Find("metadata", Json::Kind::kObject)) {
    for (const Json& entry : metadata->children) {
      if (entry.kind == Json::Kind::kString) index.metadata[entry.key] = entry.text;
      if (entry.kind == Json::Kind::kCount) index.metadata[entry.key] = absl::StrCat(entry.count);
    }
  }
  return index;
}

// If several ranks save with a writer that is meant for one, they all write the same files. What
// remains may look whole, but the index counts the bytes of all the ranks.
absl::Status CheckNotOverwritten(const Index& index, const Checkpoint& checkpoint) {
  int64_t bytes = 0;
  for (const auto& [key, tensor] : checkpoint.tensors) bytes += tensor.bytes;
  const auto total = index.metadata.find("total_size");
  if (total == index.metadata.end() || total->second == absl::StrCat(bytes)) {
    return absl::OkStatus();
  }
  return InvalidArgument("its total_size is ", Quoted(total->second), ", but the tensors have ",
                         bytes,
                         " bytes. Ranks overwrite each other's files unless their "
                         "HuggingFaceStorageWriter has save_distributed=True");
}

absl::StatusOr<Checkpoint> OpenListedShards(const std::string& index_path) {
  TBE_ASSIGN_OR_RETURN(const Index index, ReadIndex(index_path));
  Checkpoint checkpoint;
  checkpoint.paths = {index_path};
  AddMetadata(index.metadata, checkpoint);
  std::map<std::string, Safetensors> shards;
  for (const auto& [name, path] : index.shards) {
    const auto [shard, is_new] = shards.try_emplace(path);
    if (is_new) {
      TBE_ASSIGN_OR_RETURN(shard->second, OpenWhole(path));
      checkpoint.AddShard(path, shard->second.metadata);
    }
    const FileTensor* tensor = shard->second.Find(name);
    if (tensor == nullptr) return InvalidArgument(Quoted(path), " has no tensor ", Quoted(name));
    AddWhole(path, *tensor, checkpoint);
  }
  bool is_from_ranks = false;
  for (const auto& [path, shard] : shards) {
    is_from_ranks = is_from_ranks || shard.metadata.count(kShardingKey) != 0;
    for (const FileTensor& tensor : shard.tensors) {
      if (index.shards.count(tensor.name) != 0) continue;
      return InvalidArgument("it does not list tensor ", Quoted(tensor.name), " of ", Quoted(path));
    }
  }
  if (is_from_ranks) TBE_RETURN_IF_ERROR(CheckNotOverwritten(index, checkpoint));
  return checkpoint;
}

absl::StatusOr<Checkpoint> OpenIndex(const std::string& path) {
  return Within(OpenListedShards(path), Quoted(path));
}

// Chooses between an index and a single file of the same name. Saving a model in one file over a
// sharded one deletes the shards but may leave their index, so the file wins if a shard is missing.
// An index that lists the single file does not conflict with it.
absl::StatusOr<Checkpoint> OpenIndexOrSingleFile(const std::string& index,
                                                 const std::string& single) {
  if (const absl::StatusOr<Index> listed = ReadIndex(index); listed.ok()) {
    std::set<std::string> shards;
    for (const auto& [name, path] : listed->shards)
      shards.insert(fs::path(path).lexically_normal());
    if (shards.count(fs::path(single).lexically_normal()) != 0) {
      return shards.size() == 1 ? OpenFiles({single}) : OpenIndex(index);
    }
    const auto is_missing = [](const std::string& path) {
      std::error_code error;
      return !fs::exists(path, error) && !error;
    };
    if (std::any_of(shards.begin(), shards.end(), is_missing)) return OpenFiles({single});
  }
  return InvalidArgument("there are both ", Quoted(single), " and the index ", Quoted(index),
                         ": name the one to read");
}

// A ShardName is a path such as "model-00001-of-00002.safetensors", split around the shard's
// number.
struct ShardName {
  static std::optional<ShardName> Parse(absl::string_view path) {
    constexpr absl::string_view kOf = "-of-";
    constexpr absl::string_view kDigits = "0123456789";
    const size_t of = path.rfind(kOf);
    if (of == absl::string_view::npos || absl::StrContains(path.substr(of), '/')) {
      return std::nullopt;
    }
    const absl::string_view rest = path.substr(of + kOf.size());
    const size_t number = path.substr(0, of).find_last_not_of(kDigits) + 1;
    int count = 0;
    if (number == of ||
        !absl::SimpleAtoi(rest.substr(0, rest.find_first_not_of(kDigits)), &count)) {
      return std::nullopt;
    }
    return ShardName{path.substr(0, number), of - number, path.substr(of), count};
  }

  std::string WithNumber(int number) const {
    const std::string text = absl::StrCat(number);
    return absl::StrCat(before, std::string(digits - std::min(digits, text.size()), '0'), text,
                        after);
  }

  absl::string_view before;
  size_t digits;
  absl::string_view after;
  int count;
};

// Opens a directory that has no index. `files` are all its safetensors files, in byte order.
absl::StatusOr<Checkpoint> OpenUnlistedFiles(const std::string& directory, const Paths& files) {
  const std::optional<ShardName> first = ShardName::Parse(files.front());
  const auto is_of_the_set = [&](const std::string& path) {
    const std::optional<ShardName> name = ShardName::Parse(path);
    return first && name && name->before == first->before && name->after == first->after;
  };
  if (std::all_of(files.begin(), files.end(), is_of_the_set)) {
    for (int number = 1; number <= first->count; ++number) {
      const std::string shard = first->WithNumber(number);
      if (std::binary_search(files.begin(), files.end(), shard)) continue;
      return absl::NotFoundError(
          absl::StrCat("the shard ", Quoted(shard), " is missing, so the checkpoint is not whole"));
    }
    return OpenFiles(files);
  }
  if (files.size() == 1) return OpenFiles(files);
  return InvalidArgument(Quoted(directory), " has ", files.size(), " files named *", kFileSuffix,
                         " and no index: name the one to read");
}

absl::StatusOr<Checkpoint> OpenDirectory(const std::string& directory, int64_t shards) {
  Paths indexes;
  Paths files;
  Paths distributed;
  TBE_ASSIGN_OR_RETURN(const auto names, Within(NamesInDirectory(directory), Quoted(directory)));
  for (const std::string& name : names) {
    if (name[0] == '.') continue;
    const fs::path path = fs::path(directory) / name;
    if (absl::EndsWith(name, absl::StrCat(kFileSuffix, kIndexSuffix))) indexes.push_back(path);
    if (absl::EndsWith(name, kFileSuffix)) files.push_back(path);
    if (absl::EndsWith(name, ".distcp")) distributed.push_back(path);
  }
  if (indexes.size() > 1) {
    return InvalidArgument(Quoted(directory), " has ", indexes.size(), " files named *",
                           kFileSuffix, kIndexSuffix, ": name the one to read");
  }
  if (indexes.size() == 1) {
    const std::string single(absl::StripSuffix(indexes.front(), kIndexSuffix));
    return std::binary_search(files.begin(), files.end(), single)
               ? OpenIndexOrSingleFile(indexes.front(), single)
               : OpenIndex(indexes.front());
  }
  if (HasFileOfARank(files)) return OpenDistributed(directory, files, shards);
  if (!files.empty()) return OpenUnlistedFiles(directory, files);
  if (!distributed.empty()) return OpenDistributed(directory, distributed, shards);
  return InvalidArgument(Quoted(directory), " is a directory with no safetensors file or index");
}

absl::StatusOr<Checkpoint> OpenPath(const std::string& path, int64_t shards) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return OpenDirectory(path, shards);
  return absl::EndsWithIgnoreCase(path, ".json") ? OpenIndex(path) : OpenFiles({path});
}

// Files maps a path to its open file.
using Files = std::map<std::string, std::shared_ptr<const InputFile>>;

absl::StatusOr<CheckpointTensor::Part> OpenPart(const ListedTensor& tensor,
                                                const TensorPart& listed, Files& files) {
  std::shared_ptr<const InputFile>& file = files[listed.path];
  if (file == nullptr) {
    TBE_ASSIGN_OR_RETURN(file, InputFile::Open(listed.path));
  }
  TensorInfo info = {tensor.key, tensor.dtype, listed.shape};
  const std::optional<int64_t> bytes = info.BytesOfShape();
  if (!bytes || listed.file_offset < 0) {
    return InvalidArgument("no part is ", info.Describe(), " at byte ", listed.file_offset);
  }
  if (*bytes > file->size() - listed.file_offset) {
    return absl::DataLossError(absl::StrCat("it is cut short: it has ", file->size(),
                                            " bytes, but a part needs ", *bytes, " from byte ",
                                            listed.file_offset));
  }
  info.bytes = *bytes;
  return CheckpointTensor::Part{{info, file, listed.file_offset}, listed.begin, listed.path};
}

absl::Status AddListed(const ListedTensor& listed, Files& files, Checkpoint& checkpoint) {
  const auto [entry, is_new] = checkpoint.tensors.try_emplace(listed.key);
  if (!is_new) return InvalidArgument("it is listed twice");
  CheckpointTensor& tensor = entry->second;
  static_cast<TensorInfo&>(tensor) = {listed.key, listed.dtype, listed.shape};
  if (std::any_of(listed.shape.begin(), listed.shape.end(), [](int64_t n) { return n < 0; })) {
    return InvalidArgument("its shape is negative: ", tensor.Describe());
  }
  for (const TensorPart& part : listed.parts) {
    TBE_ASSIGN_OR_RETURN(tensor.parts.emplace_back(),
                         Within(OpenPart(listed, part, files), Quoted(part.path)));
  }
  return listed.parts.empty() ? absl::OkStatus() : tensor.Join();
}

}  // namespace

absl::StatusOr<Safetensors> OpenWhole(const std::string& path) {
  TBE_RETURN_IF_ERROR(CheckCancelled());
  TBE_ASSIGN_OR_RETURN(Safetensors file, Safetensors::Open(path));
  TBE_RETURN_IF_ERROR(Within(CheckTensorsAreWhole(path, file), Quoted(path)));
  return file;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& path, int64_t shards) {
  if (shards < 0) return InvalidArgument("a count of ", shards, " shards is negative");
  TBE_ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenPath(path, shards));
  TBE_RETURN_IF_ERROR(Within(CheckShardCount(checkpoint.shards, shards), Quoted(path)));
  return checkpoint;
}

absl::StatusOr<Checkpoint> Checkpoint::FromList(const std::vector<ListedTensor>& tensors) {
  Checkpoint checkpoint;
  Files files;
  for (const ListedTensor& tensor : tensors) {
    TBE_RETURN_IF_ERROR(
        Within(AddListed(tensor, files, checkpoint), "tensor ", Quoted(tensor.key)));
  }
  for (const auto& [path, file] : files) checkpoint.AddShard(path, {});
  return checkpoint;
}

const CheckpointTensor* Checkpoint::Find(const std::string& key) const {
  const auto found = tensors.find(key);
  return found == tensors.end() ? nullptr : &found->second;
}

void Checkpoint::AddShard(const std::string& path, const Metadata& of_shard) {
  paths.push_back(path);
  ++shards;
  AddMetadata(of_shard, *this);
}

}  // namespace tbe
